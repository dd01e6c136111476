"""The bridge from trio to the SDK's asyncio loop."""

import asyncio
import gc

import trio
from temporalio.client import WorkflowUpdateRPCTimeoutOrCancelledError

from frontend._servers.temporal.connection import on_loop


async def test_a_cancelled_update_logs_no_traceback(caplog):
    token, scope = trio.lowlevel.current_trio_token(), trio.CancelScope()

    async def update():
        token.run_sync_soon(scope.cancel)
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError as error:  # as the SDK does
            raise WorkflowUpdateRPCTimeoutOrCancelledError from error

    with scope:
        await on_loop(update)
    await on_loop(asyncio.sleep, 0)
    gc.collect()
    assert not caplog.records
