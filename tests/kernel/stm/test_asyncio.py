"""Under asyncio, a commit and a cancellation in one turn lose neither a value nor each other."""

import asyncio

import pytest

from kernel import TVar, after, atomically, atomically_nowait


def take(tx, box):
    tx.check(value := box.get(tx))
    box.set(tx, None)
    return value


async def blocked(coroutine):
    task = asyncio.create_task(coroutine)
    for _ in range(2):  # to start, and to pass the checkpoint
        await asyncio.sleep(0)
    return task


@pytest.mark.parametrize("commits_first", [True, False])
def test_the_first_of_a_commit_and_a_cancellation_counts(commits_first):
    box, got = TVar(None), []

    async def read():
        while True:
            got.append(await atomically(take, box))

    async def main():
        reader = await blocked(read())
        steps = [reader.cancel, lambda: atomically_nowait(box.set, "value")]
        for step in reversed(steps) if commits_first else steps:
            step()
        await asyncio.wait([reader])
        assert reader.cancelled()

    asyncio.run(main())
    assert (got, box.value) == ((["value"], None) if commits_first else ([], "value"))


def test_a_timeout_that_loses_to_a_commit_cancels_nothing_after_its_block():
    box, limits = TVar(None), []

    async def read():
        async with asyncio.timeout(None) as limit:
            limits.append(limit)
            value = await atomically(take, box)
        await asyncio.sleep(0)
        return value

    async def main():
        reader = await blocked(read())
        limits[0].reschedule(0)  # it expires in the next turn, before the reader wakes
        atomically_nowait(box.set, "value")
        return await reader, limits[0].expired()

    assert asyncio.run(main()) == ("value", True)


def test_a_timer_fires_on_the_loops_clock():
    async def main():
        loop, box = asyncio.get_running_loop(), TVar(None)
        timer = after(3600)
        waiter = await blocked(
            atomically(lambda tx: tx.or_else(lambda tx: take(tx, box), timer.wait))
        )
        assert not waiter.done()
        loop.time = lambda: timer.deadline + 1
        return await waiter

    assert asyncio.run(main()) is None


def test_a_waiter_of_a_closed_loop_takes_nothing():
    box, loop = TVar(None), asyncio.new_event_loop()
    loop.set_exception_handler(lambda *_: None)
    waiter = loop.run_until_complete(blocked(atomically(take, box)))
    loop.close()
    atomically_nowait(box.set, "value")
    assert (box.value, waiter.done()) == ("value", False)


def test_a_timeout_that_is_due_does_not_absorb_a_cancellation_that_is_owed():
    box = TVar(None)

    async def work():
        await atomically(take, box)
        async with asyncio.timeout(0):
            await atomically(take, box)

    async def main():
        task = await blocked(work())
        atomically_nowait(box.set, 1)
        task.cancel()
        await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(main())
