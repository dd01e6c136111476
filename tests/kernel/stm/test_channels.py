import weakref

import attrs
import pytest
import trio
from trio.testing import assert_checkpoints

from kernel import (
    Bounded,
    HaltChannel,
    Latest,
    Linear,
    Newest,
    Poles,
    SingleSlot,
    SwapOne,
    atomically,
    atomically_nowait,
    open_channel,
    open_halt_channel,
)

QUEUES = [Linear(), Bounded(2), SingleSlot(), Newest(2), SwapOne()]
POLICIES = [*QUEUES, Latest(0)]


def test_all_the_room_of_a_bounded_channel_is_back_after_a_read_and_a_drain():
    channel = open_channel(Bounded(3))
    for _ in range(2):
        for n in range(3):
            channel.inlet.send_nowait(n)
        with pytest.raises(trio.WouldBlock):
            channel.inlet.send_nowait(3)
        assert channel.outlet.receive_nowait() == 0
        assert atomically_nowait(channel.outlet.drain) == [1, 2]


@pytest.mark.parametrize("policy", QUEUES, ids=repr)
def test_draining_nothing_does_not_retry(policy):
    assert atomically_nowait(open_channel(policy).outlet.drain) == []


def test_a_select_over_two_ready_channels_takes_one_value():
    a, b = open_channel(), open_channel()
    a.inlet.send_nowait("a")
    b.inlet.send_nowait("b")
    assert atomically_nowait(lambda tx: tx.or_else(a.outlet.read, b.outlet.read)) == "a"
    assert (a.statistics().size, b.statistics().size) == (0, 1)


async def test_a_copy_to_many_channels_is_all_or_nothing(start, settle):
    free, full = open_channel(), open_channel(SingleSlot())
    await full.inlet.send(0)
    call = await start(lambda tx: free.inlet.write(tx, 1) or full.inlet.write(tx, 1))
    assert free.statistics().size == 0
    await full.outlet.receive()
    assert await settle(call) == [None]
    assert (free.outlet.receive_nowait(), full.outlet.receive_nowait()) == (1, 1)


@pytest.mark.parametrize("policy", POLICIES, ids=repr)
@pytest.mark.parametrize("verb", ["read", "peek", "drain"])
async def test_a_write_wakes_whoever_did_not_like_what_was_there(policy, verb, start, settle):
    channel = open_channel(policy)
    call = await start(lambda tx: tx.check(getattr(channel.outlet, verb)(tx) in (1, [1])))
    assert call.outcome == "blocked"
    await channel.inlet.send(1)
    assert await settle(call) == [None]


@pytest.mark.parametrize("policy", POLICIES, ids=repr)
async def test_after_the_inlet_closes_readers_get_the_rest_and_writers_an_error(policy):
    channel = open_channel(policy)
    async with channel.inlet:
        await channel.inlet.send(1)
    await channel.inlet.aclose()
    assert [n async for n in channel.outlet] == ([] if isinstance(policy, Latest) else [1])
    with pytest.raises(trio.EndOfChannel):
        await atomically(channel.outlet.peek)
    with pytest.raises(trio.ClosedResourceError):
        await channel.inlet.send(2)


@pytest.mark.parametrize("policy", POLICIES, ids=repr)
async def test_after_the_outlet_closes_both_ends_raise(policy):
    channel = open_channel(policy)
    await channel.inlet.send(1)
    await channel.outlet.aclose()
    with pytest.raises(trio.BrokenResourceError):
        await channel.inlet.send(2)
    with pytest.raises(trio.ClosedResourceError):
        await channel.outlet.receive()
    assert (channel.statistics().size, channel.statistics().closed) == (0, True)


@pytest.mark.parametrize(
    ("end", "for_readers", "for_writers"),
    [
        ("inlet", trio.EndOfChannel, trio.ClosedResourceError),
        ("outlet", trio.ClosedResourceError, trio.BrokenResourceError),
    ],
)
async def test_closing_an_end_wakes_all_who_wait(end, for_readers, for_writers, start, settle):
    empty, full = open_channel(), open_channel(SingleSlot())
    await full.inlet.send(0)
    readers = [await start(empty.outlet.read) for _ in range(3)]
    writers = [await start(lambda tx: full.inlet.write(tx, 1)) for _ in range(3)]
    await getattr(empty, end).aclose()
    await getattr(full, end).aclose()
    assert await settle(*readers, *writers) == [for_readers] * 3 + [for_writers] * 3


@pytest.mark.parametrize("end", ["inlet", "outlet"])
async def test_a_cancelled_aclose_still_closes(end):
    channel = open_channel()
    with trio.CancelScope() as scope:
        scope.cancel()
        await getattr(channel, end).aclose()
    assert scope.cancelled_caught
    assert channel.statistics().closed


async def test_every_async_call_is_a_checkpoint():
    channel = open_channel()
    with assert_checkpoints():
        await channel.inlet.send(1)
    with assert_checkpoints():
        await channel.outlet.receive()
    with assert_checkpoints():
        await channel.inlet.aclose()
    with assert_checkpoints():
        assert [n async for n in channel.outlet] == []
    with assert_checkpoints():
        await channel.outlet.aclose()


def test_the_ends_are_trio_channels():
    channel = open_channel()
    assert isinstance(channel, Poles)
    assert isinstance(channel.inlet, trio.abc.SendChannel)
    assert isinstance(channel.outlet, trio.abc.ReceiveChannel)


@pytest.mark.parametrize(
    ("policy", "kept"),
    [(Linear(), [0, 1, 2, 3]), (Newest(2), [2, 3]), (SwapOne(), [3]), (Latest(9), [3])],
    ids=repr,
)
def test_statistics_are_frozen_and_count_drops(policy, kept):
    channel = open_channel(policy)
    for n in range(4):
        channel.inlet.send_nowait(n)
    statistics = channel.statistics()
    assert statistics == channel.inlet.statistics() == channel.outlet.statistics()
    assert atomically_nowait(channel.outlet.drain) == kept
    assert (statistics.size, statistics.dropped) == (len(kept), 4 - len(kept))
    with pytest.raises(attrs.exceptions.FrozenInstanceError):
        statistics.size = 0


@pytest.mark.parametrize("policy", QUEUES, ids=repr)
def test_a_channel_lets_go_of_what_was_read(policy):
    channel = open_channel(policy)
    channel.inlet.send_nowait({1})
    value = weakref.ref(channel.outlet.receive_nowait())
    assert value() is None


@pytest.mark.parametrize("policy", [Bounded, Newest])
@pytest.mark.parametrize(("n", "error"), [(0, ValueError), (-1, ValueError), ("2", TypeError)])
def test_a_size_is_a_whole_number_from_one(policy, n, error):
    with pytest.raises(error, match=policy.__name__):
        policy(n)


@pytest.mark.parametrize("policy", [8, Linear, None])
def test_open_channel_takes_only_a_policy(policy):
    with pytest.raises(TypeError, match=r"such as Linear\(\)"):
        open_channel(policy)


async def test_a_halt_channel_has_the_ends_of_a_linear_channel():
    channel = open_channel()
    halt = HaltChannel(channel)
    assert (halt.inlet, halt.outlet) == (channel.inlet, channel.outlet)
    halt = open_halt_channel()
    await halt.inlet.send("halt")
    assert await halt.outlet.receive() == "halt"


@pytest.mark.parametrize("wrong", [*map(open_channel, POLICIES[1:]), Linear(), None])
def test_a_halt_channel_refuses_anything_else(wrong):
    with pytest.raises(TypeError, match="use open_halt_channel"):
        HaltChannel(wrong)
