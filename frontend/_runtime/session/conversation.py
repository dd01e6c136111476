"""Runs a session's turns. Each one opens the file, and holds it against other senders."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any

import attrs
import msgspec
import trio

from kernel._doors import Budget, Script, Watch, ask_at_terminal
from kernel._events import Audience
from kernel._providers import Prices
from kernel.door import Door, InFront, Question, Request, Site
from kernel.errors import InputError, OperatorNeeded, RunError, SettingsError, Suspended
from kernel.journal import JournalError, Store, Turn, is_same, open_store, to_json
from kernel.net import Notices

from ..assembly import open_cache, open_doors
from ..compiled import Compiled
from ..journal.durable import DurableRunner
from ..journal.ending import Ending
from ..journal.header import Header
from ..journal.queries import list_questions, put_answer
from ..journal.replay import Recording
from ..journal.usage import go_on_spending
from ..settings import RunSettings
from .state import State

_NOT_WITH_SESSION = {
    "each": "--each: its inputs are turns of one conversation",
    "journal": "--journal: its file is a journal already",
    "overlap": "--overlap: a turn runs until the graph is quiet",
}


@asynccontextmanager
async def open_conversation(
    program: Compiled, settings: RunSettings, path: str | os.PathLike[str], watch: Watch | None
) -> AsyncIterator[Conversation]:
    """Open the doors that all turns share. Leaving the block cancels any turn that is under way."""
    for option, why in _NOT_WITH_SESSION.items():
        if getattr(settings, option):
            raise SettingsError(f"--session does not go with {why}")
    if settings.trace is not None and os.path.realpath(settings.trace) == os.path.realpath(path):
        raise SettingsError("--trace and --session each need a file of their own")
    retired: dict[str, Callable[..., Any]] = {}
    if _has_begun(path):
        try:
            async with open_store(path, "read", chat="") as store:
                retired = _retired(program, settings, store)
        except JournalError:
            if _has_begun(path):  # else SQLite has just undone a creation that was killed
                raise
    if retired:
        bind = {name: f for name, f in settings.bind.items() if name not in retired}
        settings = attrs.evolve(settings, bind=bind)
    program.prepare(settings)
    with open_cache(settings) as settings:
        async with open_doors(settings, watch) as budget:
            script = settings.replies
            door = budget.inner if script is None else _AskingTheOperator(budget.inner, script)
            conversation = Conversation(program, settings, os.path.abspath(path), door, retired)
            try:
                yield conversation
            finally:
                await conversation._close()


def _has_begun(path: str | os.PathLike[str]) -> bool:
    return os.path.exists(path) and os.path.getsize(path) > 0


def _retired(
    program: Compiled, settings: RunSettings, store: Store
) -> dict[str, Callable[..., Any]]:
    """The functions for names that an edit has removed, but an unfinished turn has bound."""
    if (last := store.last_turn()) is None or last.status == "done":
        return {}
    gone = [name for name in settings.bind if not program.can_bind(name)]
    return {name: settings.bind[name] for name in gone if name in store.program(last, Header).bound}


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
    _path: str
    _door: Door  # with no budget: each turn makes one from the file's charges
    _retired: dict[str, Callable[..., Any]]  # bound only in the turn that was unfinished
    _notices: Notices = attrs.Factory(Notices)
    _under_way: dict[trio.CancelScope, trio.Event] = attrs.Factory(dict)
    _is_closed: bool = False

    async def send(self, value: Any, audience: Audience | None = None) -> list[Any]:
        """Run a turn on a checked value, or go on with the last one if that had the same value."""
        async with self._alone() as store:
            last, header, outputs = store.last_turn(), self._header(), []
            if last is not None and last.status not in ("done", "failed"):
                (unfinished,) = store.input(last.run)
                if is_same(unfinished, value) and self._can_go_on(store, last, header):
                    return await self._run(store, last, audience)
                if last.status == "waiting":
                    outputs = await self._finish_first(store, last)
            try:
                turn = await store.begin_turn(header, value)
                return outputs + await self._run(store, turn, audience)
            except RunError as error:
                error.outputs = outputs + error.outputs
                raise

    async def answer(
        self, id: str, read: Callable[[Question], Any], audience: Audience | None = None
    ) -> list[Any]:
        """Answer a question of the last turn, and finish it. To repeat an answer only finishes."""
        not_open = InputError(f"no question {id} is open in the session {self._path}")
        if not _has_begun(self._path):
            raise not_open
        async with self._alone() as store:
            last = store.last_turn()
            if last is None or last.status == "done":
                raise not_open
            self._program_of(store, last)  # refused now, it records no answer
            await put_answer(Recording.of(store), id, read, again=True)
            last = store.put_turn(last, status="waiting")
            await store.sync()
            return await self._run(store, last, audience)

    async def finish(self, audience: Audience | None = None) -> list[Any]:
        """Go on with a turn that has had a question, if there is one."""
        if _has_begun(self._path):
            async with self._alone() as store:
                if (last := store.last_turn()) is not None and last.status == "waiting":
                    return await self._run(store, last, audience)
        return []

    async def stop_at(self, bad_line: InputError) -> None:
        """Note that the inputs ended at a bad line. The next turn clears the note."""
        if _has_begun(self._path):
            with suppress(JournalError):  # the bad line is what the user must hear of
                async with self._alone() as store:
                    store.set("ending", Ending("input", str(bad_line)))

    async def questions(self) -> list[dict[str, Any]]:
        await trio.lowlevel.checkpoint()
        if not _has_begun(self._path):
            return []
        async with open_store(self._path, "read", chat="") as store:
            return await list_questions(Recording.of(store)) if store.runs else []

    @asynccontextmanager
    async def _alone(self) -> AsyncIterator[Store]:
        """Hold the conversation against other senders. Closing the session cancels the block."""
        if not self._is_closed:
            with trio.CancelScope() as scope:
                self._under_way[scope] = trio.Event()
                try:
                    async with open_store(self._path, "create", chat="") as store:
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

    def _header(self) -> Header:
        return Header.of(self._program, self._settings)

    def _can_go_on(self, store: Store, last: Turn, header: Header) -> bool:
        """After an edit, a turn that was stopped on purpose starts again, and any other goes on."""
        recorded: Header = store.program(last, Header)
        if last.status == "open":
            return recorded.settings_difference(self._as_it_began(recorded)[1]) is None
        return last.status == "waiting" or recorded.difference(header) is None

    async def _finish_first(self, store: Store, waiting: Turn) -> list[Any]:
        try:
            outputs = await self._run(store, waiting, None)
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

    def _program_of(self, store: Store, turn: Turn) -> tuple[Compiled, RunSettings]:
        header = store.program(turn, Header)
        if header.difference(self._header()) is None:
            return self._program.as_recorded(header.files), self._settings
        settings, now = self._as_it_began(header)
        if difference := header.settings_difference(now):
            raise JournalError(f"cannot finish the last turn of {store.name}: {difference}")
        # Its Python is imported from where the program is now, whatever the current folder was.
        program = header.compiled((self._program.files.folder / self._program.name).parent)
        program.prepare(settings)
        return program, settings

    async def _run(self, store: Store, turn: Turn, audience: Audience | None) -> list[Any]:
        program, settings = self._program_of(store, turn)
        plan, notices = program.prepare(settings).plan, self._notices
        state = State(store, lambda what: notices.once(f"the session has dropped {what}"))
        carry = state.load(turn, plan, program.graph)
        # The limits that are given cover the whole conversation. The default is each turn's.
        limits = settings.max_calls, settings.max_tokens, settings.max_cost
        budget = Budget(self._door, *limits, Prices.load(settings.prices))
        go_on_spending(budget, store, settings)
        runner = DurableRunner(plan, budget, settings, notices, audience, store=store)
        if turn.status == "stopped":
            turn = store.put_turn(turn, status="open")
        status = "waiting" if turn.status == "waiting" else "stopped"
        saved, outputs = None, []
        try:
            outputs = await runner.job(turn.run, turn.run + 1, store.input(turn.run)[0], carry)
            assert carry.after is not None
            status, saved = "done", state.save(carry.after, plan)
        except RunError as error:
            outputs = error.outputs = msgspec.to_builtins(error.outputs)
            if isinstance(error, OperatorNeeded):
                status = "waiting"
            elif error.may_have_run:  # a new turn would repeat the finished calls too
                status = "stopped"
            elif not isinstance(error, Suspended):
                status = "failed"
            raise
        finally:
            store.put_turn(turn, status=status, counters_after=to_json(carry.counters), state=saved)
            store.put_outcome(turn.run, len(outputs), outputs if saved else None)
        copies: list[Any] = msgspec.to_builtins(outputs)
        return copies
