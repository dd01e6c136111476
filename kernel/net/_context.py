"""What a stage sees of the engine: what a run's nodes share, and how they commit and call out."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import Any, Protocol, Self, TypeAlias, TypeVar, TypeVarTuple

import attrs
import trio
from trio.lowlevel import checkpoint, checkpoint_if_cancelled, disable_ki_protection

from .._allowance import Allowance, Allowances
from .._events import Events
from .._queue import Queue
from .._types import preview
from ..agents import Log, Post
from ..door import CallRecord, Door, Request, Site
from ..errors import Failed, RunError
from ..stm import Tx, atomically, atomically_nowait, in_simulation

T = TypeVar("T")
Args = TypeVarTuple("Args")

STREAK = 64  # steps that a task may take before it lets other tasks run
START = -1  # the input, and the line, of values that depend on no input

_BLOCKED: Any = object()
RESTED: Any = object()  # what a commit returns if it has only found that there is nothing to do

Trail: TypeAlias = tuple[int, ...]  # the posts that a value descends from, where a run has a log


@attrs.define(eq=False, repr=False)
class Origin:
    """Where a value comes from."""

    input: int  # the number of the latest input that it depends on, in its own instance
    line: int  # of the run's input that it descends from. A latest or seeded side adds none
    trail: Trail
    # The tracked queues that its delivery has entered. One delivery has one such list.
    reached: list[Any]


Entry: TypeAlias = tuple[Any, Origin]
Sends: TypeAlias = tuple[tuple[str, Any], ...]  # values by port, for one delivery
# Starts the work on a value. `None` means that the work is done, and that nothing is to be sent.
Stepper: TypeAlias = Callable[["Host", Any], Coroutine[Any, Any, Sends | None] | None]


class ExpressionFailed(RunError):
    """An expression raised.

    In a transaction it is journalled as a commit, because the schedule decides which values the
    expression sees.
    """

    @classmethod
    def on(cls, value: Any, place: object, error: Exception, trail: Trail = ()) -> Self:
        told = error.discreet if isinstance(error, Failed) else f"{place} failed: {error}"
        failure = cls(f"{place} failed on {preview(value)}: {error}", _discreet=told)
        failure._parts, failure._trail = (str(place), value, str(error)), trail
        return failure


def blame(node: object, error: RunError) -> RunError:
    """Put the node's name in front of the error's message."""
    error.args = (f"{node}: {error}",)
    error._discreet = error._discreet and f"{node}: {error._discreet}"
    return error


class Recorder(Protocol):
    """What a network needs of a journal, which also stands in front of the run's door."""

    inputs: int  # how many an earlier process recorded

    def take_turn(self, tx: Tx, path: str) -> None:
        """End a commit by recording it, or by retrying if a recorded order has another first."""

    async def offer(self, number: int, value: Any) -> None:
        """Record an input, or refuse one that differs from the record."""

    def inputs_from(self, number: int) -> Iterator[Any]: ...

    def gave_up(self, sites: Iterable[Site | None]) -> None:
        """Learn that the results of these calls are about to fail their step."""

    def step_ended(self, path: str) -> None:
        """Learn that a node's step has succeeded, and so has caught any failure within it."""

    def step_abandoned(self, path: str) -> None:
        """Learn that a step has failed or been cancelled, in a run that has failed."""

    def failed(self, error: RunError) -> None:
        """Learn of a failure that nothing has caught."""

    async def before_output(self) -> None:
        """Make all that is recorded durable. It is not cancelled, or outputs would be lost."""


@attrs.define(eq=False, repr=False)
class Notices:
    """Warnings. They go to the logger "plumb", and so to standard error unless it is set up."""

    _said: dict[str, None] = attrs.Factory(dict)
    _counts: Counter[str] = attrs.Factory(Counter)
    place: Callable[[int], object] = "line {}".format  # where the input of a line was read

    def once(self, message: str) -> None:
        if message not in self._said:
            self._said[message] = None
            logging.getLogger("plumb").warning("%s", message)

    def count(self, what: str, count: int = 1) -> None:
        self._counts[what] += count

    def report_counts(self) -> None:
        for what, count in self._counts.items():
            self.once(f"{what}: {count}")


@attrs.define(eq=False, repr=False)
class Context:
    door: Door
    notices: Notices = attrs.Factory(Notices)
    recorder: Recorder | None = None
    log: Log[Any] | None = None  # gets a post for each input, result and output
    prefix: str = ""  # of the paths in this instance
    # By path. Unlike a node's state these never go back: a cancelled call keeps its number.
    counters: dict[str, int] = attrs.Factory(dict)
    trail: Trail = ()  # of the value that a private instance is given
    input: int | None = None  # the line of the run's input that a private instance works for
    allowances: Allowances | Allowance = attrs.Factory(Allowances)
    element: tuple[object, ...] = ()  # its place in each enclosing `each`
    jobs: int = 0  # the most elements that any of those works on at once
    events: Events = attrs.Factory(lambda self: self.door._events, takes_self=True)
    in_loop: bool = False  # whether this instance, or one around it, has a cycle
    turn: int | None = None  # in a conversation, the line of the current turn
    agent_input: tuple[Any] | None = None  # within a tool, the input that its agent is answering
    has_one_input: bool = False  # the run's input has ended, after one value

    @property
    def is_single_pass(self) -> bool:
        """Whether a node here can expect no further value."""
        is_single = self.has_one_input or self.input is not None
        return is_single and not self.in_loop and self.turn is None

    def number(self, path: str) -> int:
        number = self.counters.get(path, 0)
        self.counters[path] = number + 1
        return number

    def post(self, sender: str, parents: Trail, body: Any) -> Trail:
        return () if self.log is None else (self.log.append(Post(sender, (), parents, body)),)

    def join(self, trail: Trail) -> Trail:
        """Replace several posts by one, so that what descends from them all has one parent."""
        return self.post("join", trail, None) if len(trail) > 1 else trail


async def in_own_task(fn: Callable[..., T], *args: Any) -> T:
    """Like `atomically`, but another task's commit only wakes this one, which then commits itself.

    A journal's order also covers what a task does right after its commit, such as to cancel others.
    Were waiters served by the committer, a replay would make later commits before that. And the
    sender of a batch finds room for many values, where the committer would find it for one.
    """
    tried = False

    def first_attempt(tx: Tx) -> Any:
        nonlocal tried
        was_tried, tried = tried, True
        return _BLOCKED if was_tried else fn(tx, *args)

    while (result := await atomically(first_attempt)) is _BLOCKED:
        await checkpoint_if_cancelled()
        try:
            return atomically_nowait(fn, *args)
        except trio.WouldBlock:
            tried = False
    return result  # type: ignore[no-any-return]


class Caller:
    """Commits and calls outside under one path, which is how a journal knows them."""

    def __init__(self, context: Context, name: str, path: str) -> None:
        self.context, self.name, self.path = context, name, path
        self.site: Site | None = None  # of its last call
        self.trail = context.trail
        self._streak = 0
        self._longest_streak = 1 if in_simulation() else STREAK

    @property
    def input(self) -> int:
        """The line of the run's input that it works for."""
        return self.context.input or 0

    def within(self, path: str, *, fresh: bool) -> Context:
        """The context of a private instance. A `fresh` one has its own counters."""
        outer = self.context
        counters = {} if fresh else outer.counters
        shared = outer.door, outer.notices, outer.recorder, outer.log
        origin = self.trail, self.input, outer.allowances, outer.element
        rest = outer.events, outer.in_loop, outer.turn, outer.agent_input
        return Context(*shared, f"{path}/", counters, *origin, outer.jobs, *rest)

    async def commit(self, fn: Callable[[Tx, *Args], T], *args: *Args) -> T:
        """Like `atomically`, but lets other tasks run only now and then, and never afterwards.

        So the commit's place in a journal also holds for what the caller does before its next wait.
        """
        body: Callable[..., T] = fn
        arguments: tuple[Any, ...] = args
        if self.context.recorder is not None:
            body, arguments = self._in_order, (self.context.recorder, fn, args)
        self._streak += 1
        await (checkpoint_if_cancelled() if self._streak % self._longest_streak else checkpoint())
        try:
            result = atomically_nowait(body, *arguments)
        except trio.WouldBlock:
            result = _BLOCKED
        if result is _BLOCKED:  # not in the handler, which later errors would name as their context
            wait = atomically if self.context.recorder is None else in_own_task
            result = await wait(body, *arguments)
        if isinstance(result, ExpressionFailed):
            raise result
        return result

    def _in_order(self, tx: Tx, recorder: Recorder, fn: Callable[..., Any], args: Any) -> Any:
        try:
            with tx.savepoint():
                result = fn(tx, *args)
        except ExpressionFailed as error:
            result = error
        if result is not RESTED:  # to rest moves no value, so a journal need not know of it
            recorder.take_turn(tx, self.path)
        return result

    async def mark(self, what: str) -> None:
        """Give the caller's next act a place in the order: to start a call, or to cancel others."""
        await Caller(self.context, self.name, f"{self.path} {what}").commit(lambda tx: None)

    @disable_ki_protection
    async def call(
        self, request: Request, number: int | None = None, record: CallRecord | None = None
    ) -> Any:
        """Ask the door. Callers that share a path must each give the call's `number`."""
        context = self.context
        if context.recorder is not None:
            await self.mark("call" if number is None else f"call {number}")
        number = context.number(self.path) if number is None else number
        site = self.site = Site(self.name, self.path, number, record or CallRecord(context.events))
        try:
            return await context.door.call(site, request)
        except RunError as error:
            blame(self, error)._calls = [site]
            raise
        finally:
            if context.log is not None:
                self.trail = context.post(self.name, self.trail, site)

    def __str__(self) -> str:
        return self.name


class Host(Caller):
    """Where a stage works. This one has no wires; the engine's is a node of a running network."""

    def __init__(self, context: Context, name: str, path: str) -> None:
        super().__init__(context, name, path)
        self.inbox: dict[str, Queue] = {}  # of entries, at each input port that is wired
        self.state: Any = None  # the stage's own. It is replaced, never mutated, so it can be saved
        self.waits_for = ""  # for the report of a stuck run

    def is_wired(self, output: str) -> bool:
        return False

    async def emit(self, *sends: tuple[str, Any]) -> None:
        """Deliver values from these ports, in one transaction."""
        await self.emit_or(sends, Tx.retry)

    async def emit_or(self, sends: Sends, fn: Callable[[Tx], T]) -> T | None:
        """Like `emit`, but if a queue is full and `fn` can commit, give its result instead."""
        return None

    async def until(self, fn: Callable[[Tx], T]) -> T:
        """Commit `fn`, which may retry until a value comes to the inbox."""
        return await self.commit(fn)
