"""Transactions in tasks of their own, whose attempts are counted."""

from trio.testing import wait_all_tasks_blocked

from kernel import atomically


class Call:
    def __init__(self, fn, args):
        self.fn, self.args = fn, args
        self.attempts = 0
        self.outcome = "blocked"

    def attempt(self, tx):
        self.attempts += 1
        return self.fn(tx, *self.args)

    async def run(self):
        try:
            self.outcome = await atomically(self.attempt)
        except Exception as error:
            self.outcome = type(error)


async def start(nursery, fn, *args):
    """Start `atomically(fn, *args)`, and let it go as far as it can."""
    call = Call(fn, args)
    nursery.start_soon(call.run)
    await wait_all_tasks_blocked()
    return call


async def settled(*calls):
    """Let every task go as far as it can, and return the outcomes of these calls."""
    await wait_all_tasks_blocked()
    return [call.outcome for call in calls]
