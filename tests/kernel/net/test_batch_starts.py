import trio

from kernel.net._batch import open_batch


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
