"""The record of one journal or conversation, whatever database holds it."""

from __future__ import annotations

import json
import logging
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext, suppress
from functools import cache, lru_cache
from typing import Any, Literal, Protocol, TypeAlias, TypeVar, TypeVarTuple

import attrs
import msgspec
import trio

from .._types import MARK, Json, files_in, marked, unmarked
from .._util import leaves, open_plain_nursery
from ..door import Charge, Usage
from ..errors import RunError, SettingsError
from ._address import Address
from ._schema import FORMAT, TOKENS, TURN, Change

T = TypeVar("T")
Ts = TypeVarTuple("Ts")
Mode: TypeAlias = Literal["create", "write", "read"]

DAMAGED = "the journal {} is damaged: {}. Go back to a copy, or name a new journal"
FREE = ""  # in a charge, for its model: a cache answered the call

_ATTEMPT = "id, run, path, kind, name, model, started, seconds, status, request, result"
_INPUT = "(SELECT value FROM inputs i WHERE i.chat = runs.chat AND i.run = runs.run LIMIT 1)"
_ENDS = """SELECT (SELECT coalesce(max(run) + 1, 0) FROM runs WHERE chat = ?),
    (SELECT coalesce(max(id), 0) FROM calls WHERE chat = ?),
    (SELECT coalesce(max(id), 0) FROM charges WHERE chat = ?)"""
_TURNS = 8  # of the scheduler: enough for a batch to end some jobs and begin the next
_LINGER = 0.005  # seconds, as the turns of a busy loop are long
_PAGE = 256  # rows that are read at once
_MAX_OUTPUTS = 1 << 20  # characters. Longer outputs are not stored, and a resume replays their run


class JournalError(SettingsError):
    """The journal cannot be used for this run, or cannot be written. What it held is intact."""


class _Unreadable(Exception):
    """Stored JSON is invalid. `Store.open` turns this into an error that names the journal."""


class Backend(Protocol):
    """A database with the tables of `SCHEMA`. Its faults are `JournalError`."""

    def query(self, sql: str, parameters: Sequence[Any]) -> list[Any]: ...

    async def apart(self, read: Callable[[*Ts], T], /, *args: *Ts) -> T:
        """Call `read`, in a thread if its queries wait for a server. It must change nothing."""

    async def write(self, changes: list[Change], chat: str) -> None:
        """Make all of the changes durable, or none."""


def check_format(name: object, version: int) -> None:
    if version > FORMAT:
        raise JournalError(
            f"the journal {name} has format {version}, and this release reads up to {FORMAT}: "
            "upgrade plumb-kernel"
        )


def to_json(value: Any) -> str:
    try:
        return msgspec.json.encode(value).decode()
    except UnicodeEncodeError:  # half a surrogate pair, as in an error that quotes a file's name
        text = json.dumps(msgspec.to_builtins(value), ensure_ascii=False)
        return text.encode(errors="replace").decode()


_decoder = cache(msgspec.json.Decoder)


def from_json(text: str, type: Any = Any) -> Any:
    try:
        return _decoder(type).decode(text)
    except (msgspec.DecodeError, TypeError) as error:
        raise _Unreadable(error) from None


def convert(value: Any, type: Any) -> Any:
    try:
        return msgspec.convert(value, type)
    except msgspec.ValidationError as error:
        raise _Unreadable(error) from None


def is_same(first: Any, second: Any) -> bool:
    one, other = (msgspec.json.encode(marked(value), order="sorted") for value in (first, second))
    return one == other


def as_stored(parameters: Sequence[Any], chat: str) -> list[Any]:
    """A change's parameters, for its statement."""
    if list in map(type, parameters):
        parameters = [to_json(each) if type(each) is list else each for each in parameters]
    return [*parameters, chat]


def _printed(text: str) -> Any:
    """Read what `Store.dump` wrote, with each file as it prints."""
    return unmarked(from_json(text), None) if MARK in text else from_json(text)


@attrs.frozen
class Attempt:
    """One attempt at a call to the outside, for those who read a journal."""

    id: int
    run: int  # in a batch, the number of its input, from 0
    path: str
    kind: str  # "model", "function", "question", "tool" or "tools"
    name: str
    model: str | None
    started: float  # in seconds since the epoch
    seconds: float | None
    status: str  # "done", "failed", "cancelled", "suspended", or "started" if it never ended
    _request: str
    stored_result: str | None  # as `Store.dump` wrote it

    @property
    def request(self) -> Json:
        return _printed(self._request)

    @property
    def result(self) -> Json:
        return _printed(self.stored_result or "null")

    @property
    def said(self) -> Json:
        """The gist of the result: for a model, its text or its tool calls."""
        result = self.result
        if self.status != "done":
            return self.status + (f": {result['message']}" if result else "")
        if self.kind != "model":
            return result
        with suppress(ValueError, RecursionError):
            if result["text"].startswith(("{", "[")):
                return msgspec.json.decode(result["text"])
        return result["tool_calls"] or result["text"]


@attrs.frozen
class Turn:
    """What a run has more if it is a turn of a conversation.

    An `open` turn is running, or was killed. A `stopped` one was cancelled, or met a budget. One
    that has had a question for the operator is `waiting` until it is `done`, has `failed`, or is
    `abandoned`.
    """

    run: int
    program: int
    base: int | None  # the turn whose state it starts from
    counters: str  # of each path's calls, at its start
    status: Literal["open", "stopped", "waiting", "failed", "abandoned", "done"]
    counters_after: str
    state: str | None = None


class Store:
    """Changes queue in memory, and reach the database in order, many to one commit.

    A read sees what has been written, and not what is pending.
    """

    def __init__(self, backend: Backend, address: Address, is_session: bool) -> None:
        self.address = address
        self.name = str(address)
        self.is_session = is_session
        self.apart = backend.apart
        self._backend = backend
        self._chat = address.id or ""
        self._commit: trio.Event | None = None  # the end of the one that is under way
        self._line: AbstractAsyncContextManager[None] = nullcontext()
        self._dirty = trio.Event()
        self._broken: JournalError | None = None
        self._pending: list[Change] = []
        self._open_chunks: dict[int, list[str]] = {}
        self._queued = self._written = 0
        self._has_many_runs = False  # in the last commit
        self._digests: set[str] = set()  # of the files that this process has stored
        self._meta: dict[str, str] = dict(self.select("key, value", "meta"))
        ((runs, calls, charges),) = backend.query(_ENDS, [self._chat] * 3)
        self.runs: int = runs  # when the store was opened, and the turns begun since
        self.blank: int | None = None  # a turn that has just begun, and so has nothing to read
        self._last_id = {"calls": calls, "charges": charges}
        self._turns = self._read_turn(runs - 1) if is_session else {}  # and all that follow

    @classmethod
    @asynccontextmanager
    async def open(
        cls, backend: Backend, address: Address, *, is_session: bool = False
    ) -> AsyncIterator[Store]:
        """Write changes as they come, as the next `sync` may be minutes away, and on leaving."""
        store = await backend.apart(cls, backend, address, is_session)
        try:
            async with open_plain_nursery() as nursery:
                nursery.start_soon(store._keep_writing)
                yield store
                nursery.cancel_scope.cancel()
        except (_Unreadable, BaseExceptionGroup) as error:
            # Many tasks can meet one fault at once, or see the run end of it, and so raise a group.
            causes = [e for e in leaves(error) if not isinstance(e, RunError | trio.EndOfChannel)]
            if not (causes and all(isinstance(e, JournalError | _Unreadable) for e in causes)):
                raise
            first = causes[0]
            raise store.damaged(first) if isinstance(first, _Unreadable) else first from None
        finally:
            if store._broken is None:
                await store.sync_shielded()

    def damaged(self, how: object) -> JournalError:
        return JournalError(DAMAGED.format(self.name, how))

    # Rows and changes. Only this package uses these, but for `sync`.

    def select(self, columns: str, table: str, rest: str = "", *parameters: Any) -> list[Any]:
        """`rest` goes on from a `WHERE` that picks this conversation's rows."""
        sql = f"SELECT {columns} FROM {table} WHERE chat = ? {rest}"
        return self._backend.query(sql, (self._chat, *parameters))

    def _one(self, column: str, table: str, rest: str = "", *parameters: Any) -> Any:
        rows = self.select(column, table, rest, *parameters)
        return rows[0][0] if rows else None

    def _scan(
        self, what: str, table: str, after: int | None, only: str = "", *ids: int, page: int = _PAGE
    ) -> Iterator[Any]:
        """Yield rows in the order of their first column, a page at a time."""
        key, last = what.partition(",")[0], -(1 << 62) if after is None else after
        rest = f"{only} AND {key} > ? ORDER BY {key} LIMIT ?"
        while True:
            yield from (rows := self.select(what, table, rest, *ids, last, page))
            if len(rows) < page:
                return
            last, page = rows[-1][0], _PAGE

    def new_id(self, table: Literal["calls", "charges"]) -> int:
        id: int = max(self._last_id[table], 0) + 1
        self._last_id[table] = id
        return id

    def put(self, change: str, *parameters: Any) -> None:
        self._pending.append((change, parameters))
        self._queued += 1
        self._dirty.set()

    def put_commit(self, run: int, position: int, path: str) -> None:
        if (chunk := self._open_chunks.get(run)) is None:
            chunk = self._open_chunks[run] = []
            self.put("commits", run, position, chunk)
        chunk.append(path)
        self._queued += 1

    @property
    def backlog(self) -> int:
        return self._queued - self._written

    def keep_order(self) -> None:
        """Have those who wait for a commit go on one by one, as they came. That costs commits."""
        self._line = trio.StrictFIFOLock()

    async def sync(self) -> None:
        """Return once all that has been put so far is durable."""
        if (goal := self._queued) <= self._written:
            return
        async with self._line:
            while self._written < goal:
                if self._commit is not None:  # all wake at once, and so share the next commit too
                    await self._commit.wait()
                    continue
                self._commit = ended = trio.Event()
                try:
                    await self._write_pending()
                finally:
                    self._commit = None
                    ended.set()

    async def _write_pending(self) -> None:
        # Where runs go side by side, some are a few turns away from joining this commit.
        deadline = trio.current_time() + (_LINGER if self._has_many_runs else -1)
        for _ in range(_TURNS):
            await trio.lowlevel.checkpoint()
            if trio.current_time() > deadline:
                break
        if self._broken is not None:
            raise self._broken
        batch, count, self._has_many_runs = self._pending, self._queued, len(self._open_chunks) > 1
        self._pending, self._open_chunks = [], {}
        # A batch that is lost would leave a gap in the record, so nothing may follow it.
        self._broken = JournalError(f"cannot write the journal {self.name}")
        try:
            with trio.CancelScope(shield=True):
                await self._backend.write(batch, self._chat)
        except JournalError as error:
            self._broken = error
            raise
        self._broken, self._written = None, count

    async def sync_shielded(self) -> None:
        if self.backlog:
            with trio.CancelScope(shield=True):
                await self.sync()

    async def _keep_writing(self) -> None:
        while True:
            await self._dirty.wait()
            self._dirty = trio.Event()
            await self.sync()

    # Values

    def dump(self, value: Any) -> str:
        """JSON for a value that may hold files. Their content is stored apart, once."""
        if not (files := files_in(value)):
            return to_json(value)
        for file in files:
            if file._digest not in self._digests:
                self._digests.add(file._digest)
                self.put("file", file._digest, file.data)
        return to_json(marked(value))

    def load(self, text: str, type: Any = Any) -> Any:
        """Read what `dump` wrote."""
        if MARK not in text or not self.select("1", "files", "LIMIT 1"):
            return from_json(text, type)
        content = cache(lambda digest: self._one("content", "files", "AND digest = ?", digest))
        return convert(unmarked(from_json(text), content), type)

    def get(self, key: str, type: Any = Any) -> Any:
        """What was `set` under `key`, or `None`."""
        return from_json(self._meta[key], type) if key in self._meta else None

    def set(self, key: str, value: Any) -> None:
        """Store a value under `key`. `None` removes it."""
        if value is not None:
            if self._meta.get(key) != (text := to_json(value)):
                self._meta[key] = text
                self.put("set meta", key, text)
        elif self._meta.pop(key, None) is not None:
            self.put("drop meta", key)

    # Runs

    def input(self, run: int, number: int = 0) -> list[Any]:
        """A list of that input, or an empty one."""
        rows = self.select("value", "inputs", "AND run = ? AND number = ?", run, number)
        return [self.load(text) for (text,) in rows]

    def require_same_input(self, number: int, recorded: Any, given: Any) -> None:
        if not is_same(recorded, given):
            raise JournalError(
                f"input {number + 1} has changed since the journal {self.name} recorded it: "
                "give the same inputs in the same order, or name a new journal"
            )

    def warn_of_fewer_inputs(self, count: int) -> None:
        message = "the journal has more inputs than the %d given, and the run includes them"
        logging.getLogger("plumb").warning(message, count)

    def commits(self, run: int) -> Iterator[tuple[int, str]]:
        """The chunks of a run's order, each after the position at which it starts."""
        return self._scan("start, paths", "commits", None, "AND run = ?", run)

    def printed_inputs(self, run: int) -> tuple[int, list[Any]]:
        """A run's line, and its inputs with each file as it prints."""
        rows = self.select("value", "inputs", "AND run = ? ORDER BY number", run)
        return self._one("line", "runs", "AND run = ?", run) or 0, [_printed(v) for (v,) in rows]

    def lines(self, first: int = 0) -> Iterator[tuple[int, int]]:
        """The number and line of each earlier run from `first` on. A bad input has left a gap."""
        only = f"AND run < {self.runs:d} AND EXISTS {_INPUT}"
        if first < self.runs:  # most callers want only the first
            yield from self._scan("run, line", "runs", first - 1, only, page=1)

    def stop(self) -> str | None:
        """If the store has a single run and a budget ended it, why."""
        message: str | None = self._one("stop", "runs", "AND run = 0 AND line = 0")
        return message

    def put_outcome(
        self, run: int, count: int | None, outputs: list[Any] | None = None, notices: Any = None
    ) -> None:
        """Store how many outputs a run gave, and if it finished, those and its notices.

        It is a cache: a run with no `count` is replayed.
        """
        if outputs is not None and len(text := to_json(outputs)) <= _MAX_OUTPUTS:
            self.put("outcome", run, count, text, notices and to_json(notices))
        else:
            self.put("outcome", run, count, None, None)

    def output_counts(self) -> Iterator[tuple[int, int | None]]:
        return self._scan("run, count", "runs", None)

    def finished(self, runs: range) -> dict[int, tuple[str, list[Any], Any]]:
        """The input as JSON, the outputs and the notices of those that have them stored."""
        rest = "AND run >= ? AND run < ? AND outputs IS NOT NULL"
        end = min(runs.stop, self.runs)
        rows = self.select(f"run, {_INPUT}, outputs, notices", "runs", rest, runs.start, end)
        return {
            run: (value, from_json(outputs, list), notices and from_json(notices))
            for run, value, outputs, notices in rows
        }

    # Calls

    def calls(self) -> Iterator[Attempt]:
        """Yield the calls, in the order in which they started."""
        return (Attempt(*row) for row in self._scan(_ATTEMPT, "calls", None))

    def call(self, id: int) -> Attempt | None:
        rows = self.select(_ATTEMPT, "calls", "AND id = ?", id)
        return Attempt(*rows[0]) if rows else None

    def put_answer(self, id: int, value: Any) -> str:
        self.put("finish", 0, "done", text := self.dump(value), id)
        return text

    def runs_with_questions(self, first: int) -> list[int]:
        """The runs from `first` on that have a question with no answer."""
        rest = "AND run >= ? AND kind = 'question' AND status != 'done' ORDER BY run"
        return [run for (run,) in self.select("DISTINCT run", "calls", rest, first)]

    def models_heard(self) -> list[str]:
        rest = "AND model IS NOT NULL AND status = 'done'"
        return [name for (name,) in self.select("DISTINCT model", "calls", rest)]

    def charges(
        self, *, after: int | None = None, only_sent: bool = False
    ) -> Iterator[tuple[int, Charge]]:
        """Yield each charge, after the id of its call. A reservation that is unsettled is assumed.

        `only_sent` leaves out those for which the journal cannot say that there was a request.
        """
        columns = f"id, call, model, assumed, endpoint, {', '.join(TOKENS.split())}"
        for _, call, model, assumed, *rest in self._scan(columns, "charges", after):
            if model != FREE and not (only_sent and assumed == 2):
                yield call, _charge(model, assumed, *rest)

    def last_final_charge(self) -> int | None:
        """The last charge's id, unless the last run has asked a model, and so may change them."""
        run, rest = self.runs - 1, "AND run = ? AND model IS NOT NULL LIMIT 1"
        if run != self.blank and self.select("1", "calls", rest, run):
            return None
        last: int | None = self._one("max(id)", "charges")
        return last

    # Turns

    def turn(self, run: int) -> Turn:
        if (turn := self._turns.get(run) or self._read_turn(run).get(run)) is None:
            raise self.damaged(f"turn {run + 1} is missing")
        return turn

    def _read_turn(self, run: int) -> dict[int, Turn]:
        columns, rest = ", ".join(TURN.split()), "AND run = ? AND status IS NOT NULL"
        return {row[0]: Turn(*row) for row in self.select(columns, "runs", rest, run)}

    def last_turn(self) -> Turn | None:
        return self.turn(self.runs - 1) if self.runs else None

    async def begin_turn(
        self, header: Any, value: Any, state: str | None = None, *, is_retry: bool = False
    ) -> Turn:
        """Add a turn, which goes on from the last one that is done.

        A retry inherits the last turn's effects, out of order, so that it repeats none of them.
        """
        last, run = self.last_turn(), self.runs
        effects = await self.apart(self.effects, run - 1) if is_retry else []
        if last is not None and self.get("program", type(header)) == header:
            program = last.program
        else:
            self.put("program", program := run, to_json(header))
            self.set("program", header)
        base = None if last is None else last.run if last.status == "done" else last.base
        counters = "{}" if last is None else last.counters_after
        self.set("ending", None)
        self.put("run", run, run + 1)
        self.put("input", run, 0, self.dump(value))
        turn = self.put_turn(Turn(run, program, base, counters, "open", counters, state))
        for *call, status, result in effects:
            id = self.new_id("calls")
            self.put("begin", id, run, call[0], None, 0, *call[1:])
            self.put("finish", 0, status, result, id)
        if is_retry or state:  # the turn will read what has been put for it
            await self.sync()
        self.runs, self.blank = run + 1, None if is_retry else run
        return turn

    def done_turns(self, first: int) -> Iterator[tuple[int, Any, list[Any] | None]]:
        """The number, input and stored outputs of each finished turn from `first` on."""
        rest = "AND run >= ? AND status = 'done' ORDER BY run"
        for run, value, outputs in self.select(f"run, {_INPUT}, outputs", "runs", rest, first):
            yield run, self.load(value), outputs and from_json(outputs, list)

    def effects(self, run: int) -> list[Any]:
        """The calls of a run that are not to be made twice."""
        rest = "AND run = ? AND kind IN ('function', 'tool') AND spoilt = 0 AND replaced = 0"
        columns = "id, path, kind, name, model, request, started, key, status, result"
        return [row[1:] for row in sorted(self.select(columns, "calls", rest, run))]

    def can_mend(self, run: int) -> bool:
        """Whether a failed run has a call that a resume would make again."""
        return self._one("cut", "runs", "AND run = ?", run) is not None

    def put_turn(self, turn: Turn, **changes: Any) -> Turn:
        turn = self._turns[turn.run] = attrs.evolve(turn, **changes)
        self.put("turn", *attrs.astuple(turn))
        return turn

    def program(self, turn: Turn, type: Any) -> Any:
        """The header that a turn began with. That of the last is also under the key "program"."""
        return from_json(self._one("header", "programs", "AND id = ?", turn.program), type)

    def exchanges(self, path: str, first: int, end: int) -> list[Any]:
        rest = "AND path = ? AND number >= ? AND number < ? ORDER BY number"
        if len(rows := self.select("messages", "exchanges", rest, path, first, end)) != end - first:
            raise self.damaged(f"the history of {path} is incomplete")
        return [self.load(text, list) for (text,) in rows]

    def put_exchange(self, path: str, number: int, messages: Any) -> None:
        self.put("exchange", path, number, self.dump(messages))


@lru_cache(1024)
def _charge(model: str, assumed: int, endpoint: str | None, *tokens: int) -> Charge:
    return Charge(model, Usage(*tokens), bool(assumed), endpoint)
