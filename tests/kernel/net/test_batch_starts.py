from contextvars import ContextVar

import trio

from kernel.net import open_batch, run_all


async def test_a_wide_batch_gets_its_first_jobs_under_way_before_it_starts_its_last():
    begun, seen, all_begun = [], [], trio.Event()

    async def job(number, line, value):
        begun.append(number)
        if len(begun) == 200:
            all_begun.set()
        for _ in range(3):
            await trio.lowlevel.checkpoint()
        seen.append(len(begun))
        await all_begun.wait()
        return [value]

    async with open_batch(job, 200, lambda done, failed: None) as batch:
        await batch.inlet.send_batch(range(200))
        assert [await batch.outlet.receive() for _ in range(200)] == [*range(200)]
    assert seen[0] < 50


async def test_what_a_job_sets_in_its_task_does_not_reach_the_next():
    variable = ContextVar("variable")

    async def job(number, line, value):
        seen = variable.get()
        variable.set(value)
        return [seen]

    variable.set("the batch's")
    async with open_batch(job, 2, lambda done, failed: None) as batch:
        assert await run_all(batch, range(9)) == ["the batch's"] * 9
