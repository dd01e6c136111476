"""How a run replaces functions and methods.

A stand-in acts only in the threads of the simulation. To any other it is the real thing.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from types import ModuleType
from typing import Any

import attrs

# These keep the real functions: they run the test, or wait on the operating system by the clock.
_EXEMPT = (
    *("_pytest.", "pytest_timeout.", "hypothesis.", "coverage."),
    *("_thread.", "asyncio.", "selectors.", "subprocess.", "trio._core."),
    *("kernel._misuse.", "kernel.sim."),
)


class _Here(threading.local):
    run: Any = None  # the simulation that this thread belongs to
    thread: Any = None  # its record of this thread, unless that is the loop's
    is_in_place = False  # in one of the kernel's own threads, such as a program's plain function


here = _Here()


class Patches(ExitStack):
    """Changes to classes and modules, until its block ends."""

    def put(self, owner: object, name: str, value: object) -> None:
        real = getattr(owner, name)
        if name in vars(owner):
            self.callback(setattr, owner, name, real)
        else:
            self.callback(delattr, owner, name)
        setattr(owner, name, value)

    def intercept(self, owner: object, name: str, first: Callable[..., object]) -> None:
        """Call `first` with the run and the arguments, and the real method if that gives None."""
        member = getattr(owner, name)
        real: Any = member.fset if isinstance(member, property) else member

        def call(*args: Any, **kwargs: Any) -> Any:
            result = None if here.run is None else first(here.run, *args, **kwargs)
            return real(*args, **kwargs) if result is None else result

        self.put(owner, name, member.setter(call) if isinstance(member, property) else call)


@attrs.define(eq=False)
class _StandIn:
    """Not a function, which would become a method in a class that is defined during a run."""

    __wrapped__: Callable[..., Any] = attrs.field(alias="real")
    _simulated: Callable[..., Any]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        run = here.run
        if run is None or f"{sys._getframe(1).f_globals.get('__name__')}.".startswith(_EXEMPT):
            return self.__wrapped__(*args, **kwargs)
        return self._simulated(run, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "__wrapped__"), name)


class StandIns:
    """Functions to replace under every name that a module has. Each module is searched once."""

    def __init__(self, pairs: Iterable[tuple[Callable[..., Any], Callable[..., Any]]]) -> None:
        """The second of each pair is given the run, and then the arguments of the first."""
        self._by_id = {id(real): _StandIn(real, simulated) for real, simulated in pairs}
        self._searched: set[str] = set()
        self._modules = 0  # how many there were at the last search
        self._are_in_place = False
        self._places: list[tuple[dict[str, Any], str, object, _StandIn]] = []

    def put(self) -> None:
        """Replace them all, until `take_back`. Call it again for modules that are new."""
        if len(sys.modules) != self._modules:
            self._search()
        elif self._are_in_place:
            return
        self._are_in_place = True
        for names, name, real, stand_in in self._places:
            if names.get(name) is real:  # or else the test has a mock there
                names[name] = stand_in

    def take_back(self) -> None:
        self._are_in_place = False
        for names, name, real, stand_in in self._places:
            if names.get(name) is stand_in:
                names[name] = real

    def _search(self) -> None:
        modules = sys.modules.copy()
        self._modules = len(modules)
        for title in modules.keys() - self._searched:
            self._searched.add(title)
            if issubclass(type(modules[title]), ModuleType) and not f"{title}.".startswith(_EXEMPT):
                names = object.__getattribute__(modules[title], "__dict__")  # wakes no lazy module
                for name, value in names.copy().items():
                    if stand_in := self._by_id.get(id(value)):
                        self._places.append((names, name, value, stand_in))
