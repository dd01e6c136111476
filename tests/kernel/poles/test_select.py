import pytest
import trio

from kernel import after, atomically, atomically_nowait, open_broadcast, open_channel, select
from tests.kernel.poles.calls import settled, start


def test_select_takes_one_value_from_the_first_outlet_that_has_one():
    a, b, c = (open_channel() for _ in range(3))
    b.inlet.send_nowait(None)
    c.inlet.send_nowait("c")
    outlets = a.outlet, b.outlet, c.outlet
    assert [atomically_nowait(select, *outlets) for _ in range(2)] == [(1, None), (2, "c")]
    with pytest.raises(trio.WouldBlock):
        atomically_nowait(select, *outlets)


async def test_select_passes_over_ended_channels_until_all_have_ended(nursery):
    a, b = open_channel(), open_channel()
    first, second = [await start(nursery, select, a.outlet, b.outlet) for _ in range(2)]
    await a.inlet.aclose()
    assert await settled(first, second) == ["blocked", "blocked"]
    await atomically(lambda tx: b.inlet.write(tx, "b") or b.inlet.close(tx))
    assert await settled(first, second) == [(1, "b"), trio.EndOfChannel]


def test_no_outlets_have_all_ended():
    with pytest.raises(trio.EndOfChannel):
        atomically_nowait(select)


async def test_select_reads_suffixed_outlets_and_subscribers_and_can_time_out(autojump_clock):
    words, news, timer = open_channel().suffix(len), open_broadcast(), after(5)
    outlets = words.outlet, news.subscribe()
    await news.inlet.send("news")
    await words.inlet.send("word")

    def take(tx):
        return tx.or_else(lambda tx: select(tx, *outlets), timer.wait)

    assert [await atomically(take) for _ in range(3)] == [(0, 4), (1, "news"), None]
    assert trio.current_time() == 5


async def test_select_refuses_a_closed_outlet_and_one_that_has_no_transactions():
    closed, ready = open_channel(), open_channel()
    await closed.outlet.aclose()
    await ready.inlet.send(1)
    with pytest.raises(trio.ClosedResourceError):
        await atomically(select, closed.outlet, ready.outlet)
    with pytest.raises(TypeError, match=r"pass a channel's `\.outlet`"):
        await atomically(select, ready.outlet, trio.open_memory_channel(1)[1])
    assert ready.statistics().size == 1
