"""An input's journal, kept as signals in its workflow's history.

The server stores a signal without any worker's help, so a dead worker holds up no other's calls.
Each signal bears its attempt's number. Once a later attempt has sent one, those of an earlier
attempt, which may only have seemed dead, count for nothing.
"""

from __future__ import annotations

from typing import Any

import attrs
import msgspec
from temporalio.client import Client, WorkflowHandle
from temporalio.common import WorkflowIDConflictPolicy
from temporalio.service import RPCError, RPCStatusCode

from kernel.errors import RunError
from kernel.journal import Change

from .messages import PAYLOAD_BYTES, Ticket
from .runs import open_run
from .waiting import SUFFIX, Waiting
from .workflow import Input

# Temporal allows 10,000 signals, 51,200 events and 50 MiB. A signal brings up to four events,
# and the ticket and the outcome are each stored twice.
MOST_SIGNALS = 9_000
MOST_BYTES = 40_000_000
_WRAPPING = 600  # bytes, of those four events


@attrs.define
class Record:
    _client: Client
    _id: str
    _run: str | None
    _attempt: int = 0  # the writer's number, or 0 for a reader
    _signals: int = 0
    _bytes: int = 0

    @property
    def _handle(self) -> WorkflowHandle[Any, Any]:
        return self._client.get_workflow_handle(self._id, run_id=self._run)

    async def take_over(self, ticket: Ticket) -> list[Change]:
        """Fence off earlier attempts, and return all that was recorded before."""
        changes: list[Change] = []
        if self._attempt > 1:
            await self._send(b"", False)
            _, changes = await self._read_own()
        if not changes and (changes := await self._inherited(ticket)):
            await self.append(changes)  # the earlier run is deleted before this one is
        return changes

    async def append(self, changes: list[Change]) -> None:
        """Record the changes atomically, however many signals they take."""
        data = msgspec.json.encode(changes)
        if self._signals >= MOST_SIGNALS or self._bytes + len(data) > MOST_BYTES:
            raise RunError(
                f"this input's record has outgrown a Temporal history ({MOST_SIGNALS:,} writes, or "
                f"{MOST_BYTES:,} bytes): split the input, or use --journal in place of --temporal",
                "limit",
            )
        for start in range(0, len(data), PAYLOAD_BYTES):
            end = start + PAYLOAD_BYTES
            await self._send(data[start:end], end >= len(data))
            self._count(data[start:end])

    async def read(self) -> tuple[Ticket, list[Change]]:
        """Return the ticket and the record of a run that has ended."""
        ticket, changes = await self._read_own()
        return ticket, changes or await self._inherited(ticket)

    async def keep_copy(self, ticket: Ticket, changes: list[Change], task_queue: str) -> None:
        """Copy the whole record to a workflow that stays open, in place of any earlier copy."""
        copy = await self._client.start_workflow(
            Waiting.run,
            msgspec.json.encode(attrs.evolve(ticket, previous=None, answer=None)),
            id=self._id + SUFFIX,
            task_queue=task_queue,
            id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING,
        )
        await Record(self._client, copy.id, copy.result_run_id, 1).append(changes)

    async def _send(self, part: bytes, is_last: bool) -> None:
        await self._handle.signal(Input.record, args=[self._attempt, part, is_last])

    def _count(self, part: bytes) -> None:
        self._signals += 1
        self._bytes += len(part) + _WRAPPING

    async def _read_own(self) -> tuple[Ticket, list[Change]]:
        decode, newest, data = self._client.data_converter.decode, 0, b""
        changes: list[Change] = []
        # Signals show only once the workflow task before them has ended, which takes a timeout if
        # its worker is dead. So a writer reads on until it meets its own.
        async for event in self._handle.fetch_history_events(wait_new_event=bool(self._attempt)):
            if event.HasField("workflow_execution_started_event_attributes"):
                started = event.workflow_execution_started_event_attributes
                (ticket,) = await decode(started.input.payloads)
            elif (signal := event.workflow_execution_signaled_event_attributes).signal_name:
                attempt, part, is_last = await decode(signal.input.payloads)
                self._count(part)
                if attempt == self._attempt:
                    break
                if attempt >= newest:
                    data, newest = (data if attempt == newest else b"") + part, attempt
                    if is_last:
                        changes += msgspec.json.decode(data, type=list[Change])
                        data = b""
        return msgspec.json.decode(ticket, type=Ticket), changes

    async def _inherited(self, ticket: Ticket) -> list[Change]:
        changes: list[Change] = []
        if ticket.previous is not None:
            try:
                _, changes = await Record(self._client, self._id, ticket.previous).read()
            except RPCError as error:
                if error.status != RPCStatusCode.NOT_FOUND:  # past the namespace's retention
                    raise
        if not changes and (copy := await open_run(self._client, self._id + SUFFIX)):
            _, changes = await Record(self._client, self._id + SUFFIX, copy)._read_own()
        if changes and ticket.answer is not None:
            question, value = ticket.answer
            changes.append(("finish", (0, "done", value, question)))
        return changes
