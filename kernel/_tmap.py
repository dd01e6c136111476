"""A transactional map, with a variable for each key."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeAlias, TypeVar, final, overload
from weakref import WeakValueDictionary

from .stm import TVar, Tx

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")
D = TypeVar("D")

_NO_DEFAULT: Any = object()

# A key's variable holds its place in the ring and its value, or None while the key is absent.
_Entry: TypeAlias = "tuple[_Link, Any] | None"


class _Link:
    """A place in the ring of present keys, which is in order of insertion."""

    __slots__ = ("after", "before", "key", "variable")

    key: Any
    variable: TVar[_Entry]
    before: TVar[_Link]
    after: TVar[_Link]

    def __repr__(self) -> str:
        return f"<key {self.key!r}>" if hasattr(self, "key") else "<end>"


@final
class TMap(Generic[K, V]):
    """A map that transactions share. No method retries, and all but `items` take constant time.

    A write to a key wakes only those who read that key, present or absent, and readers of `items`.
    Adding or removing a key also wakes readers of `size`. Keep immutable values in it, as in a
    `TVar`. `name` labels its variables in the simulator's reports.
    """

    __slots__ = ("_keys", "_name", "_order", "_ring", "_size", "_variables")

    def __init__(self, *, name: str = "map") -> None:
        self._name = name
        # The ring keeps the variables of present keys alive. That of an absent key lives only
        # while a transaction, running or blocked, has touched it. A new one stands in for it
        # exactly, so no result depends on when it is collected.
        self._variables: WeakValueDictionary[K, TVar[_Entry]] = WeakValueDictionary()
        self._order = f"{name}.order"
        self._ring = ring = _Link()
        ring.before, ring.after = TVar(ring, self._order), TVar(ring, self._order)
        self._size = TVar(0, f"{name}.size")
        # An absent key may have another variable each time, so the simulator could not tell that
        # a miss conflicts with adding or removing the key. A miss reads this one, and those write
        # it. It always holds None, so it wakes nobody.
        self._keys = TVar(None, f"{name}.keys")

    @overload
    def get(self, tx: Tx, key: K) -> V | None: ...
    @overload
    def get(self, tx: Tx, key: K, default: D) -> V | D: ...
    def get(self, tx: Tx, key: K, default: Any = None) -> Any:
        """The value of `key`, or `default` if it is absent. Never retries."""
        _, entry = self._look_up(tx, key)
        return default if entry is None else entry[1]

    def contains(self, tx: Tx, key: K) -> bool:
        """Whether `key` is present. Never retries."""
        return self._look_up(tx, key)[1] is not None

    def set(self, tx: Tx, key: K, value: V) -> None:
        """Add `key`, or replace its value. Never retries."""
        variable, entry = self._look_up(tx, key)
        if entry is not None:
            variable.set(tx, (entry[0], value))
            return
        link, last = _Link(), self._ring.before.get(tx)
        link.key, link.variable = key, variable
        link.before, link.after = TVar(last, self._order), TVar(self._ring, self._order)
        last.after.set(tx, link)
        self._ring.before.set(tx, link)
        variable.set(tx, (link, value))
        self._resize(tx, 1)

    def setdefault(self, tx: Tx, key: K, default: V) -> V:
        """The value of `key`, which is first set to `default` if it is absent. Never retries."""
        if not self.contains(tx, key):
            self.set(tx, key, default)
        return self.get(tx, key, default)

    def modify(self, tx: Tx, key: K, function: Callable[[V], V], default: V = _NO_DEFAULT) -> None:
        """Replace the value of `key` with `function(value)`. Retries only if that does.

        If it is absent, start from `default`, or raise `KeyError` if none was given.
        """
        if (value := self.get(tx, key, default)) is _NO_DEFAULT:
            raise KeyError(key)
        self.set(tx, key, function(value))

    @overload
    def pop(self, tx: Tx, key: K) -> V: ...
    @overload
    def pop(self, tx: Tx, key: K, default: D) -> V | D: ...
    def pop(self, tx: Tx, key: K, default: Any = _NO_DEFAULT) -> Any:
        """Remove `key`, and return its value. Never retries.

        If it is absent, return `default`, or raise `KeyError` if none was given.
        """
        variable, entry = self._look_up(tx, key)
        if entry is None:
            if default is _NO_DEFAULT:
                raise KeyError(key)
            return default
        link, value = entry
        before, after = link.before.get(tx), link.after.get(tx)
        before.after.set(tx, after)
        after.before.set(tx, before)
        variable.set(tx, None)
        self._resize(tx, -1)
        return value

    def size(self, tx: Tx) -> int:
        """How many keys there are. Never retries."""
        return self._size.get(tx)

    def items(self, tx: Tx) -> list[tuple[K, V]]:
        """Every key with its value, in order of insertion, as in a `dict`. Never retries."""
        items, link = [], self._ring
        while (link := link.after.get(tx)) is not self._ring:
            entry = link.variable.get(tx)
            assert entry is not None
            items.append((link.key, entry[1]))
        return items

    def _look_up(self, tx: Tx, key: K) -> tuple[TVar[_Entry], _Entry]:
        variable = self._variables.get(key)
        if variable is None:
            variable = self._variables[key] = TVar(None, f"{self._name}[{key!r}]")
        if (entry := variable.get(tx)) is None:
            self._keys.get(tx)
        return variable, entry

    def _resize(self, tx: Tx, change: int) -> None:
        self._size.set(tx, self._size.get(tx) + change)
        self._keys.set(tx, None)
