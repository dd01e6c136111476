import asyncio
import random
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from random import randrange
from time import monotonic, sleep

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel.sim import Exhaustive, ScheduleFailure, explore, outcomes, replay, schedules, simulate


def test_every_clock_follows_the_virtual_one():
    async def main():
        await trio.sleep(60)
        sleep(30)
        assert trio.current_time() == monotonic() == time.monotonic() == time.perf_counter() == 90
        assert time.monotonic_ns() == time.perf_counter_ns() == 90 * 10**9
        assert time.time_ns() == time.time() * 10**9
        assert await trio.to_thread.run_sync(lambda: time.monotonic()) == 90
        return datetime.fromtimestamp(time.time(), UTC)

    assert simulate(main) == datetime(2025, 1, 1, 0, 1, 30, tzinfo=UTC)


def test_a_loop_that_watches_the_clock_ends():
    async def main():
        while time.monotonic() < 0.1:
            pass
        return trio.current_time()

    assert 0.1 <= simulate(main) < 0.12


def test_an_asyncio_loop_inside_a_run_keeps_real_time():
    async def main():
        return asyncio.run(asyncio.sleep(0.001, "woke"))

    assert simulate(main) == "woke"


async def draw():
    return random.random(), randrange(10**9), await trio.to_thread.run_sync(random.getrandbits, 32)


def test_the_seed_decides_the_random_numbers():
    draws = [simulate(draw, seed) for seed in range(10)]
    assert draws == [simulate(draw, seed) for seed in range(10)]
    assert len(set(draws)) == 10


def test_a_token_holds_the_random_numbers():
    seen = []

    async def main():
        seen.append(random.random())
        assert seen[-1] > 0.01

    with pytest.raises(ScheduleFailure) as caught:
        explore(main)
    with pytest.raises(AssertionError):
        replay(main, caught.value.token)
    assert seen[-1] == seen[-2] <= 0.01


def test_exhaustive_keeps_to_one_seed_and_says_so():
    seen = set()

    async def main():
        seen.add(await draw())

    found = explore(main, strategy=Exhaustive())
    assert found.complete and "one seed" in found.assumption
    assert "one seed" in repr(outcomes(main))
    assert len(seen) == 1


@pytest.mark.parametrize("error", [None, ValueError, KeyboardInterrupt])
def test_all_is_restored(error):
    def look():
        return time.time, monotonic, randrange, threading.Lock, random.random, random.getstate()

    async def main():
        random.seed(random.random())
        if error:
            raise error

    before = look()
    with suppress(ValueError, KeyboardInterrupt):
        simulate(main)
    assert look() == before


def test_another_thread_keeps_its_clock_and_its_random_numbers():
    go, seen = threading.Event(), []

    def other():
        go.wait()
        seen.extend([time.time(), random.random()])

    async def main():
        random.random()
        go.set()
        thread.join()

    (thread := threading.Thread(target=other)).start()
    expected, start = random.Random(), time.time()
    expected.setstate(random.getstate())
    simulate(main)
    assert start <= seen[0] <= time.time()
    assert seen[1] == expected.random()


def test_a_mock_stays_in_place(monkeypatch):
    async def main():
        return time.time()

    monkeypatch.setattr(time, "time", lambda: 7.0)
    assert simulate(main) == time.time() == 7


def test_a_module_acts_alike_in_the_run_that_imports_it_and_after(tmp_path, monkeypatch):
    (tmp_path / "late.py").write_text(
        "import random, threading, time\n"
        "SALT, LOCK = random.random(), threading.RLock()\n"
        "class Watch:\n    now = time.monotonic\n"
    )
    monkeypatch.syspath_prepend(tmp_path)

    async def main():
        import late

        await trio.to_thread.run_sync(lambda: late.LOCK.acquire() and late.LOCK.release())
        return random.random(), late.Watch().now()

    assert simulate(main, 3) == simulate(main, 3)
    assert monotonic() <= sys.modules.pop("late").Watch().now()


@settings(max_examples=10, deadline=10_000)
@given(schedules(), st.data())
def test_hypothesis_keeps_its_own_time(schedule, data):
    async def main():
        await trio.sleep(seconds := data.draw(st.integers(10**3, 10**6)))
        assert round(time.monotonic()) == seconds

    simulate(main, schedule=schedule)
