"""Workers on anyio's memory streams and conditions."""

import anyio


async def a_polling_worker_gets_every_job() -> None:
    send, receive = anyio.create_memory_object_stream[int](10)
    done = []

    async def work() -> None:
        with receive:
            while True:
                with anyio.move_on_after(0.05):
                    try:
                        done.append(await receive.receive())
                    except anyio.EndOfStream:
                        return

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(work)
        with send:
            for job in range(3):
                await anyio.sleep(0.01)
                await send.send(job)
    assert done == [0, 1, 2], f"only {done} arrived"


async def a_job_is_taken_though_one_worker_gives_up() -> None:
    changed, taken = anyio.Condition(), anyio.Event()
    jobs: list[str] = []

    async def work(patience: float | None) -> None:
        with anyio.move_on_after(patience):
            async with changed:
                while not jobs:
                    await changed.wait()
                jobs.pop()
                taken.set()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(work, 0.05)
        tasks.start_soon(work, None)
        await anyio.sleep(0.01)
        async with changed:
            jobs.append("job")
            changed.notify()
        await taken.wait()
        tasks.cancel_scope.cancel()
