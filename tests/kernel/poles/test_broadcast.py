import gc
import tracemalloc
from contextlib import suppress

import pytest
import trio

from kernel import (
    Bounded,
    Latest,
    Linear,
    Newest,
    Poles,
    Priority,
    atomically,
    atomically_nowait,
    open_broadcast,
)
from tests.kernel.poles.calls import settled, start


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


def test_subscribing_without_the_transaction_or_cloning_in_it_names_the_remedy():
    news = open_broadcast()
    with pytest.raises(RuntimeError, match=r"`subscribe\(tx, policy\)`"):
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


def test_a_subscription_commits_or_is_undone_with_its_transaction():
    news = open_broadcast()

    def undone(tx):
        news.subscribe(tx, Bounded(1))
        news.inlet.write(tx, "fills it")
        tx.retry()

    def kept(tx):
        news.inlet.write(tx, "before")
        outlet = news.subscribe(tx, policy=Bounded(1))
        news.inlet.write(tx, "after")
        return outlet

    outlet = atomically_nowait(lambda tx: tx.or_else(undone, kept))
    assert atomically_nowait(news.subscriber_count) == 1
    assert atomically_nowait(outlet.drain) == ["after"]
    news.inlet.send_nowait("room again")


async def test_the_count_follows_subscribers_and_can_be_waited_for(nursery):
    news = open_broadcast()
    two = await start(nursery, lambda tx: tx.check(news.subscriber_count(tx) == 2))
    first, _ = news.subscribe(), news.subscribe()
    assert await settled(two) == [None]
    clone, counts = first.clone(), []
    for end in first, clone, news.inlet:
        await end.aclose()
        counts.append(await atomically(news.subscriber_count))
    assert counts == [2, 1, 0]


async def test_a_blocked_writer_runs_again_only_when_the_last_subscriber_has_room(nursery):
    news = open_broadcast()
    outlets = [news.subscribe(Bounded(1)) for _ in range(20)]
    await news.inlet.send(1)
    writer = await start(nursery, news.inlet.write, 2)
    assert [await outlet.receive() for outlet in outlets * 2] == [1] * 20 + [2] * 20
    assert writer.attempts == 2


def test_a_value_that_one_subscriber_refuses_reaches_none():
    news = open_broadcast()
    plain, ordered = news.subscribe(), news.subscribe(Priority())

    def write_all(tx):
        for value in 2, "two", 1:
            with suppress(TypeError):
                news.inlet.write(tx, value)
        return plain.drain(tx), ordered.drain(tx)

    assert atomically_nowait(write_all) == ([2, 1], [1, 2])
