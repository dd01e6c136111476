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
