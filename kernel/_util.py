"""Small tools that know nothing of transactions or agents."""

from __future__ import annotations

import ast
import os
import re
import sys
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from contextvars import ContextVar
from functools import cache
from importlib.util import resolve_name
from typing import Any, TypeVar, overload

import trio
from trio.lowlevel import enable_ki_protection

T = TypeVar("T")

is_racing = ContextVar("is_racing", default=False)  # this task is cancelled if another wins

# Control characters but for tabs and line ends, and the marks that reorder what follows them.
_CONTROL = re.compile(r"(?!\r\n)[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_KEY_VARIABLE = r"(?i)(key|token|secret|password|passwd)$"
_CREDENTIALS = (  # in each, the group is what comes before the secret
    r"(://[^\s/:@]*:)(?!\d+[/?#])[^\s\"']{1,500}(?=@)",  # it may hold an `@`, but is no port
    r"(https?://)[^\s/:@\"']+(?=@)",
    r"([?&](?:[\w-]*(?:key|token|secret|signature)|sig)=)[^\s&#\"']+",
    r"""((?:password|passwd|\bpwd)(?:=|["']: ?))(?:"[^"]*"|'[^']*'|[^\s;&"']+)""",
    r"(\bbearer |authorization\W{1,5}basic )[\w.~+/=-]{16,}",
)


def late_names(package: str) -> tuple[Callable[[str], object], Callable[[], list[str]]]:
    """Return a `__getattr__` and a `__dir__` by which a package imports a name on first use.

    The names are those that it imports under `if TYPE_CHECKING:`, so one list serves both type
    checkers and the interpreter, and a process loads only what it needs.
    """
    module: Any = sys.modules[package]

    @cache
    def homes() -> dict[str, str]:
        source = ast.parse(module.__spec__.loader.get_source(package))
        return {
            alias.name: "." * line.level + line.module
            for block in source.body
            if isinstance(block, ast.If)
            for line in block.body
            if isinstance(line, ast.ImportFrom) and line.module  # Python finds a submodule itself
            for alias in line.names
        }

    def find(name: str) -> object:
        if name not in homes():
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        # As `from home import name` does, which also finds a submodule.
        home = __import__(resolve_name(homes()[name], package), fromlist=[name])
        return vars(module).setdefault(name, getattr(home, name))

    return find, lambda: sorted({*vars(module), *homes()})


def inert(text: str) -> str:
    """Escape the characters that a terminal would obey. JSON text keeps its meaning."""
    return _CONTROL.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def without_secrets(text: str, secrets: Iterable[str]) -> str:
    """Hide each secret. A placeholder such as "x" is hidden only where it stands alone."""
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<!\w){re.escape(secret)}(?!\w)"
        text = re.sub(pattern, "[key]", text)
    return text


def without_credentials(text: str) -> str:
    """Hide the environment's keys, and what has the shape of one in a URL or a header."""
    named = (value for name, value in os.environ.items() if re.search(_KEY_VARIABLE, name))
    text = without_secrets(text, (value.strip() for value in named if len(value) >= 8))
    for pattern in _CREDENTIALS:
        text = re.sub(pattern, r"\1[key]", text, flags=re.I)
    return text


def create_private(path: str | os.PathLike[str]) -> None:
    """Create an empty file for its owner alone, unless there is one.

    An existing file is never opened, as to close it would drop this process's SQLite locks on it.
    If the file cannot be made, the caller's own attempt to open it says why.
    """
    if not os.path.exists(path):
        with suppress(OSError):  # O_EXCL follows no link, hence the real path
            os.close(os.open(os.path.realpath(path), os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600))


class open_plain_nursery:
    """Like `trio.open_nursery`, but a lone error is raised as itself, not in a group."""

    __slots__ = ("_manager",)

    @enable_ki_protection
    async def __aenter__(self) -> trio.Nursery:
        if not trio.lowlevel.in_trio_run():
            raise RuntimeError(
                "this call starts tasks in a nursery, so it needs trio: run it under `trio.run`. "
                "Under asyncio, use channels and start the tasks yourself"
            )
        self._manager = trio.open_nursery()
        return await self._manager.__aenter__()

    @enable_ki_protection
    async def __aexit__(self, *exc_info: Any) -> bool:
        try:
            return bool(await self._manager.__aexit__(*exc_info))
        except BaseExceptionGroup as group:
            # A cancellation that is dropped here is delivered again at the next checkpoint.
            errors = [error for error in group.exceptions if not isinstance(error, trio.Cancelled)]
            if len(errors) > 1:
                raise
            error = (errors or group.exceptions)[0]
        if error is exc_info[1]:
            return False
        context = error.__context__
        try:
            raise error
        finally:
            error.__context__ = context  # or it would be the block's own `Cancelled`


def leaves(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error itself, or the errors at any depth in it if it is a group."""
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from leaves(inner)
    elif error is not None:
        yield error


def per_loop(make: Callable[[], T]) -> Callable[[], T]:
    """A function that calls `make` once in each `trio.run`, and then returns that result."""
    variable = trio.lowlevel.RunVar[T](make.__name__)

    def get() -> T:
        try:
            return variable.get()
        except LookupError:
            variable.set(made := make())
            return made

    return get


def in_own_thread(
    function: Callable[..., T], *args: Any, abandon_on_cancel: bool = False
) -> Awaitable[T]:
    """Like `trio.to_thread.run_sync`, but it starts at once, however many threads are busy."""
    return trio.to_thread.run_sync(
        function, *args, abandon_on_cancel=abandon_on_cancel, limiter=trio.CapacityLimiter(1)
    )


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
