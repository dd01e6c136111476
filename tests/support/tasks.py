"""Tasks that a test starts and cancels in the same way under trio and under asyncio."""

import asyncio

import pytest
import trio
from trio.testing import MockClock, wait_all_tasks_blocked


class TrioTasks:
    @classmethod
    def run(cls, main):
        async def supervise():
            tasks = cls()
            with trio.fail_after(10**6):
                async with trio.open_nursery() as tasks.nursery:
                    await main(tasks)
                    tasks.nursery.cancel_scope.cancel()

        trio.run(supervise, clock=MockClock(autojump_threshold=0))

    def start(self, fn, *args):
        """Start a task, and return what has its `cancel`."""
        scope = trio.CancelScope()

        async def task():
            with scope:
                await fn(*args)

        self.nursery.start_soon(task)
        return scope

    step = staticmethod(trio.lowlevel.checkpoint)
    settle = staticmethod(wait_all_tasks_blocked)


class AsyncioTasks:
    @classmethod
    def run(cls, main):
        async def supervise():
            tasks = cls()
            async with asyncio.timeout(60), asyncio.TaskGroup() as tasks.group:
                await main(tasks)
                for task in asyncio.all_tasks() - {asyncio.current_task()}:
                    task.cancel()

        asyncio.run(supervise())

    def start(self, fn, *args):
        return self.group.create_task(fn(*args))

    async def step(self):
        await asyncio.sleep(0)

    async def settle(self):
        await self.step()
        while asyncio.get_running_loop()._ready:
            await self.step()


on_both_loops = pytest.mark.parametrize("loop", [TrioTasks, AsyncioTasks], ids=["trio", "asyncio"])
