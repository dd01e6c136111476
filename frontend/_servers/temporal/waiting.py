"""The record of an input that waits for the operator, kept for as long as it waits.

The input's own run has ended, so the server deletes it after the namespace's retention. A copy
lives in a workflow that stays open, and does nothing.
"""

from __future__ import annotations

from temporalio import workflow

WAITING = "plumb.waiting"
SUFFIX = "-waiting"  # after the ID of the input's workflow


@workflow.defn(name=WAITING, sandboxed=False)
class Waiting:
    @workflow.run
    async def run(self, ticket: bytes) -> None:
        await workflow.wait_condition(lambda: False)

    @workflow.signal
    def record(self, attempt: int, part: bytes, is_last: bool) -> None:
        """Do nothing: the signal is sent only to be stored in the history."""
