"""Software transactional memory for the tasks of trio, or of asyncio.

A transaction is a plain function, so no other task runs during it. That leaves nothing to lock or
validate: writes go straight to the variables, and a log takes them back if need be. It also lets
the task that commits run the transactions that were waiting, so that nobody can overtake them.
"""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from heapq import heappop, heappush
from inspect import iscoroutinefunction
from sys import exception
from types import CoroutineType
from typing import Any, Generic, NoReturn, TypeVar, TypeVarTuple, final

import attrs
import trio
from trio.lowlevel import (
    cancel_shielded_checkpoint,
    checkpoint_if_cancelled,
    current_trio_token,
    disable_ki_protection,
    enable_ki_protection,
    in_trio_run,
)

from . import _misuse
from ._threads import ThreadState, goes_on, local, now, publishing, unowned
from ._threads import current_run as current_run
from ._waiters import PENDING, Waiter, oldest_stale

__all__ = ["TVar", "Timer", "Tx", "after", "atomically", "atomically_nowait"]

T = TypeVar("T")
Args = TypeVarTuple("Args")

_ENDED = object()


class _Retry(BaseException):
    """Not an `Exception`, so that a transaction's own handlers let it through."""


def in_simulation() -> bool:
    return local.state.hook is not None


@final
class TVar(Generic[T]):
    """A variable that transactions share. `name` labels it in the simulator's reports.

    Keep immutable values in it: a change in place is not undone, and wakes nobody. It belongs to
    one event loop at a time, and a transaction in another thread raises `RuntimeError`.
    """

    __slots__ = ("__weakref__", "_committed", "_queues", "_run", "_value", "_waiters", "name")

    def __init__(self, value: T, name: str | None = None) -> None:
        self._value = self._committed = value
        self._run: object = current_trio_token() if in_trio_run() else None
        self._waiters: dict[int, Any] | None = None  # by the `id` of the value that they saw
        self._queues = 0  # how many queues of waiters it has had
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
            hook.saw((self,), [], False, None)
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
        tx._reads[self] = None
        return self._value

    def set(self, tx: Tx, value: T) -> None:
        """Replace the value. Others see the change when `tx` commits. Never retries."""
        if self._run is not tx._run:
            tx._adopt(self)
        tx._undo.append((self, self._value))  # first, as Ctrl-C may land between these lines
        self._value = value

    def modify(self, tx: Tx, function: Callable[[T], T]) -> None:
        """Replace the value with `function(value)`. Retries or raises only if that does."""
        self.set(tx, function(self.get(tx)))


@final
class Tx:
    """One attempt at a transaction, made by `atomically`. Any later use raises `RuntimeError`."""

    __slots__ = ("_actions", "_deadline", "_reads", "_run", "_undo")

    def __init__(self, run: object, /) -> None:
        self._run = run
        # Reads are never taken back: whatever led to a retry, in any branch, can also end it.
        self._reads: dict[TVar[Any], None] = {}
        self._deadline: float | None = None
        self._undo: list[tuple[TVar[Any], Any]] = []
        self._actions: TVar[Any] | None = None  # (the last, those before it), so that undo applies

    def retry(self) -> NoReturn:
        """Undo the transaction, and run it again once something that it read has changed."""
        raise RuntimeError(_misuse.ENDED) if self._run is _ENDED else _Retry

    def check(self, ok: object) -> None:
        """Retry unless `ok`."""
        if not ok or self._run is _ENDED:
            self.retry()

    def or_else(self, *branches: Callable[[Tx], T]) -> T:
        """Return the result of the first branch that does not retry. Retries if all do."""
        self._require_live()
        mark = len(self._undo)
        for branch in branches:
            try:
                result = branch(self)
            except _Retry:
                self._roll_back(mark)
            else:
                if type(result) is CoroutineType:
                    _misuse.refuse_async(branch, result, self)
                return result
        raise _Retry

    def savepoint(self) -> AbstractContextManager[None, None]:
        """A `with` block whose writes are undone if an exception leaves it. Never retries."""
        return _Savepoint(self)

    def on_commit(self, fn: Callable[[*Args], object], *args: *Args) -> None:
        """Call `fn(*args)` once, after the commit, unless this branch is undone. Never retries.

        The calls are made in order, before any other task runs. If one raises, the rest are made,
        the commit stands, and `atomically` raises the error. Raises `TypeError` if `fn` is async.
        """
        if iscoroutinefunction(fn):
            raise TypeError("`on_commit` cannot await: pass it `nursery.start_soon, fn` instead")
        self._actions = self._actions or TVar(None, "on_commit")
        self._actions.set(self, (partial(fn, *args), self._actions._value))

    @enable_ki_protection
    def _roll_back(self, mark: int) -> None:
        undo = self._undo
        while len(undo) > mark:
            variable, old = undo.pop()
            variable._value = old

    def _require_live(self) -> None:
        if self._run is _ENDED:
            raise RuntimeError(_misuse.ENDED)

    def _adopt(self, variable: TVar[Any]) -> None:
        """Take a variable over from another run, or from none, unless that run goes on."""
        self._require_live()
        with unowned:
            if goes_on(variable._run):
                raise RuntimeError(_misuse.OTHER_THREAD)
            variable._run = self._run

    @enable_ki_protection
    def _attempt(
        self, state: ThreadState, fn: Callable[..., T], args: Any, waiter: Waiter | None = None
    ) -> T:
        """Commit `fn`, or give `PENDING` if it retries. A `waiter`'s commit is left to `_serve`."""
        state.tx = self
        result: Any = None
        try:
            result = _interruptible(fn, self, args)
            if type(result) is CoroutineType:
                _misuse.refuse_async(fn, result, self)
            if waiter is not None and waiter.is_cancelled:  # by `fn` itself
                raise _Retry
        except _Retry:
            result = PENDING
            if self._undo:
                self._roll_back(0)
        except BaseException:
            self._roll_back(0)
            raise
        finally:
            state.tx = None
            self._run = _ENDED
            if state.hook is not None:
                writes = [variable for variable, _ in self._undo]
                state.hook.saw(self._reads, writes, result is PENDING, waiter and waiter.task)
        if undo := self._undo:
            if len(undo) == 1:  # no lock, as no thread can see half of one write
                variable = undo[0][0]
                variable._committed, awaited = variable._value, variable._waiters
            else:
                awaited = None
                with publishing:
                    for variable, _ in undo:
                        variable._committed = variable._value
                        awaited = awaited or variable._waiters
            if (awaited or self._actions) and waiter is None:
                _serve(state, dict(undo), [], self)
        return result  # type: ignore[no-any-return]

    def _act(self) -> None:
        actions = self._actions and self._actions._value
        with ExitStack() as stack:  # it makes every call, whichever of them raise
            while actions:
                action, actions = actions
                stack.callback(action)


@attrs.define(eq=False, repr=False)
class _Savepoint:
    tx: Tx
    mark: int = 0

    def __enter__(self) -> None:
        self.tx._require_live()
        self.mark = len(self.tx._undo)

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is not None:
            self.tx._roll_back(self.mark)


@enable_ki_protection
def _serve(
    state: ThreadState,
    changed: dict[TVar[Any], object],
    due: list[tuple[int, Waiter]],
    first: Tx | None = None,
) -> None:
    """Follow the commit `first`: run each waiter that saw what has `changed`, oldest first.

    `due` is a heap with the oldest such waiter of each variable. No other is looked at, as that one
    may well put back what the others saw. A waiter's commit changes more, and so the loop goes on.
    """
    # An action may commit, and so begin another chain: the outermost call runs the actions of all.
    acting, is_outermost, handled = state.acting, not state.acting, exception()
    while True:
        for variable in changed:
            if variable._waiters and (waiter := oldest_stale(variable)) and not waiter.is_due:
                waiter.is_due = True
                heappush(due, (waiter.ticket, waiter))
        if not due:
            break
        _, waiter = heappop(due)
        waiter.is_due, changed = False, waiter.leave()
        if waiter.is_cancelled:
            continue
        tx = Tx(waiter.run)
        try:
            waiter.result = waiter.context.run(tx._attempt, state, waiter.fn, waiter.args, waiter)
            if waiter.result is PENDING:
                if waiter.deadline != tx._deadline:
                    waiter.wake()  # to set its alarm anew
                _block(waiter, tx)
                continue
        except BaseException as error:
            waiter.fail(error, handled)
        waiter.wake()
        changed.update(tx._undo)
        if tx._actions:
            acting.append((waiter, tx))
    try:
        if first is not None and first._actions:
            first._act()
    finally:
        while is_outermost and acting:
            waiter, tx = acting[0]
            try:
                waiter.context.run(tx._act)
            except BaseException as error:
                waiter.fail(error, handled)
            acting.popleft()


def _block(waiter: Waiter, tx: Tx) -> None:
    if not tx._reads and tx._deadline is None:
        raise RuntimeError(_misuse.BLIND_RETRY)
    waiter.join(tx._reads)
    waiter.deadline = tx._deadline


@disable_ki_protection
def _interruptible(fn: Callable[..., T], tx: Tx, args: tuple[Any, ...]) -> T:
    return fn(tx, *args) if args else fn(tx)  # a call with `*` takes the interpreter's slow way


def atomically(fn: Callable[[Tx, *Args], T], *args: *Args) -> Coroutine[Any, Any, T]:
    """Run `fn(tx, *args)` as one step, blocking while it retries. Await it, under trio or asyncio.

    A checkpoint: if it is cancelled, the transaction did not happen. `fn` may run many times, and
    in another task, so it should have no effects but those on `TVar`s. Calls that wait are served
    oldest first. An error in `fn` undoes its writes, and is raised. Raises `TypeError` if `fn` is
    async, and `RuntimeError` in a transaction, or for a retry that nothing could wake.
    """
    # Not `async def`: nested in a transaction it could not be awaited, and would do nothing.
    if local.state.tx is not None:
        raise RuntimeError(_misuse.NESTED)
    return _atomically(fn, args)


@enable_ki_protection
async def _atomically(fn: Callable[..., T], args: tuple[Any, ...]) -> T:
    state = local.state
    kind: Any = Waiter
    try:
        run = current_trio_token()
        await checkpoint_if_cancelled()
    except RuntimeError:
        if (run := current_run()) is None:
            raise RuntimeError(_misuse.NO_LOOP) from None
        from ._asyncio import AsyncioWaiter as kind
    if kind is not Waiter:  # asyncio has no shield, so there the other tasks run before a commit
        await kind.checkpoint()
    tx = Tx(run)
    try:
        result = tx._attempt(state, fn, args)
    except Exception:
        if kind is Waiter:  # or `async for` on a channel that has ended would never yield
            await cancel_shielded_checkpoint()
        raise
    if result is not PENDING:
        if kind is Waiter:
            await cancel_shielded_checkpoint()
        return result
    waiter = kind(run, fn, args)
    try:
        _block(waiter, tx)
        while waiter.result is PENDING:
            await waiter.sleep()
            if waiter.result is PENDING:  # its timer has fired, or has changed
                _serve(state, {}, [(waiter.ticket, waiter)])
    finally:
        waiter.leave()
    if waiter.lags and kind is Waiter and state.hook is None:
        await cancel_shielded_checkpoint()
    if waiter.error is not None:
        raise waiter.error
    return waiter.result  # type: ignore[no-any-return]


def atomically_nowait(fn: Callable[[Tx, *Args], T], *args: *Args) -> T:
    """Like `atomically`, but raise `trio.WouldBlock` instead of blocking. Not a checkpoint."""
    state = local.state
    if state.tx is not None:
        raise RuntimeError(_misuse.NESTED)
    if (run := current_run()) is not None:
        result = Tx(run)._attempt(state, fn, args)
    else:
        _misuse.refuse_worker_thread()
        with unowned:
            result = Tx(run)._attempt(state, fn, args)
    if result is PENDING:
        raise trio.WouldBlock
    return result


@final
@attrs.frozen
class Timer:
    """The moment `deadline` on the loop's clock. It owns no task, so it needs no cleaning up."""

    deadline: float

    def wait(self, tx: Tx) -> None:
        """Retry until the moment has come."""
        tx._require_live()
        if now(tx._run) < self.deadline:
            if tx._deadline is None or self.deadline < tx._deadline:
                tx._deadline = self.deadline
            tx.retry()


def after(seconds: float) -> Timer:
    """Start a timer. Raises `ValueError` if negative, and `RuntimeError` in a transaction."""
    if local.state.tx is not None:
        raise RuntimeError(_misuse.LATE_TIMER)
    if not seconds >= 0:
        raise ValueError(f"a timer needs a duration of zero or more, not {seconds}")
    if (run := current_run()) is None:
        raise RuntimeError(_misuse.NO_LOOP)
    return Timer(now(run) + seconds)
