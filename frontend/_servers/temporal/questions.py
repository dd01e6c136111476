"""Questions for the operator. An input that waits has no run under way: an answer starts one."""

from __future__ import annotations

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import attrs
import trio
from temporalio.client import WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode

from kernel.errors import InputError
from kernel.journal._store import open_store, to_json

from ..._runtime.journal.journal import Journal
from ..._runtime.place import Place
from .link import Link, open_link
from .messages import Ticket
from .record import Record
from .workflow import WORKFLOW, outcome_of, start


async def list_questions(place: Place) -> list[dict[str, Any]]:
    """As `Journal.questions`, for every batch on the task queue, with each input's `line`."""
    found: list[dict[str, Any]] = []
    async with open_link(place) as link:
        for id in await link.loop.run(_ended_short, link):
            if (run := await link.loop.run(_waiting_run, link, id, wait=False)) is not None:
                async with _open_copy(link, id, run) as (ticket, journal):
                    for question in await trio.to_thread.run_sync(journal.questions):
                        found.append(
                            question | {"id": f"{id}:{question['id']}", "line": ticket.line}
                        )
    return sorted(found, key=lambda question: question["line"])


async def answer_question(place: Place, question: str, text: str) -> None:
    id, _, number = question.rpartition(":")
    async with open_link(place) as link:
        # Another answer to the same input may come first, and then this one follows it.
        while id and (run := await link.loop.run(_waiting_run, link, id, wait=True)):
            async with _open_copy(link, id, run) as (ticket, journal):
                if number not in [
                    q["id"] for q in await trio.to_thread.run_sync(journal.questions)
                ]:
                    break
                await trio.to_thread.run_sync(journal._answer_text, number, text)
                async with open_store(journal.path, "read") as store:
                    ((value,),) = store.query("SELECT result FROM calls WHERE id = ?", int(number))
            ticket = attrs.evolve(ticket, previous=run, answer=(int(number), value))
            # A whole run can have come and gone by now, and to go on from this one would undo it.
            is_latest = run == await link.loop.run(_waiting_run, link, id, wait=False)
            if is_latest and (await link.loop.run(start, link, id, ticket))[1]:
                return
    raise InputError(f"no question {question} is open: `plumb answer {place.flags}` lists them")


async def _ended_short(link: Link) -> set[str]:
    runs = link.client.list_workflows(f"WorkflowType = '{WORKFLOW}' AND ExecutionStatus = 'Failed'")
    return {run.id async for run in runs if run.task_queue == link.task_queue}


async def _waiting_run(link: Link, id: str, *, wait: bool) -> str | None:
    """The workflow's latest run, if that ends at a question."""
    try:
        latest = await link.client.get_workflow_handle(id).describe()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None
    ours = (latest.workflow_type, latest.task_queue) == (WORKFLOW, link.task_queue)
    if not ours or (latest.status == WorkflowExecutionStatus.RUNNING and not wait):
        return None
    outcome = await outcome_of(link.client.get_workflow_handle(id, run_id=latest.run_id))
    return latest.run_id if outcome.ending == "waiting" else None


@asynccontextmanager
async def _open_copy(link: Link, id: str, run: str) -> AsyncIterator[tuple[Ticket, Journal]]:
    """The run's record as an ordinary journal, whose replay knows each question and its type."""
    ticket, changes = await link.loop.run(Record(link.client, id, run).read)
    with TemporaryDirectory() as folder:
        path = Path(folder, "journal")
        header = "meta", ("program", to_json(ticket.job.header))
        async with open_store(path, "create", restore=[header, *changes]):
            pass
        yield ticket, Journal(path)
