"""What a channel does with values that have not been read yet."""

from __future__ import annotations

from typing import ClassVar, Generic, TypeVar, final

import attrs

__all__ = ["Bounded", "Latest", "Linear", "Newest", "Policy", "SingleSlot", "SwapOne"]

A = TypeVar("A")


class Policy:
    """The base of the six policies. Each is a capacity, and what happens when it is reached."""

    __slots__ = ()

    _drops: ClassVar[bool] = False  # when full, a write drops the oldest value, or else blocks

    @property
    def _capacity(self) -> int | None:
        return 1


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
