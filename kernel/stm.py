"""Software transactional memory for trio tasks.

A transaction is a plain function, so no other task runs during it. That leaves nothing to lock or
validate: writes go straight to the variables, and a log takes them back if need be.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Coroutine
from types import CoroutineType
from typing import Any, Generic, NoReturn, TypeVar, TypeVarTuple, final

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

from . import _misuse
from ._threads import ThreadState, current_run, local, publishing, unowned
from ._waiters import Waiter, Waiters

__all__ = ["TVar", "Timer", "Tx", "after", "atomically", "atomically_nowait"]

T = TypeVar("T")
Args = TypeVarTuple("Args")

_RETRIED: Any = object()
_FAILED: Any = object()
_ENDED = object()


class _Retry(BaseException):
    """Not an `Exception`, so that a transaction's own handlers let it through."""


class _GiveWay(BaseException):
    """Ends an attempt that could take what a woken waiter is about to. `or_else` lets it by."""


def _simulated() -> bool:
    return local.state.hook is not None


@final
class TVar(Generic[T]):
    """A variable that transactions share. `name` labels it in the simulator's reports.

    Keep immutable values in it: a change in place is not undone, and wakes nobody. It belongs to
    one trio run at a time, and a transaction in another thread raises `RuntimeError`.
    """

    __slots__ = ("__weakref__", "_committed", "_run", "_value", "_waiters", "name")

    def __init__(self, value: T, name: str | None = None) -> None:
        self._value = self._committed = value
        self._run = current_run()
        self._waiters: Waiters | None = None
        self.name = name
        if (hook := local.state.hook) is not None:
            hook.made(self)

    def __repr__(self) -> str:
        name = "" if self.name is None else f", name={self.name!r}"
        return f"TVar({self._look()!r}{name})"

    @property
    def value(self) -> T:
        """The value, from outside a transaction and from any thread. Never retries."""
        if (hook := local.state.hook) is not None:
            hook.saw((self,), [], False)
        return self._look()

    def _look(self) -> T:
        if (tx := local.state.tx) is not None and tx._run is self._run:
            return self._value
        with publishing:
            return self._committed

    def get(self, tx: Tx) -> T:
        """The value, as `tx` sees it. Never retries."""
        if self._run is not tx._run:
            tx._adopt(self)
        tx._reads[self] = False
        return self._value

    def set(self, tx: Tx, value: T) -> None:
        """Replace the value. Others see the change when `tx` commits. Never retries."""
        if self._run is not tx._run:
            tx._adopt(self)
        if self._waiters is not None and self._waiters.woken:
            tx._give_way(self, self._waiters, 0)
        tx._undo.append((self, self._value))  # first, as Ctrl-C may land between these lines
        self._value = value

    def _set_leaving(self, tx: Tx, value: T, spare: float) -> None:
        """Like `set` after `get`, where `value` is known to leave enough for `spare` waiters."""
        if self._waiters is not None and self._waiters.woken:
            tx._give_way(self, self._waiters, spare)
        tx._undo.append((self, self._value))
        self._value = value

    def modify(self, tx: Tx, function: Callable[[T], T]) -> None:
        """Replace the value with `function(value)`. Retries or raises only if that does."""
        self.set(tx, function(self.get(tx)))


@final
class Tx:
    """One attempt at a transaction, made by `atomically`. Any later use raises `RuntimeError`."""

    __slots__ = ("_contested", "_deadline", "_fair", "_reads", "_run", "_undo", "_waiter")

    def __init__(self, run: object, fair: bool = False, waiter: Waiter | None = None, /) -> None:
        self._run = run
        # Reads are never taken back: whatever led to a retry, in any branch, can also end it.
        # A variable's flag is set once the commit has woken its next waiter.
        self._reads: dict[TVar[Any], bool] = {}
        self._deadline: float | None = None
        self._undo: list[tuple[TVar[Any], Any]] = []
        self._fair = fair
        self._waiter = waiter
        self._contested: TVar[Any] | None = None  # it gave way to a waiter of this one

    def retry(self) -> NoReturn:
        """Undo the transaction, and run it again once something that it read has changed."""
        if self._run is _ENDED:
            _misuse.ended()
        raise _Retry

    def check(self, ok: object) -> None:
        """Retry unless `ok`."""
        if self._run is _ENDED:
            _misuse.ended()
        if not ok:
            raise _Retry

    def or_else(self, *branches: Callable[[Tx], T]) -> T:
        """Return the result of the first branch that does not retry. Retries if all do."""
        if self._run is _ENDED:
            _misuse.ended()
        mark = len(self._undo)
        for branch in branches:
            try:
                result = branch(self)
            except _Retry:
                self._roll_back(mark)
            else:
                if type(result) is CoroutineType:
                    _misuse.async_body(result)
                return result
        raise _Retry

    def savepoint(self) -> _Savepoint:
        """A `with` block whose writes are undone if an exception leaves it. Never retries."""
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
            _misuse.ended()

    def _adopt(self, variable: TVar[Any]) -> None:
        """Take a variable over from another trio run, or from none, unless that run goes on."""
        self._require_live()
        with unowned:
            if isinstance(variable._run, trio.lowlevel.TrioToken):
                try:
                    variable._run.run_sync_soon(int, idempotent=True)
                except trio.RunFinishedError:
                    pass
                else:
                    _misuse.other_thread()
            variable._run = self._run

    def _give_way(self, variable: TVar[Any], waiters: Waiters, spare: float) -> None:
        """End the attempt, if changing what it has read could rob an older, woken waiter."""
        if self._fair and variable in self._reads and waiters.go_before(self._waiter, spare):
            self._contested = variable
            raise _GiveWay

    @enable_ki_protection
    def _attempt(self, state: ThreadState, fn: Callable[..., T], args: tuple[Any, ...]) -> T:
        state.tx = self
        result: T = _RETRIED
        retried = False
        try:
            result = _interruptible(fn, self, args)
            if type(result) is CoroutineType:
                _misuse.async_body(result)
        except (_Retry, _GiveWay):
            retried = True
            if self._undo:
                self._roll_back(0)
        except BaseException:
            self._roll_back(0)
            raise
        finally:
            state.tx = None
            self._run = _ENDED
            if state.hook is not None:
                state.hook.saw(self._reads, [variable for variable, _ in self._undo], retried)
        if self._undo:
            with publishing:
                for variable, _ in self._undo:
                    if variable._committed is not (value := variable._value):
                        variable._committed = value
                        if (waiters := variable._waiters) is not None and waiters.by_seen:
                            waiters.wake_next(value)
                            if variable in self._reads:
                                self._reads[variable] = True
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


def atomically(fn: Callable[[Tx, *Args], T], *args: *Args) -> Coroutine[Any, Any, T]:
    """Run `fn(tx, *args)` as one step, blocking while it retries. Await it.

    A checkpoint: `Cancelled` means that the transaction did not happen. `fn` may run many times, so
    it should have no effects but those on `TVar`s. Calls that wait are served oldest first. An
    error in `fn` undoes its writes, and is raised. Raises `TypeError` if `fn` is async, and
    `RuntimeError` in a transaction, outside trio, or for a retry that nothing could wake.
    """
    # Not `async def`: nested in a transaction it could not be awaited, and would do nothing.
    state = local.state
    if state.tx is not None:
        _misuse.nesting()
    return _atomically(state, fn, args, state.hook is None or not state.hook.switches_first)


def _commit_last(fn: Callable[[Tx, *Args], T], *args: *Args) -> Coroutine[Any, Any, T]:
    """Like `atomically`, but other tasks run before the commit, and none between it and the return.

    It gives way to no waiter, so an `fn` that has passed its last `retry` is sure to commit.
    """
    return _atomically(local.state, fn, args, False)


@enable_ki_protection
async def _atomically(
    state: ThreadState, fn: Callable[..., T], args: tuple[Any, ...], fair: bool
) -> T:
    try:
        run = current_trio_token()
    except RuntimeError:
        _misuse.outside_trio("atomically")
    await (checkpoint_if_cancelled() if fair else checkpoint())
    tx = Tx(run, fair)
    try:
        result = tx._attempt(state, fn, args)
    except Exception:
        if fair:  # or `async for` on a channel that has ended would never yield
            await cancel_shielded_checkpoint()
        raise
    if result is not _RETRIED:
        if fair:
            await cancel_shielded_checkpoint()
        return result
    waiter = Waiter()
    while result is _RETRIED:
        awaited: Collection[TVar[Any]] = tx._reads
        deadline, gives_way = tx._deadline, False
        if tx._contested is not None:
            awaited, deadline, gives_way = (tx._contested,), None, True
        elif not awaited and deadline is None:
            _misuse.blind_retry()
        tx, result = Tx(run, fair, waiter), _FAILED
        try:
            try:
                await waiter.sleep(awaited, deadline, gives_way)
                await checkpoint_if_cancelled()
            finally:
                waiter.leave()
            result = tx._attempt(state, fn, args)
        finally:
            _pass_wake_ups_on(awaited, tx, waiter, result is _RETRIED)
        if result is _RETRIED and tx._contested is None and not gives_way:
            waiter.count_misses(awaited)
    if waiter.followed and fair:
        # Let a busy writer get ahead, or the reader would sleep and wake for every message.
        await cancel_shielded_checkpoint()
    return result


def _pass_wake_ups_on(
    awaited: Collection[TVar[Any]], tx: Tx, waiter: Waiter, retried: bool
) -> None:
    """A commit wakes one waiter for each variable. However its turn ends, it owes the next one."""
    for variable in awaited:
        waiters = variable._waiters
        if waiters is None or not waiters.by_seen or tx._reads.get(variable):
            continue
        if retried:
            # To the next younger: were it the oldest, a variable that keeps changing would only
            # ever wake the first few. One that gives way leaves this to the waiter ahead of it.
            if variable is not tx._contested:
                waiters.wake_next(variable._value, waiter)
        elif tx._fair and variable in tx._reads and not any(v in tx._reads for v, _ in tx._undo):
            waiters.wake_all(variable._value)  # it took nothing: this is a flag, or an end
        else:
            waiters.wake_next(variable._value)


def atomically_nowait(fn: Callable[[Tx, *Args], T], *args: *Args) -> T:
    """Like `atomically`, but raise `trio.WouldBlock` instead of blocking. Not a checkpoint.

    It cannot wait its turn, so it acts on the variables as they are, ahead of any waiter.
    """
    state = local.state
    if state.tx is not None:
        _misuse.nesting()
    tx = Tx(current_run())
    if tx._run is not None:
        result = tx._attempt(state, fn, args)
    else:
        _misuse.refuse_worker_thread()
        with unowned:
            result = tx._attempt(state, fn, args)
    if result is _RETRIED:
        raise trio.WouldBlock
    return result


def _committer() -> Callable[[Callable[[Tx, Any], T], Any], T | None]:
    """A faster `atomically_nowait`, for the current task only. It gives `None` for a retry."""
    state, run = local.state, current_trio_token()

    def commit(fn: Callable[[Tx, Any], T], argument: Any) -> T | None:
        result = Tx(run)._attempt(state, fn, (argument,))
        return None if result is _RETRIED else result

    return commit


@final
@attrs.frozen
class Timer:
    """The moment `deadline` on trio's clock. It owns no task, so it needs no cleaning up."""

    deadline: float

    def wait(self, tx: Tx) -> None:
        """Retry until the moment has come."""
        tx._require_live()
        if trio.current_time() < self.deadline:
            if tx._deadline is None or self.deadline < tx._deadline:
                tx._deadline = self.deadline
            tx.retry()


def after(seconds: float) -> Timer:
    """Start a timer. Never blocks.

    Raises `ValueError` for negative `seconds`, and `RuntimeError` in a transaction or outside trio.
    """
    if local.state.tx is not None:
        raise RuntimeError(
            "a timer made in a transaction would start again at each retry: "
            "call `after` before `atomically`"
        )
    if not seconds >= 0:
        raise ValueError(f"a timer needs a duration of zero or more, not {seconds}")
    if not trio.lowlevel.in_trio_run():
        _misuse.outside_trio("after")
    return Timer(trio.current_time() + seconds)
