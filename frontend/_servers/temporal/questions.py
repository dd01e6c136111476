"""Questions for the operator. An input that waits has no run under way: an answer starts one."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import attrs
from temporalio.client import WorkflowExecutionStatus

from kernel._doors import read_answer
from kernel.errors import InputError
from kernel.journal import open_mirrored_store

from ..._runtime import Recording, TemporalTarget, list_questions, put_answer
from .connection import Connection, open_connection
from .messages import Ticket
from .record import Record
from .runs import describe
from .waiting import SUFFIX, WAITING
from .workflow import WORKFLOW, outcome_of, start


@attrs.frozen
class _Source:
    """The run that holds a waiting input's record: its own, or else the copy."""

    workflow: str
    run: str


async def list_remote_questions(target: TemporalTarget) -> list[dict[str, Any]]:
    """As `Journal.questions`, for every batch on the task queue, with each input's `line`."""
    found: list[dict[str, Any]] = []
    async with open_connection(target) as connection:
        for id in await connection.loop.run(_unfinished, connection):
            if (
                run := await connection.loop.run(_waiting_run, connection, id, wait=False)
            ) is not None:
                async with _open_copy(connection, run) as (ticket, journal):
                    for question in await list_questions(journal):
                        found.append(
                            question | {"id": f"{id}:{question['id']}", "line": ticket.line}
                        )
    return sorted(found, key=lambda question: question["line"])


async def answer_remote_question(target: TemporalTarget, question: str, text: str) -> None:
    id, _, number = question.rpartition(":")
    async with open_connection(target) as connection:
        # Another answer to the same input may come first, and then this one follows it.
        while id and (run := await connection.loop.run(_waiting_run, connection, id, wait=True)):
            async with _open_copy(connection, run) as (ticket, journal):
                if number not in [q["id"] for q in await list_questions(journal)]:
                    break
                await put_answer(journal, number, lambda asked: read_answer(text, asked.type))
                await journal.store.sync()
                value = journal.store.result(int(number))
            ticket = attrs.evolve(ticket, previous=run.run, answer=(int(number), value))
            # A later run may have finished meanwhile. Resuming this one would undo its work.
            is_latest = run == await connection.loop.run(_waiting_run, connection, id, wait=False)
            if is_latest and (await connection.loop.run(start, connection, id, ticket))[1]:
                return
    raise InputError(f"no question {question} is open: `plumb answer {target.flags}` lists them")


async def _unfinished(connection: Connection) -> set[str]:
    runs = connection.client.list_workflows(
        f"(WorkflowType = '{WORKFLOW}' AND ExecutionStatus = 'Failed') "
        f"OR (WorkflowType = '{WAITING}' AND ExecutionStatus = 'Running')"
    )
    queue = connection.task_queue
    return {run.id.removesuffix(SUFFIX) async for run in runs if run.task_queue == queue}


async def _waiting_run(connection: Connection, id: str, *, wait: bool) -> _Source | None:
    """Find the input's record, if its latest run ends at a question."""
    if (latest := await describe(connection.client, id)) is None:
        copy = await describe(connection.client, id + SUFFIX)
        if copy is None or copy.close_time or copy.task_queue != connection.task_queue:
            return None
        return _Source(copy.id, copy.run_id)
    ours = (latest.workflow_type, latest.task_queue) == (WORKFLOW, connection.task_queue)
    if not ours or (latest.status == WorkflowExecutionStatus.RUNNING and not wait):
        return None
    outcome = await outcome_of(connection.client.get_workflow_handle(id, run_id=latest.run_id))
    return _Source(id, latest.run_id) if outcome.ending == "waiting" else None


@asynccontextmanager
async def _open_copy(
    connection: Connection, source: _Source
) -> AsyncIterator[tuple[Ticket, Recording]]:
    """Open the run's record as a journal, whose replay gives each question's type."""
    record = Record(connection.client, source.workflow, source.run)
    ticket, changes = await connection.loop.run(record.read)
    async with open_mirrored_store(changes) as store:
        yield ticket, Recording.of(store, ticket.job.header)
