"""Which account a batch spends from.

A batch is its list of inputs, and one that only adds inputs at the end is the same batch. The
list arrives as a stream, so its digest cannot name the account. Instead, one workflow lists the
batches that begin with the same input, and a submitter reads on until it knows which one it has.
"""

from __future__ import annotations

import logging
from array import array
from contextlib import suppress

import attrs
import trio
from msgspec import msgpack
from temporalio import workflow
from temporalio.client import WithStartWorkflowOperation
from temporalio.common import WorkflowIDConflictPolicy

from kernel.stm import TVar, Tx, atomically, atomically_nowait

from .connection import Connection
from .ledger import KEPT
from .messages import digest
from .released import released_account

_MOST_UPDATES = 500  # in one run of the workflow; Temporal allows 2,000
_PATIENCE = 5.0  # seconds without input; the sender may itself be waiting for an output


@attrs.frozen
class _Known:
    count: int  # of inputs
    digests: dict[int, int]  # by length: of all the inputs, and of a few shorter beginnings
    account: str
    exact: bool = False  # a longer batch has continued this one, so no other can


@workflow.defn(name="plumb.batches", sandboxed=False)
class Batches:
    @workflow.init
    def __init__(self, known: bytes) -> None:
        self._known = known
        self._updates = 0

    @workflow.run
    async def run(self, known: bytes) -> None:
        with suppress(TimeoutError):
            await workflow.wait_condition(self._is_full, timeout=KEPT)
        if self._updates:
            workflow.continue_as_new(self._known)

    def _is_full(self) -> bool:
        return self._updates >= _MOST_UPDATES or workflow.info().is_continue_as_new_suggested()

    @workflow.update
    def swap(self, old: bytes, new: bytes) -> bytes:
        """Replace the list if it is still `old`, and return the list."""
        self._updates += 1
        if self._known == old:
            self._known = new
        return self._known


class AccountFinder:
    """Sees a batch's inputs before they run, and names its account."""

    def __init__(self, connection: Connection) -> None:
        self.needs_input = TVar(False, "account.needs_input")
        self.closed = TVar(False, "account.closed")
        self._count = TVar(0, "account.inputs")
        self._connection = connection
        self._digests = array("Q", [0])  # of the first 0, 1, 2... inputs
        self._lock = trio.Lock()
        self._known: list[_Known] | None = None
        self._own: _Known | None = None  # the latest entry that this submitter has written
        self._account = ""
        self._listed = 0  # the list leads to the account from this many inputs

    def see(self, value: object) -> int:
        """Take note of the next input, and return how many there have been."""
        self._digests.append(int(digest(self._digests[-1], value)[:16], 16))
        atomically_nowait(self._count.set, len(self._digests) - 1)
        return self._count.value

    async def find(self, first: str, number: int) -> str:
        """Return the account, once a resume would find it too. `first` is the first input's ID."""
        async with self._lock:
            if self._known is None:
                # An old account lists no inputs, so it serves every batch that begins alike.
                connection = self._connection
                if released := await connection.loop.run(
                    released_account, connection.client, first
                ):
                    self._account, self._listed = released, -1
                self._known = []
            while 0 <= self._listed <= number:
                account = self._account or await self._choose(first, self._known)
                own = self._entry(account)
                wanted = self._with(self._known, own)
                self._known = await self._connection.loop.run(
                    self._swap, first, self._known, wanted
                )
                if self._known == wanted:
                    self._account, self._listed = account, own.count
                    self._own = own if own in wanted else None
            return self._account

    def _entry(self, account: str) -> _Known:
        count = self._count.value
        lengths = {*range(2, 8), *(2**power for power in range(count.bit_length())), count}
        return _Known(count, {n: self._digests[n] for n in sorted(lengths) if n <= count}, account)

    async def _choose(self, first: str, known: list[_Known]) -> str:
        while undecided := [batch for batch in known if self._may_become(batch)]:
            if not await self._read_on():
                logging.getLogger("plumb").warning(
                    "the input has paused, and so far it could be an earlier batch: it shares that "
                    "one's budget. For a budget of its own, give it a name with --batch"
                )
                return undecided[-1].account
        if same := [batch for batch in known if self._continues(batch)]:
            return max(same, key=lambda batch: batch.count).account
        return f"{first}-{self._digests[-1]:016x}"

    def _may_become(self, batch: _Known) -> bool:
        """Whether it takes further input to tell if this is `batch`."""
        if self.closed.value or not self._agrees(batch):
            return False
        return self._count.value < batch.count + batch.exact

    def _continues(self, batch: _Known) -> bool:
        fits = batch.count == self._count.value if batch.exact else batch.count <= self._count.value
        return fits and self._agrees(batch)

    def _agrees(self, batch: _Known) -> bool:
        count = self._count.value
        return all(self._digests[n] == known for n, known in batch.digests.items() if n <= count)

    def _with(self, known: list[_Known], own: _Known) -> list[_Known]:
        """Return the list, changed so that the inputs so far lead to their account."""
        ours = [batch for batch in known if batch.account == own.account]
        if any(self._may_become(b) or b.digests == own.digests for b in ours):
            return known
        earlier = [batch for batch in ours if self._continues(batch)]
        kept = [batch for batch in known if batch != self._own]
        return [attrs.evolve(b, exact=True) if b in earlier else b for b in kept] + [own]

    async def _read_on(self) -> bool:
        """Wait for another input, or for the end. Return whether either came."""
        count = self._count.value

        def has_moved(tx: Tx) -> None:
            tx.check(self._count.get(tx) > count or self.closed.get(tx))

        atomically_nowait(self.needs_input.set, True)
        try:
            with trio.move_on_after(_PATIENCE) as patience:
                await atomically(has_moved)
        finally:
            atomically_nowait(self.needs_input.set, False)
        return not patience.cancelled_caught

    async def _swap(self, first: str, old: list[_Known], new: list[_Known]) -> list[_Known]:
        opening = WithStartWorkflowOperation(
            Batches.run,
            msgpack.encode(old),
            id=f"{first}-batches",
            task_queue=self._connection.task_queue,
            id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        )
        known: bytes = await self._connection.client.execute_update_with_start_workflow(
            Batches.swap,
            args=[msgpack.encode(old), msgpack.encode(new)],
            start_workflow_operation=opening,
        )
        return msgpack.decode(known, type=list[_Known])
