"""Runs a session's turns. Each one opens the conversation, and holds it against other senders."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from functools import cache, partial
from typing import Any, TypeAlias, TypeVar

import attrs
import msgspec
import trio

from kernel._doors import Budget, Script, Watch, ask_at_terminal
from kernel._events import Audience
from kernel._providers import Prices
from kernel.door import Door, InFront, Question, Request, Site
from kernel.errors import InputError, OperatorNeeded, RunError, SettingsError, Suspended
from kernel.journal import Address, JournalError, Store, Turn, is_same, open_store, to_json
from kernel.net import Notices

from ..assembly import open_cache, open_doors
from ..compiled import Compiled
from ..journal.durable import DurableRunner, Ending
from ..journal.header import Header
from ..journal.replay import Recording, list_questions, put_answer
from ..journal.usage import go_on_spending
from ..settings import RunSettings
from .memory import remembered
from .state import State, next_start

T = TypeVar("T")
# Entering runs a turn, and gives its outputs. To leave with no exception hands them over.
Delivery: TypeAlias = AbstractAsyncContextManager[list[Any]]

_NOT_WITH_SESSION = {
    "each": "--each: its inputs are turns of one conversation",
    "journal": "--journal: its file is a journal already",
    "overlap": "--overlap: a turn runs until the graph is quiet",
}
_UNSENT = "unsent"  # a store's key for its last turn, until that turn's outputs are handed over


@attrs.frozen
class Finished:
    """A finished turn of a conversation: its `input` and its `outputs`.

    `number` counts all turns from 1, with those that never finished.
    """

    number: int
    input: Any
    outputs: list[Any]


@asynccontextmanager
async def open_conversation(
    program: Compiled, settings: RunSettings, address: Address, watch: Watch | None
) -> AsyncIterator[Conversation]:
    """Open the doors that all turns share. Leaving the block cancels any turn that is under way."""
    for option, why in _NOT_WITH_SESSION.items():
        if getattr(settings, option):
            raise SettingsError(f"--session does not go with {why}")
    if settings.trace and os.path.realpath(settings.trace) == os.path.realpath(address.store):
        raise SettingsError("--trace and --session each need a file of their own")
    retired = await _retired(program, settings, address)
    bind = {name: f for name, f in settings.bind.items() if name not in retired}
    settings = attrs.evolve(settings, bind=bind) if retired else settings
    program.prepare(settings)
    with open_cache(settings) as settings:
        async with open_doors(settings, watch) as budget:
            script = settings.replies
            door = budget.inner if script is None else _AskingTheOperator(budget.inner, script)
            address, header = address.absolute(), Header.of(program, settings)
            conversation = Conversation(program, settings, address, door, retired, header)
            try:
                yield conversation
            finally:
                await conversation._close()


async def _retired(
    program: Compiled, settings: RunSettings, address: Address
) -> dict[str, Callable[..., Any]]:
    """The functions for names that an edit has removed, but an unfinished turn has bound."""
    gone = {name: f for name, f in settings.bind.items() if not program.can_bind(name)}
    if address.may_exist() and (gone or not address.seems_usable()):
        try:
            async with open_store(address, "read") as store:
                if _unfinished(store):
                    return {
                        name: f for name, f in gone.items() if name in Header.stored(store).bound
                    }
        except JournalError:
            if address.may_exist():  # else SQLite has just undone a creation that was killed
                raise
    return {}


def _unfinished(store: Store) -> Turn | None:
    last = store.last_turn()
    return last if last and last.status not in ("done", "abandoned") else None


def _is_over(store: Store, last: Turn) -> bool:
    return last.status == "done" and store.get(_UNSENT) != last.run


async def _finished(store: Store, first: int = 0) -> list[Finished]:
    """A turn's outputs are replayed if they were too long to store, or are of format 2."""
    turns, recording = [], cache(partial(Recording.of, store))
    for run, value, outputs in await store.apart(lambda: [*store.done_turns(first)]):
        if outputs is None:
            outputs = msgspec.to_builtins((await recording().replay(run)).outputs)
        turns.append(Finished(run + 1, msgspec.to_builtins(value), outputs))
    return turns


class _AskingTheOperator(InFront):
    """Leaves to the operator the questions that a script has no key for, so that they can wait."""

    def __init__(self, inner: Door, script: Script) -> None:
        super().__init__(inner)
        self._script = script

    def call(self, site: Site, request: Request) -> Awaitable[Any]:
        if isinstance(request, Question) and self._script.key(site) is None:
            return ask_at_terminal(site, request)
        return self.inner.call(site, request)


@attrs.define(eq=False, repr=False)
class Conversation:
    _program: Compiled
    _settings: RunSettings
    _address: Address
    _door: Door  # with no budget: each turn makes one from the file's charges
    _retired: dict[str, Callable[..., Any]]  # bound only in the turn that was unfinished
    _header: Header
    _notices: Notices = attrs.Factory(Notices)
    _under_way: dict[trio.CancelScope, trio.Event] = attrs.Factory(dict)
    _is_closed: bool = False

    def send(self, value: Any, audience: Audience | None = None) -> Delivery:
        """Run a turn on a checked value, or go on with the last one if that had the same value."""
        return self._deliver(partial(self._send, value, audience))

    def answer(
        self, id: str, read: Callable[[Question], Any], audience: Audience | None = None
    ) -> Delivery:
        """Answer a question of the last turn, and finish it. To repeat an answer only finishes."""
        not_open = InputError(f"no question {id} is open in the session {self._address}")

        async def take(store: Store) -> list[Any]:
            last = store.last_turn()
            if last is None or last.status == "abandoned" or _is_over(store, last):
                raise not_open
            if last.status != "done":
                self._program_of(store)  # refused now, it records no answer
            await put_answer(Recording.of(store), id, read, again=True)
            if last.status != "done":
                last = store.put_turn(last, status="waiting")
                await store.sync()
            return await self._go_on(store, last, audience)

        if not self._address.may_exist():
            raise not_open
        return self._deliver(take)

    def finish(self, audience: Audience | None = None) -> Delivery:
        """Go on with a turn that has had a question, or give outputs that nobody has had."""

        async def take(store: Store) -> list[Any]:
            last = store.last_turn()
            if last and last.status in ("waiting", "done") and not _is_over(store, last):
                return await self._go_on(store, last, audience)
            return []

        return self._deliver(take) if self._address.may_exist() else nullcontext([])

    async def abandon(self) -> bool:
        """Give up the last turn, if it is unfinished."""
        await trio.lowlevel.checkpoint()
        if self._address.may_exist():
            async with self._alone() as store:
                if last := _unfinished(store):
                    store.put_turn(last, status="abandoned")
                    await store.sync()
                    return True
        return False

    async def history(self) -> list[Finished]:
        return await self._read(_finished)

    async def questions(self) -> list[dict[str, Any]]:
        return await self._read(lambda store: list_questions(Recording.of(store)))

    async def _read(self, query: Callable[[Store], Awaitable[list[T]]]) -> list[T]:
        await trio.lowlevel.checkpoint()
        if not self._address.may_exist():
            return []
        async with open_store(self._address, "read") as store:
            return await query(store) if store.runs else []

    @asynccontextmanager
    async def _deliver(
        self, take: Callable[[Store], Awaitable[list[Any]]]
    ) -> AsyncIterator[list[Any]]:
        """No other sender gets in before the hand-over, to be taken for one who sends again."""
        async with self._alone() as store:
            outputs = await take(store)
            with trio.CancelScope(shield=True):
                await store.sync()
            yield outputs
            store.set(_UNSENT, None)

    async def _send(self, value: Any, audience: Audience | None, store: Store) -> list[Any]:
        last, outputs, is_retry = store.last_turn(), [], False
        if last is not None and not _is_over(store, last):
            is_retry = is_same(await store.apart(store.input, last.run), [value])
            if is_retry and await store.apart(self._can_go_on, store, last):
                return await self._go_on(store, last, audience)
            if last.status == "waiting":
                outputs = await self._finish_first(store, last)
                last = store.last_turn()
        try:
            state = await self._state_after(store, last) if last else None
            turn = await store.begin_turn(self._header, value, state, is_retry=is_retry)
            return outputs + await self._run(store, turn, value, audience)
        except RunError as error:
            error.outputs = outputs + error.outputs
            raise

    async def _state_after(self, store: Store, last: Turn) -> str | None:
        """What a new turn starts from, if that is not just what the last one left."""
        header = Header.stored(store)
        edit = None if header == self._header else (header.compiled().graph, self._program.graph)
        if last.status == "done" and edit is None:
            return None
        memory = {} if last.status == "done" else await remembered(Recording.of(store), last.run)
        return await next_start(store, last, memory, edit, self._notices.once)

    async def stop_at(self, bad_line: InputError) -> None:
        """Note that the inputs ended at a bad line. The next turn clears the note."""
        if self._address.may_exist():
            with suppress(JournalError):  # the bad line is what the user must hear of
                async with self._alone() as store:
                    store.set("ending", Ending("input", str(bad_line)))

    @asynccontextmanager
    async def _alone(self) -> AsyncIterator[Store]:
        """Hold the conversation against other senders. Closing the session cancels the block."""
        if not self._is_closed:
            with trio.CancelScope() as scope:
                self._under_way[scope] = trio.Event()
                try:
                    async with open_store(self._address, "create") as store:
                        yield store
                        scope.shield = True  # a turn that is saved cannot count as cancelled
                    return
                finally:
                    self._under_way.pop(scope).set()
        raise trio.ClosedResourceError("this session is closed")

    async def _close(self) -> None:
        self._is_closed = True
        for scope in self._under_way:
            scope.cancel()
        with trio.CancelScope(shield=True):
            for ended in [*self._under_way.values()]:
                await ended.wait()
        self._notices.report_counts()

    def _can_go_on(self, store: Store, last: Turn) -> bool:
        """A turn that failed or was stopped starts again after an edit, which may be the cure."""
        recorded = Header.stored(store)
        match last.status:
            case "open":
                return recorded.settings_difference(self._as_it_began(recorded)[1]) is None
            case "failed" if not store.effects(last.run) and (
                recorded.scripted or not store.can_mend(last.run)
            ):
                return False  # it would only fail again, and has nothing to lose
            case "failed" | "stopped":
                return recorded.difference(self._header) is None
        return last.status != "abandoned"

    async def _finish_first(self, store: Store, waiting: Turn) -> list[Any]:
        try:
            outputs = await self._go_on(store, waiting, None)
        except RunError as error:
            error.args = (f"this input was not taken, as the last turn is unfinished: {error}",)
            raise
        await store.sync()
        return outputs

    def _as_it_began(self, header: Header) -> tuple[RunSettings, Header]:
        """This session's settings without the names that were not bound then, and their header."""
        functions = {**self._settings.bind, **self._retired}
        bind = {name: f for name, f in functions.items() if name in header.bound}
        settings = attrs.evolve(self._settings, bind=bind)
        return settings, Header.of(self._program, settings)

    def _program_of(self, store: Store) -> tuple[Compiled, RunSettings]:
        """What the last turn runs under."""
        if (header := Header.stored(store)) == self._header:
            return self._program, self._settings
        if header.difference(self._header) is None:
            return self._program.as_recorded(header.files), self._settings
        settings, now = self._as_it_began(header)
        if difference := header.settings_difference(now):
            raise JournalError(f"cannot finish the last turn of {store.name}: {difference}")
        # Its Python is imported from where the program is now, whatever the current folder was.
        program = header.compiled((self._program.files.folder / self._program.name).parent)
        program.prepare(settings)
        return program, settings

    async def _go_on(self, store: Store, turn: Turn, audience: Audience | None) -> list[Any]:
        if turn.status == "done":
            return (await _finished(store, turn.run))[0].outputs
        [value] = await store.apart(store.input, turn.run)
        return await self._run(store, turn, value, audience)

    async def _run(self, store: Store, turn: Turn, value: Any, to: Audience | None) -> list[Any]:
        program, settings = self._program_of(store)
        plan, notices = program.prepare(settings).plan, self._notices
        state = State(store, turn, notices.once)
        carry = await store.apart(state.load, plan, program.graph)
        # The limits that are given cover the whole conversation. The default is each turn's.
        limits = settings.limits
        budget = Budget(self._door, *limits, Prices.load(settings.prices))
        await go_on_spending(budget, store, settings)
        runner = DurableRunner(plan, budget, settings, notices, to, store=store)
        if turn.status in ("stopped", "failed"):
            turn = store.put_turn(turn, status="open")
        status = "waiting" if turn.status == "waiting" else "stopped"
        saved, outputs = None, []
        try:
            outputs = await runner.job(turn.run, turn.run + 1, value, carry)
            assert carry.after is not None
            status, saved = "done", state.save(carry.after, plan)
            store.set(_UNSENT, turn.run)
        except RunError as error:
            outputs = error.outputs = msgspec.to_builtins(error.outputs)
            if isinstance(error, OperatorNeeded):
                status = "waiting"
            elif error.may_have_run:  # to go on makes that call again, so it can end well
                status = "stopped"
            elif not isinstance(error, Suspended):
                status = "failed"
            raise
        finally:
            counters = to_json(carry.counters)
            store.put_turn(turn, status=status, counters_after=counters, state=saved or turn.state)
            store.put_outcome(turn.run, len(outputs), outputs if saved else None)
        copies: list[Any] = msgspec.to_builtins(outputs)
        return copies
