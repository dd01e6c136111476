"""A collection that counts its items and forgets their order."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from typing import TypeVar, final

T = TypeVar("T")


@final
class Bag(Collection[T]):
    """An immutable multiset. Equal items come out together, in order of first arrival.

    No method blocks. An item that cannot be hashed raises `TypeError`.
    """

    __slots__ = ("_counts",)

    def __init__(self, items: Iterable[T] = ()) -> None:
        self._counts = Counter(iter(items))  # `Counter` would read a mapping as counts

    def add(self, item: T) -> Bag[T]:
        """A new bag, with `item` once more."""
        return Bag([*self, item])

    def __add__(self, other: Bag[T]) -> Bag[T]:
        """A new bag, with the items of both."""
        return Bag([*self, *other])

    def count(self, item: T) -> int:
        """How many times `item` is in the bag."""
        return self._counts[item]

    def __contains__(self, item: object) -> bool:
        return item in self._counts

    def __iter__(self) -> Iterator[T]:
        return self._counts.elements()

    def __len__(self) -> int:
        return self._counts.total()

    def __eq__(self, other: object) -> bool:
        return self._counts == other._counts if isinstance(other, Bag) else NotImplemented

    def __hash__(self) -> int:
        return hash(frozenset(self._counts.items()))

    def __repr__(self) -> str:
        return f"Bag({list(self)!r})"
