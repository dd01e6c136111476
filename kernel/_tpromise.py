"""A transactional value that is set once."""

from __future__ import annotations

from typing import Generic, TypeVar, final

from .stm import TVar, Tx

T = TypeVar("T")


@final
class TPromise(Generic[T]):
    """A value that is set once, for any number of readers. `name` labels it in the simulator."""

    __slots__ = ("_box",)

    def __init__(self, *, name: str = "promise") -> None:
        self._box: TVar[tuple[T, ...]] = TVar((), name)

    def set(self, tx: Tx, value: T) -> None:
        """Set the value. Never retries. Raises `RuntimeError` if it is set already."""
        if self._box.get(tx):
            raise RuntimeError(
                "this promise is set already: to let the first of several values win, "
                "use `tx.or_else(promise.get, lambda tx: promise.set(tx, value))`"
            )
        self._box.set(tx, (value,))

    def get(self, tx: Tx) -> T:
        """The value, which stays for other readers. Retries until it is set."""
        tx.check(box := self._box.get(tx))
        return box[0]
