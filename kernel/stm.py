"""Software transactional memory for trio tasks.

A transaction is a plain function, so no other task runs during it. That leaves nothing to lock or
validate: writes go straight to the variables, and a log takes them back if need be.
"""

from __future__ import annotations

import threading
from collections.abc import Callable, Collection, Coroutine
from types import CoroutineType
from typing import Any, Generic, NoReturn, Protocol, TypeVar, TypeVarTuple, final

import attrs
import trio
from trio.lowlevel import (
    cancel_shielded_checkpoint,
    checkpoint,
    checkpoint_if_cancelled,
    current_trio_token,
    disable_ki_protection,
    enable_ki_protection,
)

from ._waiters import Waiter, Waiters, wake

__all__ = ["TVar", "Timer", "Tx", "after", "atomically", "atomically_nowait"]

T = TypeVar("T")
Args = TypeVarTuple("Args")

_RETRIED: Any = object()
_ENDED = object()


class _Retry(BaseException):
    """Not an `Exception`, so that a transaction's own handlers let it through."""


class _Hook(Protocol):
    """A simulator. While there is one, `atomically` lets other tasks run before, not after."""

    def made(self, variable: TVar[Any]) -> None: ...

    def saw(self, reads: Collection[TVar[Any]], writes: list[TVar[Any]], retried: bool) -> None:
        """Learn what an attempt, or a look at `.value`, has touched."""


@attrs.define(eq=False, repr=False)
class _ThreadState:
    in_transaction: bool = False
    hook: _Hook | None = None


class _Local(threading.local):
    def __init__(self) -> None:
        self.state = _ThreadState()


_local = _Local()


def _simulated() -> bool:
    return _local.state.hook is not None


def _current_run() -> object:
    try:
        return current_trio_token()
    except RuntimeError:
        return None


@final
class TVar(Generic[T]):
    """A variable that transactions share.

    Keep immutable values in it: a change in place is not undone, and wakes nobody.
    """

    __slots__ = ("__weakref__", "_run", "_value", "_waiters", "name")

    def __init__(self, value: T, name: str | None = None) -> None:
        self._value = value
        self._run = _current_run()
        self._waiters: Waiters | None = None
        self.name = name
        if (hook := _local.state.hook) is not None:
            hook.made(self)

    def __repr__(self) -> str:
        name = "" if self.name is None else f", name={self.name!r}"
        return f"TVar({self._value!r}{name})"

    @property
    def value(self) -> T:
        """A look from outside a transaction."""
        if (hook := _local.state.hook) is not None:
            hook.saw((self,), [], False)
        return self._value

    def get(self, tx: Tx) -> T:
        if self._run is not tx._run:
            tx._adopt(self)
        tx._reads[self] = None
        return self._value

    def set(self, tx: Tx, value: T) -> None:
        if self._run is not tx._run:
            tx._adopt(self)
        tx._undo.append((self, self._value))  # first, as Ctrl-C may land between these lines
        self._value = value

    def modify(self, tx: Tx, function: Callable[[T], T]) -> None:
        self.set(tx, function(self.get(tx)))


@final
class Tx:
    """The proof of being inside a transaction. `atomically` makes one, for one attempt."""

    __slots__ = ("_deadline", "_reads", "_run", "_undo")

    def __init__(self) -> None:
        try:  # `_current_run`, without the cost of a call
            self._run: object = current_trio_token()
        except RuntimeError:
            self._run = None
        # Reads are never taken back: whatever led to a retry, in any branch, can also end it.
        self._reads: dict[TVar[Any], None] = {}
        self._deadline: float | None = None
        self._undo: list[tuple[TVar[Any], Any]] = []

    def retry(self) -> NoReturn:
        """Undo, and sleep until something that was read changes."""
        if self._run is _ENDED:
            _refuse_ended()
        raise _Retry

    def check(self, ok: object) -> None:
        """Retry unless `ok`."""
        if not ok or self._run is _ENDED:
            self.retry()

    def or_else(self, *branches: Callable[[Tx], T]) -> T:
        """Return the result of the first branch that does not retry. Retries if all do."""
        if self._run is _ENDED:
            _refuse_ended()
        mark = len(self._undo)
        for branch in branches:
            try:
                result = branch(self)
            except _Retry:
                self._roll_back(mark)
            else:
                if type(result) is CoroutineType:
                    _refuse_async(result)
                return result
        raise _Retry

    def savepoint(self) -> _Savepoint:
        """A block whose writes are undone if an exception leaves it."""
        self._require_live()
        return _Savepoint(self)

    @enable_ki_protection
    def _roll_back(self, mark: int) -> None:
        undo = self._undo
        while len(undo) > mark:
            variable, old = undo.pop()
            variable._value = old

    def _require_live(self) -> None:
        if self._run is _ENDED:
            _refuse_ended()

    def _adopt(self, variable: TVar[Any]) -> None:
        """Take a variable over from another trio run, or from none, unless that run goes on."""
        self._require_live()
        if isinstance(variable._run, trio.lowlevel.TrioToken):
            try:
                variable._run.run_sync_soon(int, idempotent=True)
            except trio.RunFinishedError:
                pass
            else:
                _refuse_thread()
        variable._run = self._run

    @enable_ki_protection
    def _attempt(self, state: _ThreadState, fn: Callable[..., T], args: tuple[Any, ...]) -> T:
        state.in_transaction = True
        result: T = _RETRIED
        retried = False
        try:
            result = _interruptible(fn, self, args)
            if type(result) is CoroutineType:
                _refuse_async(result)
        except _Retry:
            retried = True
            if self._undo:
                self._roll_back(0)
        except BaseException:
            self._roll_back(0)
            raise
        finally:
            state.in_transaction = False
            self._run = _ENDED
            if state.hook is not None:
                state.hook.saw(self._reads, [variable for variable, _ in self._undo], retried)
        for variable, _ in self._undo:
            if variable._waiters:
                wake(variable._waiters, variable._value)
        return result


@attrs.define(eq=False, repr=False)
class _Savepoint:
    _tx: Tx
    _mark: int = 0

    def __enter__(self) -> None:
        self._tx._require_live()
        self._mark = len(self._tx._undo)

    def __exit__(self, kind: object, error: object, traceback: object) -> None:
        if kind is not None:
            self._tx._roll_back(self._mark)


@disable_ki_protection
def _interruptible(fn: Callable[..., T], tx: Tx, args: tuple[Any, ...]) -> T:
    # A call with `*` takes the interpreter's slow way, and most have no argument or one.
    if not args:
        return fn(tx)
    return fn(tx, args[0]) if len(args) == 1 else fn(tx, *args)


def _refuse_async(body: Any) -> NoReturn:
    body.close()
    raise TypeError(
        "a transaction cannot be async: write it with plain `def`, and await before or after it"
    )


def _refuse_ended() -> NoReturn:
    raise RuntimeError(
        "this transaction has ended: use `tx` only inside the function that received it, "
        "and call `atomically` again for a new one"
    )


def _refuse_nesting() -> NoReturn:
    raise RuntimeError(
        "transactions do not nest: instead of `atomically(f)`, call `f(tx)` with the `tx` you have"
    )


def _refuse_thread() -> NoReturn:
    raise RuntimeError(
        "a transaction ran in another thread than the trio run that it shares variables with: "
        "use `trio.from_thread.run(atomically, f)`"
    )


def atomically(fn: Callable[[Tx, *Args], T], *args: *Args) -> Coroutine[Any, Any, T]:
    """Run `fn(tx, *args)` as one step, blocking while it retries. Await it.

    A checkpoint: `Cancelled` means that the transaction did not happen. `fn` may run many times,
    so it should have no effects but those on `TVar`s.
    """
    # Not `async def`: nested in a transaction it could not be awaited, and would do nothing.
    state = _local.state
    if state.in_transaction:
        _refuse_nesting()
    return _atomically(state, fn, args)


@enable_ki_protection
async def _atomically(state: _ThreadState, fn: Callable[..., T], args: tuple[Any, ...]) -> T:
    await (checkpoint_if_cancelled() if state.hook is None else checkpoint())
    tx = Tx()
    try:
        result = tx._attempt(state, fn, args)
    except Exception:
        if state.hook is None:  # or `async for` on a channel that has ended would never yield
            await cancel_shielded_checkpoint()
        raise
    if result is not _RETRIED:
        if state.hook is None:
            await cancel_shielded_checkpoint()
        return result
    waiter = Waiter()
    while result is _RETRIED:
        reads = tx._reads
        if not reads and tx._deadline is None:
            raise RuntimeError(
                "this transaction retried without reading a TVar, so nothing could wake it: "
                "read with `var.get(tx)`, not `var.value`"
            )
        behind = None
        try:
            try:
                await waiter.sleep(reads, tx._deadline)
                await checkpoint_if_cancelled()
            finally:
                waiter.leave()
            tx = Tx()
            result = tx._attempt(state, fn, args)
            if result is _RETRIED:
                behind = waiter
        finally:
            # A commit wakes one waiter for each variable. However that one's turn ends, it owes
            # the wake-up to the next. After a retry that is the next younger one: were it the
            # oldest, a variable that keeps changing would only ever wake the first few.
            for variable in reads:
                if variable._waiters:
                    wake(variable._waiters, variable._value, behind)
    return result


def atomically_nowait(fn: Callable[[Tx, *Args], T], *args: *Args) -> T:
    """Like `atomically`, but raise `trio.WouldBlock` instead of blocking. Not a checkpoint."""
    state = _local.state
    if state.in_transaction:
        _refuse_nesting()
    tx = Tx()
    if tx._run is None and _in_worker_thread():
        _refuse_thread()
    result = tx._attempt(state, fn, args)
    if result is _RETRIED:
        raise trio.WouldBlock
    return result


def _in_worker_thread() -> bool:
    try:
        trio.from_thread.check_cancelled()
    except RuntimeError:
        return False
    return True


@final
@attrs.frozen
class Timer:
    """A moment on trio's clock. It owns no task, so it needs no cleaning up."""

    deadline: float

    def wait(self, tx: Tx) -> None:
        """Retry until the moment has come."""
        tx._require_live()
        if trio.current_time() < self.deadline:
            if tx._deadline is None or self.deadline < tx._deadline:
                tx._deadline = self.deadline
            tx.retry()


def after(seconds: float) -> Timer:
    """Start a timer."""
    if _local.state.in_transaction:
        raise RuntimeError(
            "a timer made in a transaction would start again at each retry: "
            "call `after` before `atomically`"
        )
    if not seconds >= 0:
        raise ValueError(f"a timer needs a duration of zero or more, not {seconds}")
    return Timer(trio.current_time() + seconds)
