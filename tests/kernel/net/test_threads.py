"""Plain functions do not queue for trio's 40 shared threads, or take them from others."""

import threading

import trio

from kernel.net import Each, Function, Race

from .running import chain


async def test_two_hundred_plain_functions_run_at_once():
    all_here = threading.Barrier(200)
    network = chain(Each(chain(Function(lambda _: all_here.wait(30))), jobs=200))
    (places,) = await network.call([None] * 200)
    assert sorted(places) == list(range(200))


async def test_abandoned_losers_hold_nobody_up():
    started, over = threading.Semaphore(0), threading.Event()

    def lose(value):
        started.release()
        over.wait(30)

    def win(value):
        return started.acquire(timeout=30)

    try:
        async with chain(Race((chain(Function(lose)), chain(Function(win))))).open() as run:
            assert [await run.exchange(n) for n in range(60)] == [True] * 60
        assert trio.to_thread.current_default_thread_limiter().borrowed_tokens == 0
    finally:
        over.set()
