import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from kernel import atomically


class Call:
    """`atomically(fn)` in a task of its own."""

    def __init__(self, fn):
        self.fn = fn
        self.scope = trio.CancelScope()
        self.attempts = 0
        self.outcome = "blocked"

    def attempt(self, tx):
        self.attempts += 1
        return self.fn(tx)

    async def run(self):
        with self.scope:
            try:
                self.outcome = await atomically(self.attempt)
            except Exception as error:
                self.outcome = type(error)
        if self.scope.cancelled_caught:
            self.outcome = "cancelled"


@pytest.fixture
def start(nursery):
    """Start a call, and let it go as far as it can, so that calls are as old as they look."""

    async def start(fn):
        call = Call(fn)
        nursery.start_soon(call.run)
        await wait_all_tasks_blocked()
        return call

    return start


@pytest.fixture
def settle():
    """Let every task go as far as it can, then return the outcomes of some calls."""

    async def settle(*calls):
        await wait_all_tasks_blocked()
        return [call.outcome for call in calls]

    return settle
