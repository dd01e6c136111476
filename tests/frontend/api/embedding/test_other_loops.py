import asyncio
import contextvars
import threading

import pytest
import trio

from frontend import InputError, RunError
from tests.kernel.agents.llm.watching import one_agent


def test_the_runs_of_many_asyncio_tasks_are_under_way_at_once():
    everyone = threading.Barrier(40, timeout=30)  # more than any default pool of threads

    def meet(text):
        everyone.wait()
        return text

    async def main():
        calls = [program.call(str(n), bind={"a": meet}) for n in range(40)]
        return await asyncio.gather(*calls)

    program = one_agent()
    assert asyncio.run(main()) == [[str(n)] for n in range(40)]


@pytest.mark.parametrize(
    ("value", "reply", "error"), [(1, "a", InputError), ("x", {"$fail": "refused"}, RunError)]
)
def test_an_error_reaches_the_asyncio_task_as_itself(value, reply, error):
    with pytest.raises(error):
        asyncio.run(one_agent().call(value, script={"a": [reply]}))


@pytest.mark.parametrize("seed", [None, 1])
def test_a_cancelled_asyncio_task_ends_after_its_run_however_often_it_is_cancelled(seed):
    async def main():
        loop, stages = asyncio.get_running_loop(), asyncio.Queue()
        may_end, ended = threading.Lock(), []  # an `Event` would wait in virtual time
        may_end.acquire()

        async def endless(_):
            loop.call_soon_threadsafe(stages.put_nowait, "started")
            try:
                while True:
                    await trio.sleep(1)
            finally:
                loop.call_soon_threadsafe(stages.put_nowait, "stopping")
                ended.append(may_end.acquire(timeout=30))

        task = asyncio.create_task(
            one_agent().call("x", bind={"a": endless}, seed=seed, loop="trio")
        )
        for stage in "started", "stopping":
            assert await stages.get() == stage
            task.cancel()
        await asyncio.sleep(0)
        assert not task.done()
        may_end.release()
        await asyncio.wait([task])
        assert task.cancelled() and ended == [True]

    asyncio.run(main())


def test_an_asyncio_task_can_be_cancelled_as_its_run_starts():
    async def main():
        script = {"a": [{"$after": 500, "reply": "late"}]}
        async with asyncio.timeout(0):
            await one_agent().call("x", script=script)

    with pytest.raises(TimeoutError):
        asyncio.run(main())


async def test_a_seeded_call_is_cancelled_like_any_other():
    token, ended = trio.lowlevel.current_trio_token(), []

    async def endless(value):
        token.run_sync_soon(scope.cancel)
        try:
            while True:
                await trio.sleep(1)
        finally:
            ended.append(value)

    with trio.CancelScope() as scope:
        await one_agent().call("x", bind={"a": endless}, seed=1)
    assert scope.cancelled_caught and ended == ["x"]


def test_a_bound_function_sees_its_callers_context():
    user = contextvars.ContextVar("user")
    program, bind = one_agent(), {"a": lambda _: user.get()}

    async def main():
        user.set("Ada")
        return program.call_sync("x", bind=bind), await program.call("x", bind=bind)

    assert asyncio.run(main()) == (["Ada"], ["Ada"])


def test_open_agent_says_that_it_needs_trio():
    with pytest.raises(RuntimeError, match="open_agent needs trio"):
        asyncio.run(one_agent().open_agent().__aenter__())


def test_call_names_the_remedy_in_plain_code():
    with pytest.raises(RuntimeError, match="call_sync"):
        one_agent().call("x").send(None)
