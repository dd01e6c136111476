"""An immutable sequence that grows at the front in constant time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TypeVar, overload

T = TypeVar("T")


class History(Sequence[T]):
    """Items, newest first. Equal to any list or tuple of the same items.

    A history is a prefix of a list that it shares with its descendants. The first to extend the
    prefix appends in place. To extend the same history by another item copies it; a transaction
    that runs again adds the same item, and copies nothing.
    """

    __slots__ = ("_length", "_shared")

    def __init__(self, newest_first: Iterable[T] = ()) -> None:
        self._shared = list(newest_first)[::-1]
        self._length = len(self._shared)

    @staticmethod
    def of(newest_first: Iterable[T]) -> History[T]:
        return newest_first if isinstance(newest_first, History) else History(newest_first)

    def add(self, item: T) -> History[T]:
        longer: History[T] = History.__new__(History)
        shared, length = self._shared, self._length
        if 0 < length == len(shared):
            shared.append(item)
        elif length == 0 or shared[length] is not item:
            shared = [*shared[:length], item]
        longer._shared = shared
        longer._length = length + 1
        return longer

    def __len__(self) -> int:
        return self._length

    @overload
    def __getitem__(self, index: int) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> list[T]: ...
    def __getitem__(self, index: int | slice) -> T | list[T]:
        places = range(self._length - 1, -1, -1)[index]
        if isinstance(places, int):
            return self._shared[places]
        return [self._shared[place] for place in places]

    def __iter__(self) -> Iterator[T]:
        return map(self._shared.__getitem__, range(self._length - 1, -1, -1))

    def __reversed__(self) -> Iterator[T]:
        return map(self._shared.__getitem__, range(self._length))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, History | list | tuple):
            return NotImplemented
        return len(self) == len(other) and list(self) == list(other)

    def __hash__(self) -> int:
        return hash(tuple(self))

    def __repr__(self) -> str:
        return f"History({list(self)!r})"
