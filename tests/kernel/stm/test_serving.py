"""What a waiter meets when another task runs its transaction."""

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

from kernel import TVar, atomically, atomically_nowait, open_channel


async def test_a_chain_through_on_commit_needs_no_stack():
    links = [TVar(0) for _ in range(2000)]

    def link(tx, n):
        tx.check(links[n].get(tx))
        tx.on_commit(atomically_nowait, links[n + 1].set, 1)

    async with trio.open_nursery() as nursery:
        for n in range(len(links) - 1):
            nursery.start_soon(atomically, link, n)
        await wait_all_tasks_blocked()
        atomically_nowait(links[0].set, 1)
        assert links[-1].value == 1


async def test_an_error_keeps_its_own_context_and_not_the_committers(nursery):
    flag = TVar(False)

    def fail(tx):
        tx.check(flag.get(tx))
        try:
            raise KeyError
        except KeyError:
            raise ValueError  # noqa: B904

    async def commit():
        await wait_all_tasks_blocked()
        try:
            raise OSError("private")
        except OSError:
            atomically_nowait(flag.set, True)

    nursery.start_soon(commit)
    with pytest.raises(ValueError) as raised:
        await atomically(fail)
    assert type(raised.value.__context__) is KeyError
    assert raised.value.__context__.__context__ is None


async def test_a_value_that_a_cancelled_suffix_held_goes_to_a_receiver_that_waits(
    nursery, autojump_clock
):
    channel = open_channel()
    outlet = channel.outlet.suffix(lambda value: slowly(value))

    async def slowly(value):
        await trio.sleep(2)
        return value

    async def give_up():
        with trio.move_on_after(1):
            await outlet.receive()

    channel.inlet.send_nowait("value")
    nursery.start_soon(give_up)
    await wait_all_tasks_blocked()
    with trio.fail_after(10):
        assert await outlet.receive() == "value"
