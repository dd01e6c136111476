"""A waiter's transaction is run by the task that commits, and is still the waiter's own."""

from contextvars import ContextVar

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from kernel import TVar, atomically, atomically_nowait, open_channel

who = ContextVar("who")


async def test_a_waiter_sees_its_own_context_variables(start, settle):
    go, acted = TVar(False), []

    def body(tx):
        tx.check(go.get(tx))
        tx.on_commit(lambda: acted.append(who.get()))
        return who.get()

    who.set("waiter")
    call = await start(body)
    who.set("committer")
    await atomically(go.set, True)
    assert (await settle(call), acted) == (["waiter"], ["waiter"])


async def test_a_waiters_exception_is_its_own_and_undoes_only_its_writes(start, settle):
    x = TVar(0)
    call = await start(lambda tx: (tx.check(x.get(tx)), x.set(tx, 2), 1 / 0))
    await atomically(x.set, 1)
    assert (await settle(call), x.value) == ([ZeroDivisionError], 1)


async def test_a_chain_of_waiters_longer_than_the_stack_is_served_by_one_commit(nursery):
    links = [TVar(False) for _ in range(5000)]
    for n in range(1, len(links)):
        nursery.start_soon(
            atomically, lambda tx, n: (tx.check(links[n - 1].get(tx)), links[n].set(tx, True)), n
        )
    await wait_all_tasks_blocked()
    atomically_nowait(links[0].set, True)
    assert links[-1].value


def test_only_the_branches_that_commit_act_and_in_order():
    x, acted = TVar(0), []

    def body(tx):
        tx.on_commit(lambda: acted.append(x.value))
        tx.or_else(lambda tx: (tx.on_commit(acted.append, "retried"), tx.retry()), lambda tx: None)
        with pytest.raises(KeyError), tx.savepoint():
            tx.on_commit(acted.append, "raised")
            raise KeyError
        tx.on_commit(atomically_nowait, x.set, 2)
        tx.on_commit(lambda: acted.append(x.value))
        x.set(tx, 1)

    atomically_nowait(body)
    with pytest.raises(trio.WouldBlock):
        atomically_nowait(lambda tx: (tx.on_commit(acted.append, "blocked"), tx.retry()))
    assert acted == [1, 2]


async def test_an_action_that_raises_leaves_the_commit_and_the_other_actions(start, settle):
    x, acted = TVar(0), []

    def body(tx, needs):
        tx.check(x.get(tx) == needs)
        x.set(tx, needs + 1)
        tx.on_commit(lambda: [][0] if needs else {}[0])
        tx.on_commit(acted.append, needs)

    call = await start(lambda tx: body(tx, 1))
    with pytest.raises(KeyError):
        await atomically(body, 0)
    assert (await settle(call), x.value, acted) == ([IndexError], 2, [0, 1])


def test_an_async_action_is_refused():
    with pytest.raises(TypeError, match="start_soon"):
        atomically_nowait(lambda tx: tx.on_commit(trio.sleep, 0))


async def test_a_reader_that_keeps_pace_with_its_writer_stops_blocking(nursery):
    channel, attempts = open_channel(), []

    async def write():
        for n in range(500):
            await channel.inlet.send(n)

    def read(tx):
        attempts.append(None)
        return channel.outlet.read(tx)

    nursery.start_soon(write)
    assert [await atomically(read) for _ in range(500)] == list(range(500))
    assert len(attempts) < 550  # in step, it would block for every other message


async def test_waiters_that_queue_together_return_in_order(nursery):
    channel, returned = open_channel(), []

    async def read():
        returned.append(await channel.outlet.receive())

    for _ in range(100):
        nursery.start_soon(read)
    await wait_all_tasks_blocked()
    for n in range(100):
        await channel.inlet.send(n)
    await wait_all_tasks_blocked()
    assert returned == list(range(100))
