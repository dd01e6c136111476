"""One input's workflow, and how to start and await it."""

from __future__ import annotations

from datetime import timedelta
from typing import Any

import msgspec
from temporalio import workflow
from temporalio.client import WorkflowFailureError, WorkflowHandle
from temporalio.common import RetryPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, CancelledError, WorkflowAlreadyStartedError

from .connection import Connection
from .messages import Outcome, Ticket, pack

WORKFLOW = "plumb.input"
ACTIVITY = "plumb.attempt"
_ATTEMPTS = 20  # so that an input which kills its worker does not go round for ever


@workflow.defn(name=WORKFLOW, sandboxed=False)
class Input:
    @workflow.run
    async def run(self, ticket: bytes) -> bytes:
        outcome: bytes = await workflow.execute_activity(
            ACTIVITY,
            ticket,
            start_to_close_timeout=timedelta(days=365),
            heartbeat_timeout=timedelta(seconds=10),
            retry_policy=RetryPolicy(
                maximum_attempts=_ATTEMPTS, maximum_interval=timedelta(seconds=30)
            ),
            # The history must stay open for the attempt's last records.
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        return outcome

    @workflow.signal
    def record(self, attempt: int, part: bytes, is_last: bool) -> None:
        """Do nothing: the signal is sent only to be stored in the history."""


async def start(
    connection: Connection, id: str, ticket: Ticket
) -> tuple[WorkflowHandle[Any, Any], bool]:
    """Start the workflow. Return its latest run, and whether this call started that."""
    reuse = WorkflowIDReusePolicy
    try:
        handle = await connection.client.start_workflow(
            Input.run,
            pack(ticket, "the program and this input"),
            id=id,
            task_queue=connection.task_queue,
            id_reuse_policy=(
                reuse.ALLOW_DUPLICATE_FAILED_ONLY if ticket.previous else reuse.REJECT_DUPLICATE
            ),
        )
    except WorkflowAlreadyStartedError as known:
        return connection.client.get_workflow_handle(id, run_id=known.run_id), False
    return connection.client.get_workflow_handle(id, run_id=handle.result_run_id), True


async def outcome_of(handle: WorkflowHandle[Any, Any]) -> Outcome:
    try:
        return msgspec.json.decode(await handle.result(), type=Outcome)
    except WorkflowFailureError as failure:
        cause: BaseException = failure
        while cause.__cause__ is not None and not isinstance(cause, ApplicationError):
            cause = cause.__cause__
    if isinstance(cause, ApplicationError) and cause.details:
        return msgspec.json.decode(cause.details[0], type=Outcome)
    how = "was cancelled" if isinstance(cause, CancelledError) else f"has failed: {cause}"
    return Outcome("failed", message=f"the workflow {handle.id} {how}")
