"""The door that records one run's calls in a journal, and answers from it on a resume."""

from __future__ import annotations

import logging
import time
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from typing import Any

import attrs
import msgspec
import trio

from .._providers import model_name
from .._types import marked
from ..door import Door, InFront, ModelCall, Question, Request, Site
from ..errors import BudgetSpent, OperatorNeeded, RunError, Suspended
from ..stm import Tx, atomically
from ._codec import describe, read_result
from ._failures import Failures
from ._file import JournalError
from ._ledger import CallLedger
from ._order import Order, Unfinished
from ._schema import ENDING
from ._store import Store, from_json

_MAX_PENDING = 1000  # unwritten changes, beyond which an input waits for the disk


@attrs.frozen
class _Row:
    id: int
    status: str
    result: str
    must_redo: int  # the column `spoilt`: a resume must make this call again


class Recorder(InFront):
    """Gives a recorded result in place of a call, and records the result of any other.

    With `writes` off it is a replay, and no call gets past it.
    """

    def __init__(self, inner: Door, store: Store, run: int, line: int, *, writes: bool) -> None:
        super().__init__(inner)
        self._store = store
        self._run = run
        self._writes = writes
        sql = "SELECT cut, message FROM runs LEFT JOIN stops USING (run) WHERE run = ?"
        known = store.query(sql, run) if run < store.runs else []
        if not known and writes:
            store.put("run", run, line)
        self._known = bool(known)
        cut = known[0][0] if known and writes else None
        self.order = Order(store, run, known=self._known, cut=cut, writes=writes)
        self.take_turn = self.order.take_turn
        self.sync = store.sync
        self._unplaced = self._find_unplaced(cut) if known and writes else {}
        self._failures = Failures(store, run)
        self.stop: str | None = known[0][1] if known else None  # if a budget ended the run, why
        self.user_acted = trio.Event()  # set when the run's user sends, closes or receives
        self.questions: list[tuple[int, Site, Question]] = []  # the open ones, after a replay

    @property
    def is_whole(self) -> bool:
        """Whether a replay has used all the recorded commits, and has needed no more."""
        return self.order.caught_up.value and not self.order.overran

    def _find_unplaced(self, cut: int | None) -> dict[tuple[str, str], deque[int]]:
        """Find the finished calls that a cut took out of the order, by path and request."""
        unplaced: dict[tuple[str, str], deque[int]] = defaultdict(deque)
        for id, path, request in self._store.query(
            "SELECT id, path, request FROM calls WHERE run = ? AND status = 'done' AND NOT spoilt "
            "AND (number IS NULL OR position > ?) ORDER BY id",
            self._run,
            cut,
        ):
            unplaced[path, request].append(id)
        return unplaced

    def _input(self, number: int) -> list[Any]:
        sql = "SELECT value FROM inputs WHERE run = ? AND number = ?"
        rows = self._store.query(sql, self._run, number) if self._known else []
        return [self._store.load(text) for (text,) in rows]

    async def offer(self, number: int, value: Any) -> None:
        self.user_acted.set()
        if not (recorded := self._input(number)):
            if self._store.backlog > _MAX_PENDING:
                await self.sync()
            self._go_on()
            self._store.put("input", self._run, number, self._store.dump(value))
        else:
            require_same_input(self._store, self._run + number, recorded[0], value)

    def inputs_from(self, number: int) -> Iterator[Any]:
        self.user_acted.set()
        if self._writes and self._input(number):
            warn_of_fewer_inputs(number)
        while recorded := self._input(number):
            yield recorded[0]
            number += 1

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
            if message is None:
                self._store.put("drop stop", self._run)
            else:
                self._store.put("stop", self._run, message)

    def _go_on(self) -> None:
        """Forget how the last process ended, as this one has gone further."""
        if self._writes:
            self._set_stop(None)
            self._store.set_meta(ENDING, None)

    async def call(self, site: Site, request: Request) -> Any:
        self._failures.close(site.path)  # a caller that goes on has dealt with its tools' failures
        kind, details = describe(request)
        row, position = self._find(site), self.order.position
        if row and row.status in ("done", "failed") and not (row.must_redo and self._writes):
            return self._recorded_result(site, request, row)
        # Wait for the recorded order to end: it may cancel this call, as the loser of a race.
        if not self.order.caught_up.value:
            await atomically(self._wait_until_caught_up)
        if not self._writes:
            raise self._end_of_replay(site, request, row)
        asked = self._store.dump(details)
        if row is None and (ids := self._unplaced.get((site.path, asked))):
            self._store.put("place", site.index, self.order.position, ids[0])
            sql = "SELECT id, status, result, spoilt FROM calls WHERE id = ?"
            return self._recorded_result(
                site, request, _Row(*self._store.query(sql, ids.popleft())[0])
            )
        if row is not None and row.status in ("started", "cancelled") and kind != "question":
            message = "%s: repeating call %d, which was under way when the run stopped"
            logging.getLogger("plumb").warning(message, site.path, site.index + 1)
        return await self._call_and_record(site, request, asked, position, row)

    def _wait_until_caught_up(self, tx: Tx) -> None:
        tx.check(self.order.caught_up.get(tx))

    def _find(self, site: Site) -> _Row | None:
        # A call that starts after the recorded order has no row, whatever its number.
        if self.order.is_recording:
            return None
        rows = self._store.query(
            "SELECT id, status, result, spoilt FROM calls "
            "WHERE run = ? AND path = ? AND number = ?",
            self._run,
            site.path,
            site.index,
        )
        return _Row(*rows[0]) if rows else None

    def _recorded_result(self, site: Site, request: Request, row: _Row) -> Any:
        site._receipt = row.id, self.order.position
        if row.status == "failed":
            error = RunError(**from_json(row.result))
            self._failures.call_failed(site, self.order.position, error.reason, is_new=False)
            raise error
        result = read_result(self._store, describe(request)[0], row.result)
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
        store, started, kind = self._store, time.time(), describe(request)[0]
        # A question keeps its id until it is answered. Another attempt keeps its own row, and cost.
        if row and not row.must_redo and (row.status == "suspended" or kind == "question"):
            id = row.id
        else:
            id = store.new_id()
            if row is not None:
                store.put("place", None, position, row.id)
        model = model_name(request.model) if isinstance(request, ModelCall) else None
        if model is not None:
            site._ledger = CallLedger.open(store, id)
        place = self._run, site.path, site.index, position
        self._go_on()
        store.put("start", id, *place, kind, site.name, model, asked, started)

        def finish(status: str, result: Any) -> None:
            store.put("finish", time.time() - started, status, store.dump(result), id)
            site._receipt = id, self.order.position

        try:
            await store.sync()
            result = await self.inner.call(site, request)
        except RunError as error:
            status = "suspended" if isinstance(error, Suspended) else "failed"
            finish(status, {"message": str(error), "reason": error.reason})
            if status == "failed":
                self._failures.call_failed(site, position, error.reason, is_new=True)
            if isinstance(error, BudgetSpent) and error._paid is not None:
                finish("done", error._paid)
                store.put("spoil", id)
            if isinstance(error, OperatorNeeded):
                raise OperatorNeeded(f"question {id} waits for the operator") from None
            raise
        except trio.Cancelled:
            finish("cancelled", None)
            raise
        finish("done", result)
        return result


def warn_of_fewer_inputs(count: int) -> None:
    message = "the journal has more inputs than the %d given, and the run includes them"
    logging.getLogger("plumb").warning(message, count)


def is_same(first: Any, second: Any) -> bool:
    one, other = (msgspec.json.encode(marked(value), order="sorted") for value in (first, second))
    return one == other


def require_same_input(store: Store, number: int, recorded: Any, given: Any) -> None:
    if not is_same(recorded, given):
        raise JournalError(
            f"input {number + 1} has changed since the journal {store.name} recorded it: "
            "give the same inputs in the same order, or name a new journal"
        )
