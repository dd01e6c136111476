"""Requests about a workflow that the server may never have had, or may have deleted."""

from __future__ import annotations

from temporalio.client import Client, WorkflowExecutionDescription, WorkflowExecutionStatus
from temporalio.service import RPCError, RPCStatusCode


async def describe(client: Client, id: str) -> WorkflowExecutionDescription | None:
    """Describe a workflow's latest run, if the server has one."""
    try:
        return await client.get_workflow_handle(id).describe()
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
        return None


async def open_run(client: Client, id: str) -> str | None:
    """Return the ID of the workflow's open run, if it has one."""
    latest = await describe(client, id)
    return latest.run_id if latest and latest.status == WorkflowExecutionStatus.RUNNING else None


async def terminate(client: Client, id: str, reason: str) -> None:
    """End a workflow, if it is open."""
    try:
        await client.get_workflow_handle(id).terminate(reason=reason)
    except RPCError as error:
        if error.status != RPCStatusCode.NOT_FOUND:
            raise
