import gc
import re
import tracemalloc

import pytest
import trio

from kernel import (
    Bounded,
    Broadcast,
    Latest,
    Linear,
    Newest,
    Poles,
    atomically,
    atomically_nowait,
    open_broadcast,
)
from tests.poles.calls import settled, start


async def test_each_subscriber_gets_what_follows_under_its_own_policy():
    news = open_broadcast()
    await news.inlet.send("unheard")
    early, newest, latest = news.subscribe(), news.subscribe(Newest(1)), news.subscribe(Latest(0))
    assert await latest.receive() == 0
    await news.inlet.send(1)
    late = news.subscribe()
    await Poles(news.inlet, late).prefix(int).inlet.send("2")
    got = [await atomically(outlet.drain) for outlet in (early, newest, latest, late)]
    assert got == [[1, 2], [2], [2], [2]]


async def test_a_full_subscriber_blocks_the_whole_write_until_it_leaves(nursery):
    news = open_broadcast()
    before, slow, behind = news.subscribe(), news.subscribe(Bounded(1)), news.subscribe()
    await news.inlet.send(1)
    writer = await start(nursery, news.inlet.write, 2)
    assert (writer.outcome, before.statistics().size) == ("blocked", 1)
    await slow.aclose()
    assert await settled(writer) == [None]
    await news.inlet.send(3)
    assert [await atomically(outlet.drain) for outlet in (before, behind)] == [[1, 2, 3]] * 2


async def test_closing_the_inlet_ends_every_subscriber_and_refuses_writers(nursery):
    news = open_broadcast()
    full = news.subscribe(Bounded(1))
    await news.inlet.send(1)
    reader = await start(nursery, news.subscribe().read)
    writer = await start(nursery, news.inlet.write, 2)
    assert await atomically(news.inlet.is_closed) is False
    await news.inlet.aclose()
    assert await settled(reader, writer) == [trio.EndOfChannel, trio.ClosedResourceError]
    assert await atomically(news.inlet.is_closed) is True
    assert [n async for n in full] == [1]
    for policy in Linear(), Latest(0):
        assert [n async for n in news.subscribe(policy)] == []


async def test_a_broadcast_ends_with_the_last_clone_of_its_inlet():
    news = open_broadcast()
    async with news.inlet.clone() as clone:
        await news.inlet.aclose()
        outlet = news.subscribe()
        with pytest.raises(trio.ClosedResourceError):
            await news.inlet.send(0)
        await clone.send(1)
    assert [n async for n in outlet] == [1]


@pytest.mark.parametrize("writing", [False, True])
async def test_subscribers_that_left_are_forgotten(writing):
    news = open_broadcast()
    tracemalloc.start()
    try:
        for n in range(500):
            async with news.subscribe():
                if writing:
                    await news.inlet.send(n)
        gc.collect()
        assert tracemalloc.get_traced_memory()[0] < 30_000
    finally:
        tracemalloc.stop()


def test_subscribing_or_cloning_inside_a_transaction_is_told_to_come_before_it():
    news = open_broadcast()
    with pytest.raises(RuntimeError, match=r"`subscribe\(\)` .* call it before the transaction"):
        atomically_nowait(lambda tx: news.subscribe())
    with pytest.raises(RuntimeError, match=r"`clone\(\)` .* call it before the transaction"):
        atomically_nowait(lambda tx: news.inlet.clone())


def test_a_subscription_does_not_copy_the_other_subscribers():
    news, others = open_broadcast(), 3000
    for _ in range(others):
        news.subscribe()
    peaks = []
    for _ in range(5):  # one of them may sweep, or grow the list
        tracemalloc.start()
        news.subscribe()
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert min(peaks) < 4 * others  # a copy takes eight bytes for each


def test_the_inlet_has_the_methods_that_its_docstring_lists():
    listed, _ = Broadcast.inlet.__doc__.split("For `statistics`")
    methods = {name for name in dir(open_broadcast().inlet) if not name.startswith("_")}
    assert set(re.findall(r"`(\w+)`", listed)) == methods
