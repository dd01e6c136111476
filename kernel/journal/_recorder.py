"""The door that records one run's calls in a journal, and answers from it on a resume."""

from __future__ import annotations

import logging
import re
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import nullcontext
from typing import Any

import attrs
import trio
from trio.lowlevel import checkpoint_if_cancelled

from .._grace import Grace
from .._providers import model_name
from .._types import Json, preview
from ..door import (
    Charge,
    Door,
    FunctionCall,
    InFront,
    ListTools,
    ModelCall,
    Question,
    Reply,
    Request,
    ServerCall,
    Site,
    Tool,
    ToolResult,
    Usage,
)
from ..errors import BudgetSpent, OperatorNeeded, RunError, Suspended
from ..stm import Tx, atomically
from ._failures import Failures
from ._order import Order, Unfinished
from ._store import FREE, JournalError, Store, from_json, is_same, to_json

_MAX_PENDING = 1000  # unwritten changes, beyond which an input waits for the disk
_ROW = "id, path, status, result, spoilt, key, kind, request"
_INPUTS = """(SELECT coalesce(max(number) + 1, 0) FROM inputs i
    WHERE i.chat = runs.chat AND i.run = runs.run)"""
_EFFECTS = "function", "tool"  # the kinds of call that may change the world


@attrs.frozen
class _Row:
    id: int
    path: str
    status: str
    result: str
    must_redo: int  # the column `spoilt`: a resume must make this call again
    key: str | None  # of the `Call` that its function was given
    kind: str
    request: str

    @property
    def was_interrupted(self) -> bool:
        return self.status in ("started", "cancelled") and not self.must_redo

    def forbids(self, request: Request) -> bool:
        """Whether it may have had an effect, which `request` would have again."""
        if not (self.was_interrupted and isinstance(request, FunctionCall | ServerCall)):
            return False
        has_same_key = self.key and isinstance(request, FunctionCall) and request.call
        return not (request.repeatable or has_same_key)


@attrs.frozen(eq=False, repr=False)
class _Ledger:
    """What each request of one call cost: stored before it is sent, and settled afterwards."""

    _store: Store
    _call: int

    def add(self, charge: Charge) -> int:
        self.settle(id := self._store.new_id("charges"), charge)
        return id

    def waive(self) -> None:
        self.add(Charge(FREE, Usage(), False))

    async def sync(self) -> None:
        await self._store.sync()

    def settle(self, id: int, charge: Charge | None) -> None:
        if charge is None:
            self._store.put("drop charge", id)
        else:
            row = charge.model, *attrs.astuple(charge.usage), int(charge.is_assumed)
            self._store.put("bill", id, self._call, *row, charge.endpoint)


class Recorder(InFront):
    """Gives a recorded result in place of a call, and records the result of any other.

    With `writes` off it is a replay, and no call gets past it.
    """

    def __init__(self, inner: Door, store: Store, run: int, line: int, *, writes: bool) -> None:
        super().__init__(inner)
        self._store = store
        self._run = run
        self._writes = writes
        is_new, store.blank = run >= store.runs or (writes and run == store.blank), None
        known = [] if is_new else store.select(f"cut, stop, {_INPUTS}", "runs", "AND run = ?", run)
        if not known and writes:
            store.put("run", run, line)
        self.inputs: int = known[0][2] if known else 0
        self._read: tuple[int, list[Any]] = -1, []  # the last recorded input that was asked for
        cut = known[0][0] if known and writes else None
        self.order = Order(store, run, known=bool(known), cut=cut, writes=writes)
        self.take_turn = self.order.take_turn
        self.is_job = False  # its outputs go to a batch, which makes many durable at once
        self._unplaced = self._find_unplaced(cut) if known and writes else {}
        self._failures = Failures(store, run)
        self._grace = Grace.current()
        self._effects = 0  # calls that may have one, and are under way or about to begin
        self._no_effects = trio.lowlevel.ParkingLot()
        self.is_caught: Callable[[str], bool] = lambda path: False  # of a failure at that path
        self.stop: str | None = known[0][1] if known else None  # if a budget ended the run, why
        self.user_acted = trio.Event()  # set when the run's user sends, closes or receives
        self.questions: list[tuple[int, Site, Question]] = []  # the open ones, after a replay

    @property
    def is_whole(self) -> bool:
        """Whether a replay has used all the recorded commits, and has needed no more."""
        return self.order.caught_up.value and not self.order.overran

    def _find_unplaced(self, cut: int | None) -> dict[tuple[str, str], list[_Row]]:
        """Find the calls that a cut took out of the order, by place and request.

        They are the finished ones, and the latest attempt at each call that may have an effect.
        """
        unplaced: dict[tuple[str, str], list[_Row]] = defaultdict(list)
        rest = (
            "AND run = ? AND (number IS NULL OR position > ?) AND "
            f"(status = 'done' AND spoilt = 0 OR kind IN {_EFFECTS} AND replaced = 0)"
        )
        # With `ORDER BY id`, the database would go through the calls of every run.
        for columns in sorted(self._store.select(_ROW, "calls", rest, self._run, cut)):
            row = _Row(*columns)
            unplaced[_place(row.path, row.kind), row.request].append(row)
        return unplaced

    def _input(self, number: int) -> list[Any]:
        if number >= self.inputs:
            return []
        if number != self._read[0]:
            self._read = number, self._store.input(self._run, number)
        return self._read[1]

    async def offer(self, number: int, value: Any) -> None:
        self.user_acted.set()
        if not (recorded := self._input(number)):
            if self._store.backlog > _MAX_PENDING:
                await self._store.sync()
            self._go_on()
            self._store.put("input", self._run, number, self._store.dump(value))
        elif value is not recorded[0]:
            require_same_input(self._store, self._run + number, recorded[0], value)

    def inputs_from(self, number: int) -> Iterator[Any]:
        self.user_acted.set()
        if self._writes and self._input(number):
            warn_of_fewer_inputs(number)
        while recorded := self._input(number):
            yield recorded[0]
            number += 1

    async def before_output(self) -> None:
        if not self.is_job:
            await self._store.sync_shielded()

    def emitted(self, values: list[Any]) -> None:
        self.user_acted.set()
        self.inner.emitted(values)

    def gave_up(self, sites: Iterable[Site | None]) -> None:
        self._failures.gave_up(sites)

    def step_ended(self, path: str) -> None:
        self._failures.close(path)

    def step_abandoned(self, path: str) -> None:
        sites = self._failures.close(path)
        if self._writes:
            self._failures.spoil(sites)

    def failed(self, error: RunError) -> None:
        if self._writes:
            self._failures.spoil(error._calls)

    def ended(self, error: RunError | None) -> None:
        """Record whether a budget ended the run.

        The order cannot show it: a replay cancels a race's loser before it meets the budget.
        """
        self._set_stop(str(error) if isinstance(error, BudgetSpent) else None)

    def _set_stop(self, message: str | None) -> None:
        if self._writes and message != self.stop:
            self.stop = message
            self._store.put("stop", self._run, message)

    def _go_on(self) -> None:
        """Forget how the last process ended, as this one has gone further."""
        if self._writes:
            self._set_stop(None)
            self._store.set("ending", None)

    async def call(self, site: Site, request: Request) -> Any:
        self._failures.close(site.path)  # a caller that goes on has dealt with its tools' failures
        row, position = self._find(site), self.order.position
        if row and self._has_result(row):
            return self._recorded_result(site, request, row)
        is_effect = isinstance(request, FunctionCall | ServerCall)
        try:
            self._effects += is_effect
            return await self._call_anew(site, request, position, row)
        except RunError as error:
            if not error.may_have_run or self.is_caught(site.path):
                raise
            interrupted = error
        finally:
            self._effects -= is_effect
            if not self._effects:
                self._no_effects.unpark_all()
        # To end the run would interrupt other calls, and each resume would undo the one before it.
        if self._effects:
            await self._no_effects.park()
        raise interrupted

    async def _call_anew(
        self, site: Site, request: Request, position: int, row: _Row | None
    ) -> Any:
        # Wait for the recorded order to end: it may cancel this call, as the loser of a race.
        if not self.order.caught_up.value:
            try:
                await atomically(self._wait_until_caught_up)
            except trio.Cancelled:
                # Another failure has ended the run first. The next resume is for both.
                is_late = self._writes and self.order.caught_up.value
                if is_late and row and row.forbids(request) and not self.is_caught(site.path):
                    self._interrupted(site, request, row)
                raise
        if not self._writes:
            raise self._end_of_replay(site, request, row)
        kind, details = _describe(request)
        asked = self._store.dump(details)
        row = row or self._take_unplaced(site, kind, asked)
        if row and self._has_result(row):
            return self._recorded_result(site, request, row)
        if row and row.forbids(request):
            raise self._interrupted(site, request, row)
        if self._grace.is_stopping:
            await trio.sleep_forever()
        if row and row.was_interrupted and kind != "question":
            message = "%s: repeating call %d, which was under way when the run stopped"
            logging.getLogger("plumb").warning(message, site.path, site.index + 1)
        return await self._call_and_record(site, request, asked, position, row)

    def _has_result(self, row: _Row) -> bool:
        return row.status in ("done", "failed") and not (row.must_redo and self._writes)

    def _wait_until_caught_up(self, tx: Tx) -> None:
        tx.check(self.order.caught_up.get(tx))

    def _find(self, site: Site) -> _Row | None:
        # A call that starts after the recorded order has no row, whatever its number.
        if self.order.is_recording:
            return None
        rest = "AND run = ? AND path = ? AND number = ?"
        rows = self._store.select(_ROW, "calls", rest, self._run, site.path, site.index)
        return _Row(*rows[0]) if rows else None

    def _take_unplaced(self, site: Site, kind: str, asked: str) -> _Row | None:
        if not (self._unplaced and (rows := self._unplaced.get((_place(site.path, kind), asked)))):
            return None
        rows.remove(row := next((row for row in rows if row.path == site.path), rows[0]))
        self._store.put("move", site.path, site.index, self.order.position, row.id)
        return row

    def _interrupted(self, site: Site, request: Request, row: _Row) -> RunError:
        """Record a call that may have had its effect as a failure, and name it."""
        what = request.call.name if isinstance(request, ServerCall) else "the call"
        input = preview(_describe(request)[1]["input"])
        fate = "was interrupted, and may have run"
        told = None if isinstance(request, ServerCall) else f"{what} {fate}"
        error = RunError(f"{what} on {input} {fate}", may_have_run=True, _discreet=told)
        self._go_on()
        self._store.put("interrupted", to_json({**_stored(error), "may_have_run": True}), row.id)
        site.record.receipt = row.id, self.order.position
        self._call_failed(site, request, error, self.order.position, is_new=True)
        then = "" if self.is_caught(site.path) else "; the next resume repeats it"
        logging.getLogger("plumb").warning("%s: %s%s", site.path, error, then)
        return error

    def _call_failed(
        self, site: Site, request: Request, error: RunError, start: int, *, is_new: bool
    ) -> None:
        """A call with an effect is made again only for its own failure, if nothing catches that."""
        if not isinstance(request, FunctionCall | ServerCall):
            self._failures.call_failed(site, start, error.reason, is_new=is_new)
            return
        fails_its_agent = isinstance(request, ServerCall) and not error.may_have_run
        if not self.is_caught(site.path.rpartition("/")[0] if fails_its_agent else site.path):
            self._failures.gave_up([site])

    def _recorded_result(self, site: Site, request: Request, row: _Row) -> Any:
        site.record.receipt = row.id, self.order.position
        if row.status == "failed":
            error = RunError(**from_json(row.result))
            self._call_failed(site, request, error, self.order.position, is_new=False)
            raise error
        result = _read_result(self._store, _describe(request)[0], row.result)
        if self._writes and isinstance(request, ModelCall):
            self.inner._answered(site, request, result)
        return result

    def _end_of_replay(self, site: Site, request: Request, row: _Row | None) -> Suspended:
        if row is not None and isinstance(request, Question):
            self.questions.append((row.id, site, request))
            return OperatorNeeded("waits for the operator")
        if row is not None and row.status == "suspended":
            recorded = from_json(row.result)
            return (BudgetSpent if recorded["reason"] == "limit" else Suspended)(**recorded)
        return Unfinished()

    async def _call_and_record(
        self, site: Site, request: Request, asked: str, position: int, row: _Row | None
    ) -> Any:
        store, started, kind = self._store, time.time(), _describe(request)[0]
        # A question keeps its id until it is answered. Another attempt keeps its own row, and cost.
        if row and not row.must_redo and (row.status == "suspended" or kind == "question"):
            id = row.id
        else:
            id = store.new_id("calls")
            if row is not None:
                store.put("replace", row.id)
        model = model_name(request.model) if isinstance(request, ModelCall) else None
        if model is not None:
            site.record.ledger = _Ledger(store, id)
        place = self._run, site.path, site.index, position
        self._go_on()
        store.put("begin", id, *place, kind, site.name, model, asked, started, _key(request, row))

        def finish(status: str, result: Any) -> None:
            store.put("finish", time.time() - started, status, store.dump(result), id)
            site.record.receipt = id, self.order.position

        has_begun = False
        try:
            await store.sync()
            await (trio.sleep_forever() if self._grace.is_stopping else checkpoint_if_cancelled())
            has_begun = True
            with self._grace.delaying() if kind in _EFFECTS else nullcontext():
                result = await self.inner.call(site, request)
        except RunError as error:
            status = "suspended" if isinstance(error, Suspended) else "failed"
            finish(status, _stored(error))
            if status == "failed":
                self._call_failed(site, request, error, position, is_new=True)
            if site.record.cut_reply is not None:
                finish("done", site.record.cut_reply)
                store.put("spoil", id)
            if isinstance(error, OperatorNeeded):
                raise OperatorNeeded(f"question {id} waits for the operator") from None
            raise
        except trio.Cancelled:
            finish("cancelled", None)
            if not has_begun and kind in _EFFECTS:
                store.put("spoil", id)
            raise
        finish("done", result)
        return result


def _key(request: Request, earlier: _Row | None) -> str | None:
    """The key that a function is given. A repeat inherits that of the earlier attempt."""
    if not isinstance(request, FunctionCall) or (call := request.call) is None:
        return None
    call.key = (earlier and earlier.key) or call.key
    return call.key


def _stored(error: RunError) -> dict[str, Any]:
    """The arguments that make it again, so that a resume tells a model what the first run did."""
    discreet = {} if error._discreet is None else {"_discreet": error._discreet}
    return {"message": str(error), "reason": error.reason, **discreet}


def _describe(request: Request) -> tuple[str, Json]:
    """Return a request's kind and details. A history is never stored: a replay rebuilds it."""
    match request:
        case ModelCall(input=input, turn=turn, history=history):
            since = {"step": len(turn) // 2, "told": turn[-1]} if len(turn) > 1 else {}
            if request.message is not None:
                since["message"] = request.message
            return "model", {"input": input, "history": len(history), **since}
        case FunctionCall(argument=argument):
            return "function", {"input": argument}
        case Question(prompt=prompt, about=about):
            return "question", {"prompt": prompt, **({"input": about[0]} if about else {})}
        case ListTools():
            return "tools", {}
        case ServerCall(call=call):
            return "tool", {"tool": call.name, "input": call.input}


def _read_result(store: Store, kind: str, text: str) -> Any:
    if kind == "tools":
        return tuple(Tool(**tool) for tool in from_json(text))
    return store.load(text, {"model": Reply, "tool": ToolResult}.get(kind, Any))


def _place(path: str, kind: str) -> str:
    """Past a cut, values may come in another order. An effect is the same under another number."""
    return re.sub(r"\[\d+\]", "", path) if kind in _EFFECTS else path


def warn_of_fewer_inputs(count: int) -> None:
    message = "the journal has more inputs than the %d given, and the run includes them"
    logging.getLogger("plumb").warning(message, count)


def require_same_input(store: Store, number: int, recorded: Any, given: Any) -> None:
    if not is_same(recorded, given):
        raise JournalError(
            f"input {number + 1} has changed since the journal {store.name} recorded it: "
            "give the same inputs in the same order, or name a new journal"
        )
