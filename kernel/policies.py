"""What a channel does with values that have not been read yet."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, TypeVar, final

import attrs

__all__ = ["Bounded", "Latest", "Linear", "Newest", "Policy", "Priority", "SingleSlot", "SwapOne"]

A = TypeVar("A")


class Policy:
    """The base of the policies. Each has an order, a capacity, and a rule for when it is full."""

    __slots__ = ()

    _drops: ClassVar[bool] = False  # when full, a write drops the oldest value, or else blocks

    @property
    def _capacity(self) -> int | None:
        return 1

    # A policy's storage, `items`, is None when empty. These calls return new storage, and the
    # old one stays valid, as a transaction may go back to it. Here it is (first cell, last cell),
    # where a cell is [value, next cell].

    def _push(self, items: Any, value: Any) -> Any:
        cell = [value, None]
        if items is None:
            return cell, cell
        first, last = items
        last[1] = cell  # this needs no undoing, as nothing looks past the last cell
        return first, cell

    def _pop(self, items: Any) -> tuple[Any, Any]:
        first, last = items
        return first[0], None if first is last else (first[1], last)

    def _first(self, items: Any) -> Any:
        return items[0][0]

    def _push_all(self, items: Any, values: Sequence[Any]) -> Any:
        cell = last = [values[-1], None]
        for value in values[-2::-1]:
            cell = [value, cell]
        if items is None:
            return cell, last
        items[1][1] = cell
        return items[0], last

    def _values(self, items: Any, size: int) -> list[Any]:
        cell: Any = [None, items[0]]
        return [(cell := cell[1])[0] for _ in range(size)]

    def _popped(self, items: Any, size: int) -> list[Any]:
        """`_values`, for any kind of storage."""
        popped = None, items
        return [(popped := self._pop(popped[1]))[0] for _ in range(size)]


def _size(policy: Policy, _: object, n: int) -> None:
    if not isinstance(n, int) or isinstance(n, bool):
        raise TypeError(f"{type(policy).__name__} takes a whole number of values, not {n!r}")
    if n < 1:
        raise ValueError(f"{type(policy).__name__} needs room for at least 1 value, not {n}")


@final
@attrs.frozen
class Linear(Policy):
    """Keeps every value, in order. A write never blocks."""

    @property
    def _capacity(self) -> None:
        return None


@final
@attrs.frozen
class Bounded(Policy):
    """Keeps up to `n` values, in order. A further write blocks.

    Raises `TypeError` unless `n` is an integer, and `ValueError` if it is below 1.
    """

    n: int = attrs.field(validator=_size)

    @property
    def _capacity(self) -> int:
        return self.n


@final
@attrs.frozen
class SingleSlot(Policy):
    """Keeps one value. A further write blocks."""


@final
@attrs.frozen
class Newest(Policy):
    """Keeps the last `n` values, in order. A further write drops the oldest.

    Raises `TypeError` unless `n` is an integer, and `ValueError` if it is below 1.
    """

    n: int = attrs.field(validator=_size)
    _drops = True

    @property
    def _capacity(self) -> int:
        return self.n


@final
@attrs.frozen
class SwapOne(Policy):
    """Keeps the last value. A write replaces it, and a read empties the slot."""

    _drops = True


@final
@attrs.frozen
class Latest(Policy, Generic[A]):
    """Always offers the last value, at first `seed`. A read takes nothing and never blocks."""

    seed: A
    _drops = True


@final
@attrs.frozen
class Priority(Policy):
    """Gives the value with the least `key(value)` first, and equals in order of arrival.

    With no `key`, the values themselves are compared. A write blocks while there are `capacity`
    values. If its key raises or cannot be compared, the write raises and changes nothing.
    """

    key: Callable[[Any], Any] | None = attrs.field(
        default=None, validator=attrs.validators.optional(attrs.validators.is_callable())
    )
    capacity: int | None = attrs.field(default=None, validator=attrs.validators.optional(_size))

    @property
    def _capacity(self) -> int | None:
        return self.capacity

    # The storage is (treap, arrivals), and a node is (weight, key, value, left, right). A heap
    # would not do: it compares keys in a read, where a bad one would fail every read that follows.

    def _push(self, items: Any, value: Any) -> Any:
        key = value if self.key is None else self.key(value)
        if key < key or key != key:  # even the first key must have an order, which NaN has not
            raise ValueError(f"Priority cannot put the key {key!r} in order")
        tree, arrivals = items or (None, 0)
        weight = hash((arrivals, arrivals, arrivals))  # as good as random, and the same in each run
        return _insert(tree, (weight, key, value, None, None)), arrivals + 1

    def _pop(self, items: Any) -> tuple[Any, Any]:
        value, tree = _without_least(items[0])
        return value, tree and (tree, items[1])

    def _first(self, items: Any) -> Any:
        return self._pop(items)[0]

    _values = Policy._popped


def _insert(tree: Any, leaf: Any) -> Any:
    if tree is None:
        return leaf
    weight, key, value, left, right = tree
    if leaf[1] < key:
        left = _insert(left, leaf)
        if left[0] > weight:
            return (*left[:4], (weight, key, value, left[4], right))
    else:
        right = _insert(right, leaf)
        if right[0] > weight:
            return (*right[:3], (weight, key, value, left, right[3]), right[4])
    return weight, key, value, left, right


def _without_least(tree: Any) -> tuple[Any, Any]:
    weight, key, value, left, right = tree
    if left is None:
        return value, right
    least, left = _without_least(left)
    return least, (weight, key, value, left, right)
