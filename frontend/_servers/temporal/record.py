"""An input's journal, kept as signals in its workflow's history.

The server stores a signal without any worker's help, so a dead worker holds up no other's calls.
Each signal bears its attempt's number. Once a later attempt has sent one, those of an earlier
attempt, which may only have seemed dead, count for nothing.
"""

from __future__ import annotations

import attrs
import msgspec
from temporalio.common import WorkflowIDConflictPolicy

from kernel.errors import RunError
from kernel.journal import Change

from .connection import Connection, unless_gone
from .workflow import PAYLOAD_BYTES, Input, Outcome, Ticket, Waiting

COPY = "-waiting"  # after the ID of the input's workflow

# Temporal allows 10,000 signals, 51,200 events and 50 MiB. A signal brings up to four events,
# and the ticket and the outcome are each stored twice.
MOST_SIGNALS = 9_000
MOST_BYTES = 40_000_000
_WRAPPING = 600  # bytes, of those four events


@attrs.define
class Record:
    _connection: Connection
    id: str
    run: str | None
    _attempt: int = 0  # the writer's number, or 0 for a reader
    changes: list[Change] = attrs.field(factory=list, eq=False)  # all that it has read or written
    _signals: int = attrs.field(default=0, eq=False)
    _bytes: int = attrs.field(default=0, eq=False)

    async def take_over(self, ticket: Ticket) -> None:
        """Fence off earlier attempts, and read all that was recorded before."""
        if self._attempt > 1:
            await self._send(b"", False)
            await self._read_own()
        if not self.changes and (inherited := await self._inherited(ticket)):
            await self.append(inherited)  # the earlier run is deleted before this one is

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
        self.changes += changes

    async def read(self) -> Ticket:
        """Read the record of a run that has ended."""
        ticket = await self._read_own()
        self.changes = self.changes or await self._inherited(ticket)
        return self.as_recorded(ticket)

    def as_recorded(self, ticket: Ticket) -> Ticket:
        """A program keeps the edition that began its record, whichever release resumes that."""
        header = ticket.job.header
        meta = {row[0]: row[1] for name, row in self.changes if name == "set meta"}
        if "edition" in meta:
            header = attrs.evolve(header, files=header.files | {"edition": int(meta["edition"])})
        return attrs.evolve(ticket, job=attrs.evolve(ticket.job, header=header))

    async def keep_while_waiting(self, ticket: Ticket, outcome: Outcome, is_resumed: bool) -> None:
        """Copy the whole record to a `Waiting` workflow, or end the one that is not needed."""
        connection, id = self._connection, self.id + COPY
        has_copy = is_resumed and await connection.open_run(id)
        # A budget may stop an input whose other questions are still open.
        if outcome.ending == "waiting" or (has_copy and outcome.ending == "spent"):
            copy = await connection.client.start_workflow(
                Waiting.run,
                msgspec.json.encode(attrs.evolve(ticket, previous=None, answer=None)),
                id=id,
                task_queue=connection.task_queue,
                id_conflict_policy=WorkflowIDConflictPolicy.TERMINATE_EXISTING,
            )
            await Record(connection, id, copy.result_run_id, 1).append(self.changes)
        elif has_copy:
            await connection.terminate(id, "the input waits no longer")

    async def _send(self, part: bytes, is_last: bool) -> None:
        handle = self._connection.workflow(self.id, self.run)
        await handle.signal(Input.record, args=[self._attempt, part, is_last])

    def _count(self, part: bytes) -> None:
        self._signals += 1
        self._bytes += len(part) + _WRAPPING

    async def _read_own(self) -> Ticket:
        decode, newest, data = self._connection.client.data_converter.decode, 0, b""
        handle, changes = self._connection.workflow(self.id, self.run), list[Change]()
        # Signals show only once the workflow task before them has ended, which takes a timeout if
        # its worker is dead. So a writer reads on until it meets its own.
        async for event in handle.fetch_history_events(wait_new_event=bool(self._attempt)):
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
        self.changes = changes
        return msgspec.json.decode(ticket, type=Ticket)

    async def _inherited(self, ticket: Ticket) -> list[Change]:
        connection = self._connection
        earlier, then = Record(connection, self.id, ticket.previous), ticket
        if ticket.previous is not None:
            with unless_gone():
                then = await earlier.read()
        if not earlier.changes and (copy := await connection.open_run(self.id + COPY)):
            earlier = Record(connection, copy.id, copy.run_id)
            then = earlier.as_recorded(await earlier._read_own())
        edition, now = (each.job.header.files.get("edition", 1) for each in (then, ticket))
        if earlier.changes and edition != now:
            earlier.changes.append(("set meta", ("edition", str(edition))))
        if earlier.changes and ticket.answer is not None:
            question, value = ticket.answer
            earlier.changes.append(("finish", (0, "done", value, question)))
        return earlier.changes
