"""From another thread, each use of a variable is atomic or refused."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

from kernel import TVar, after, atomically, atomically_nowait


def in_a_thread(function, *args):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function, *args).result()


def test_plain_threads_take_turns():
    count, inside = TVar(0), threading.Barrier(2)

    def add(tx):
        seen = count.get(tx)
        with pytest.raises(threading.BrokenBarrierError):
            inside.wait(0.05)  # the other thread would arrive, if it could
        count.set(tx, seen + 1)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(atomically_nowait, [add, add]))
    assert count.value == 2


@pytest.mark.parametrize("run", [atomically_nowait, lambda body: trio.run(atomically, body)])
def test_another_thread_sees_no_write_before_its_commit(run):
    variable = TVar("old")

    def write(tx):
        variable.set(tx, "new")
        return variable.value, in_a_thread(lambda: variable.value)

    assert run(write) == ("new", "old")
    assert in_a_thread(lambda: variable.value) == "new"


async def test_a_plain_thread_cannot_change_a_variable_of_a_live_run():
    variable = TVar(0)
    with pytest.raises(RuntimeError, match=r"trio\.from_thread\.run"):
        in_a_thread(atomically_nowait, variable.set, 1)
    assert variable.value == 0


def test_with_no_event_loop_the_error_names_both():
    with pytest.raises(RuntimeError, match="trio or asyncio"):
        after(1)
    with pytest.raises(RuntimeError, match="trio or asyncio"):
        atomically(TVar(0).get).send(None)


def test_a_plain_thread_cannot_change_a_variable_of_a_live_asyncio_loop():
    async def main():
        await atomically(variable.set, 1)
        with pytest.raises(RuntimeError, match="run_coroutine_threadsafe"):
            in_a_thread(atomically_nowait, variable.set, 2)

    variable = TVar(0)
    asyncio.run(main())
    assert trio.run(atomically, variable.get) == 1
