"""A collection that counts its items and forgets their order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import Any, TypeVar, final

T = TypeVar("T")


@final
class Bag(Collection[T]):
    """An immutable multiset. Equal items come out together, in order of first arrival.

    No method blocks. An item that cannot be hashed raises `TypeError`.
    """

    # A bag is a layer of counts on top of an older bag, which it shares. Each layer is less than
    # half as large as the one below, so there are few, and an item is seldom copied.
    _older: Bag[T] | None = None

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._counts = Counter(iter(items))  # `Counter` would read a mapping as counts

    def add(self, item: T) -> Bag[T]:
        """A new bag, with `item` once more."""
        return self + Bag([item])

    def __add__(self, other: Bag[T]) -> Bag[T]:
        """A new bag, with the items of both."""
        bag: Bag[T] = Bag()
        bag._counts, bag._older = Counter(iter(other)), self
        while (older := bag._older) is not None and len(older._counts) <= 2 * len(bag._counts):
            bag._counts, bag._older = older._counts + bag._counts, older._older
        return bag

    def _merged(self) -> Counter[T]:
        return self._counts if self._older is None else self._older._merged() + self._counts

    def count(self, item: T) -> int:
        """How many times `item` is in the bag."""
        return self._counts[item] + (0 if self._older is None else self._older.count(item))

    def __contains__(self, item: Any) -> bool:
        return self.count(item) > 0

    def __iter__(self) -> Iterator[T]:
        return self._merged().elements()

    @cached_property
    def _size(self) -> int:
        return self._counts.total() + len(self._older or ())

    def __len__(self) -> int:
        return self._size

    def __eq__(self, other: object) -> bool:
        return self._merged() == other._merged() if isinstance(other, Bag) else NotImplemented

    def __hash__(self) -> int:
        return hash(frozenset(self._merged().items()))

    def __repr__(self) -> str:
        return f"Bag({list(self)!r})"
