"""Who goes next, and how many turns of the scheduler it takes."""

from collections import Counter

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from benchmarks.bugs import together
from kernel import SingleSlot, TVar, atomically, atomically_nowait, open_channel


@pytest.mark.parametrize("awaited", [False, True])
async def test_clients_of_a_pool_get_equal_turns(awaited, autojump_clock):
    pool, turns = open_channel(), Counter()
    pool.inlet.send_nowait("connection")

    async def client(name):
        while True:
            connection = await pool.outlet.receive()
            turns[name] += 1
            await trio.sleep(1)
            if awaited:
                await pool.inlet.send(connection)
            else:
                pool.inlet.send_nowait(connection)

    with trio.move_on_after(299.5):
        await together(*(lambda name=name: client(name) for name in "abc"))
    assert turns == {"a": 100, "b": 100, "c": 100}


async def test_writers_to_a_full_channel_get_equal_turns(autojump_clock):
    channel = open_channel(SingleSlot())
    channel.inlet.send_nowait("first")

    async def write(name):
        while True:
            await channel.inlet.send(name)

    async with trio.open_nursery() as nursery:
        for name in "abc":
            nursery.start_soon(write, name)
            await wait_all_tasks_blocked()
        got = [await channel.outlet.receive() for _ in range(31)]
        nursery.cancel_scope.cancel()
    assert "".join(got[1:]) == "abc" * 10


async def test_a_flag_wakes_a_crowd_in_a_few_turns():
    flag, turns = TVar(False), 0
    async with trio.open_nursery() as nursery:
        for _ in range(2000):
            nursery.start_soon(atomically, lambda tx: tx.check(flag.get(tx)))
        await wait_all_tasks_blocked()
        atomically_nowait(flag.set, True)
        while nursery.child_tasks:
            await trio.lowlevel.checkpoint()
            turns += 1
    assert turns <= 3


async def test_a_message_is_tried_by_one_of_a_crowd():
    channel, attempts = open_channel(), []

    def read(tx):
        attempts.append(None)
        return channel.outlet.read(tx)

    async with trio.open_nursery() as nursery:
        for _ in range(200):
            nursery.start_soon(atomically, read)
        await wait_all_tasks_blocked()
        attempts.clear()
        await channel.inlet.send(1)
        await wait_all_tasks_blocked()
        assert (len(attempts), len(nursery.child_tasks)) == (1, 199)
        nursery.cancel_scope.cancel()


async def test_a_client_that_also_reads_a_busy_variable_gets_its_turns(autojump_clock):
    pool, done, turns = open_channel(), TVar(0), Counter()
    pool.inlet.send_nowait("connection")

    async def client(name):
        while True:
            await atomically(lambda tx: (name == "a" and done.get(tx), pool.outlet.read(tx)))
            turns[name] += 1
            await trio.sleep(1)
            await atomically(lambda tx: (pool.inlet.write(tx, 0), done.modify(tx, (1).__add__)))

    async def monitor():
        await atomically(lambda tx: tx.check(done.get(tx) < 0))

    with trio.move_on_after(99.5):
        await together(monitor, monitor, lambda: client("a"), lambda: client("b"))
    assert turns == {"a": 50, "b": 50}


async def test_a_pool_in_a_plain_variable_is_fair_too(autojump_clock):
    free, turns = TVar(["connection"]), Counter()

    def take(tx):
        tx.check(held := free.get(tx))
        free.set(tx, held[1:])

    async def client(name):
        while True:
            await atomically(take)
            turns[name] += 1
            await trio.sleep(1)
            atomically_nowait(free.set, ["connection"])

    with trio.move_on_after(299.5):
        await together(*(lambda name=name: client(name) for name in "abc"))
    assert turns == {"a": 100, "b": 100, "c": 100}


async def test_an_attempt_in_vain_does_not_wake_its_task():
    count, steps = TVar(0), Counter()

    class Steps(trio.abc.Instrument):
        def before_task_step(self, task):
            steps[task.name] += 1

    async def add():
        for _ in range(100):
            await atomically(count.modify, lambda n: n + 1)

    async with trio.open_nursery() as nursery:
        for _ in range(20):
            nursery.start_soon(atomically, lambda tx: tx.check(count.get(tx) >= 1000), name="wait")
        await wait_all_tasks_blocked()
        trio.lowlevel.add_instrument(Steps())
        await together(*[add] * 10)
    assert steps["wait"] == 20
