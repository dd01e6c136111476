"""The door that records one run's calls in a journal, and answers from it on a resume."""

from __future__ import annotations

import logging
import re
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, nullcontext
from operator import attrgetter
from typing import Any

import attrs
import trio
from trio.lowlevel import checkpoint_if_cancelled

from .. import door
from .._grace import Grace
from .._providers import model_name
from .._types import Json, preview
from ..door import Charge, FunctionCall, ModelCall, Question, Request, ServerCall, Site
from ..errors import BudgetSpent, OperatorNeeded, RunError, Suspended
from ..net import Carry, Context, Plan, Run, controls_of, open_run
from ..stm import atomically, in_simulation
from ._failures import Failures, is_caught
from ._order import Order, Reader, Unfinished
from ._schema import TOKENS
from ._store import FREE, Store, from_json, to_json

_MAX_PENDING = 1000  # unwritten changes, beyond which an input waits for the disk
_ROW = "id, path, number, status, spoilt, key, kind, request, result"
_INPUTS = """(SELECT coalesce(max(number) + 1, 0) FROM inputs i
    WHERE i.chat = runs.chat AND i.run = runs.run)"""
_EFFECTS = "function", "tool"  # the kinds of call that may change the world
# The calls that a cut took out of the order: the finished ones, and the last attempt at an effect.
_UNPLACED = f"""AND (number IS NULL OR position > ?)
    AND (status = 'done' AND spoilt = 0 OR kind IN {_EFFECTS} AND replaced = 0)"""
_tokens = attrgetter(*TOKENS.split())


@attrs.define
class _Row:
    id: int
    path: str
    number: int | None
    status: str
    must_redo: int  # the column `spoilt`: a resume must make this call again
    key: str | None  # of the `Call` that its function was given
    kind: str
    request: str
    result: Any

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
        self.add(Charge(FREE, door.Usage(), False))

    async def sync(self) -> None:
        await self._store.sync()

    def settle(self, id: int, charge: Charge | None) -> None:
        if charge is None:
            self._store.put("drop charge", id)
        else:
            row = charge.model, *_tokens(charge.usage), int(charge.is_assumed)
            self._store.put("bill", id, self._call, *row, charge.endpoint)


class Recorder(door.InFront):
    """Gives a recorded result in place of a call, and records the result of any other.

    With `writes` off it is a replay, and no call gets past it.
    """

    def __init__(
        self, inner: door.Door, store: Store, run: int, line: int, *, writes: bool
    ) -> None:
        super().__init__(inner)
        self._store = store
        self._run = run
        self._line = line
        self._writes = writes
        self.inputs = 0
        self.stop: str | None = None  # if a budget ended the run, why
        self._last_read: tuple[int, list[Any]] = -1, []  # an input, after its number
        self._placed: dict[tuple[str, int | None], _Row] | None = None  # if all are in memory
        self._unplaced: dict[tuple[str, str], list[_Row]] = defaultdict(list)
        self.order = Order(store, run, writes)
        self.take_turn = self.order.take_turn
        self._failures = failures = Failures(store, run, writes)
        self.gave_up, self.failed = failures.gave_up, failures.failed
        self.step_ended, self.step_abandoned = failures.step_ended, failures.step_abandoned
        self.is_job = False  # its outputs go to a batch, which makes many durable at once
        self._grace = Grace.current()
        self._effects = 0  # calls that may have one, and are under way or about to begin
        self._no_effects = trio.lowlevel.ParkingLot()
        self._is_caught: Callable[[str], bool] = lambda path: False  # of a failure at that path
        self.questions: list[tuple[int, Site, Question]] = []  # the open ones, after a replay

    @property
    def is_whole(self) -> bool:
        """Whether a replay has used all the recorded commits, and has needed no more."""
        return self.order.caught_up.value and not self.order.overran

    @asynccontextmanager
    async def open_run(
        self, plan: Plan, context: Context, *, overlap: bool, carry: Carry | None = None
    ) -> AsyncIterator[Run]:
        """A run that cannot follow the recorded order raises, and does not hang."""
        store, order = self._store, self.order
        is_new = self._run >= store.runs or (self._writes and self._run == store.blank)
        store.blank = None
        if (is_new or not await store.apart(self._read_past)) and self._writes:
            store.put("run", self._run, self._line)
        context.door = context.recorder = self
        prefix = context.prefix
        self._is_caught = lambda path: is_caught(plan, path.removeprefix(prefix))
        if (audience := context.events.audience) is not None:
            context.events = context.events.plus(audience=Reader(audience, order))
        async with open_run(plan, context, overlap=overlap, carry=carry) as run:
            order.unwatched = None if in_simulation() else run  # that detects a deadlock itself
            try:
                yield run
            finally:
                # The order cannot show a stop: a replay cancels a race's loser before the budget.
                if (controls := controls_of(run)).has_ended:
                    error = controls.failure
                    self._set_stop(str(error) if isinstance(error, BudgetSpent) else None)
            if order.unwatched is None and controls.nursery.child_tasks:
                controls.nursery.cancel_scope.cancel()
            order.unwatched = None

    def _read_past(self) -> bool:
        """Returns whether the store knows the run."""
        store = self._store
        if not (known := store.select(f"cut, stop, {_INPUTS}", "runs", "AND run = ?", self._run)):
            return False
        cut, self.stop, self.inputs = known[0]
        commits = store.commits(self._run)
        if store.is_session:  # a turn is short, and a replay must not wait for a server
            self._placed = {(row.path, row.number): row for row in self._rows("")}
            self._input(0)
            commits = iter([*commits])
        self.order.follow(commits, cut if self._writes else None)
        for row in self._rows(_UNPLACED, cut) if self._writes else ():
            self._unplaced[_place(row.path, row.kind), row.request].append(row)
        return True

    def _rows(self, rest: str, *parameters: object) -> Iterator[_Row]:
        # With `ORDER BY id`, the database would go through the calls of every run.
        rows = self._store.select(_ROW, "calls", f"AND run = ? {rest}", self._run, *parameters)
        for row in (_Row(*columns) for columns in sorted(rows)):
            row.result = row.result and _read_result(self._store, row)
            yield row

    def _input(self, number: int) -> list[Any]:
        if number < self.inputs and number != self._last_read[0]:
            self._last_read = number, self._store.input(self._run, number)
        return self._last_read[1] if number < self.inputs else []

    async def offer(self, number: int, value: Any) -> None:
        self.order.user_acted.set()
        if not (recorded := self._input(number)):
            if self._store.backlog > _MAX_PENDING:
                await self._store.sync()
            self._go_on()
            self._store.put("input", self._run, number, self._store.dump(value))
        elif value is not recorded[0]:
            self._store.require_same_input(self._run + number, recorded[0], value)

    def inputs_from(self, number: int) -> Iterator[Any]:
        self.order.user_acted.set()
        if self._writes and self._input(number):
            self._store.warn_of_fewer_inputs(number)
        while recorded := self._input(number):
            yield recorded[0]
            number += 1

    async def before_output(self) -> None:
        if not self.is_job:
            await self._store.sync_shielded()

    def emitted(self, values: list[Any]) -> None:
        self.order.user_acted.set()
        self.inner.emitted(values)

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
        self.step_ended(site.path)  # a caller that goes on has dealt with its tools' failures
        row, position = self._find(site), self.order.position
        if row and self._has_result(row):
            return self._recorded_result(site, request, row)
        is_effect = isinstance(request, FunctionCall | ServerCall)
        try:
            self._effects += is_effect
            return await self._call_anew(site, request, position, row)
        except RunError as error:
            if not error.may_have_run or self._is_caught(site.path):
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
                await atomically(self.order.wait_for_end)
            except trio.Cancelled:
                # Another failure has ended the run first. The next resume is for both.
                is_late = self._writes and self.order.caught_up.value
                if is_late and row and row.forbids(request) and not self._is_caught(site.path):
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
        return await self._call_and_record(site, request, kind, asked, position, row)

    def _has_result(self, row: _Row) -> bool:
        return row.status in ("done", "failed") and not (row.must_redo and self._writes)

    def _find(self, site: Site) -> _Row | None:
        # A call that starts after the recorded order has no row, whatever its number.
        if self.order.is_recording:
            return None
        if self._placed is not None:
            return self._placed.get((site.path, site.index))
        return next(self._rows("AND path = ? AND number = ?", site.path, site.index), None)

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
        then = "" if self._is_caught(site.path) else "; the next resume repeats it"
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
        if not self._is_caught(site.path.rpartition("/")[0] if fails_its_agent else site.path):
            self.gave_up([site])

    def _recorded_result(self, site: Site, request: Request, row: _Row) -> Any:
        site.record.receipt = row.id, self.order.position
        if row.status == "failed":
            error = _failure(row.result)
            self._call_failed(site, request, error, self.order.position, is_new=False)
            raise error
        if self._writes and isinstance(request, ModelCall):
            self.inner._answered(site, request, row.result)
        return row.result

    def _end_of_replay(self, site: Site, request: Request, row: _Row | None) -> Suspended:
        if row is not None and isinstance(request, Question):
            self.questions.append((row.id, site, request))
            return OperatorNeeded("waits for the operator")
        if row is not None and row.status == "suspended":
            reason = row.result["reason"]
            return (BudgetSpent if reason == "limit" else Suspended)(row.result["message"], reason)
        return Unfinished()

    async def _call_and_record(
        self, site: Site, request: Request, kind: str, asked: str, position: int, row: _Row | None
    ) -> Any:
        store, started = self._store, time.time()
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
    """With `told`, a resume tells a model or a `try` no more than the first run did."""
    told = {} if error._discreet is None else {"told": error._discreet}
    return {"message": str(error), "reason": error.reason, **told}


def _failure(stored: dict[str, Any]) -> RunError:
    error = RunError(stored["message"], stored["reason"], _discreet=stored.get("told"))
    error.may_have_run = stored.get("may_have_run", False)
    return error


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
        case door.ListTools():
            return "tools", {}
        case ServerCall(call=call):
            return "tool", {"tool": call.name, "input": call.input}


def _read_result(store: Store, row: _Row) -> Any:
    if row.status != "done":
        return from_json(row.result)
    if row.kind == "tools":
        return tuple(door.Tool(**tool) for tool in from_json(row.result))
    return store.load(row.result, {"model": door.Reply, "tool": door.ToolResult}.get(row.kind, Any))


def _place(path: str, kind: str) -> str:
    """Past a cut, values may come in another order. An effect is the same under another number."""
    return re.sub(r"\[\d+\]", "", path) if kind in _EFFECTS else path
