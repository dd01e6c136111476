"""Questions for the operator. An input that waits has no run under way: an answer starts one."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import attrs

from kernel._doors import read_answer
from kernel.errors import InputError
from kernel.journal import open_mirrored_store

from ..._runtime import Recording, TemporalTarget, list_questions, put_answer
from .connection import Connection, on_loop, open_connection
from .record import COPY, Record
from .workflow import WAITING, WORKFLOW, Ticket, outcome_of, start


async def list_remote_questions(target: TemporalTarget) -> list[dict[str, Any]]:
    """As `Journal.questions`, for every batch on the task queue, with each input's `line`."""
    found: list[dict[str, Any]] = []
    async with open_connection(target) as connection:
        for id in await on_loop(_unfinished, connection):
            if record := await on_loop(_waiting_run, connection, id, wait=False):
                async with _open_copy(record) as (ticket, journal):
                    for asked in await list_questions(journal):
                        found.append(asked | {"id": f"{id}:{asked['id']}", "line": ticket.line})
    return sorted(found, key=lambda question: question["line"])


async def answer_remote_question(target: TemporalTarget, question: str, text: str) -> None:
    id, _, number = question.rpartition(":")
    async with open_connection(target) as connection:
        # Another answer to the same input may come first, and then this one follows it.
        while id and (record := await on_loop(_waiting_run, connection, id, wait=True)):
            async with _open_copy(record) as (ticket, journal):
                if number not in [q["id"] for q in await list_questions(journal)]:
                    break
                value = await put_answer(journal, number, lambda it: read_answer(text, it.type))
            ticket = attrs.evolve(ticket, previous=record.run, answer=(int(number), value))
            # A later run may have finished meanwhile. Resuming this one would undo its work.
            is_latest = record == await on_loop(_waiting_run, connection, id, wait=False)
            if is_latest and (await on_loop(start, connection, id, ticket))[1]:
                return
    raise InputError(f"no question {question} is open: `plumb answer {target.flags}` lists them")


async def _unfinished(connection: Connection) -> set[str]:
    runs = connection.client.list_workflows(
        f"(WorkflowType = '{WORKFLOW}' AND ExecutionStatus = 'Failed') "
        f"OR (WorkflowType = '{WAITING}' AND ExecutionStatus = 'Running')"
    )
    queue = connection.task_queue
    return {run.id.removesuffix(COPY) async for run in runs if run.task_queue == queue}


async def _waiting_run(connection: Connection, id: str, *, wait: bool) -> Record | None:
    """The input's record or its copy, if its latest run ends at a question."""
    latest = await connection.latest(id) or await connection.latest(id + COPY)
    if latest is None or latest.task_queue != connection.task_queue:
        return None
    is_waiting = latest.id != id and not latest.close_time
    if latest.workflow_type == WORKFLOW and (wait or latest.close_time):
        is_waiting = (await outcome_of(connection.workflow(id, latest.run_id))).ending == "waiting"
    return Record(connection, latest.id, latest.run_id) if is_waiting else None


@asynccontextmanager
async def _open_copy(record: Record) -> AsyncIterator[tuple[Ticket, Recording]]:
    """Open the run's record as a journal, whose replay gives each question's type."""
    ticket = await on_loop(record.read)
    async with open_mirrored_store(record.changes) as store:
        yield ticket, Recording.of(store, ticket.job.header)
