"""A report shows the user's own lines, and each cancellation from its cause to where it lands."""

import re
from functools import partial

import anyio
import pytest
import trio

from benchmarks.bugs import together
from kernel import TVar, atomically
from kernel.sim import Deadlock, ScheduleFailure, explore, simulate


def trace_of(fn):
    async def main():
        await fn()
        raise AssertionError

    with pytest.raises(ScheduleFailure) as caught:
        explore(main)
    return re.sub(r"test_reports.py:\d+ ", "", caught.value.trace)


def test_a_wait_in_a_library_gives_the_users_line_and_then_the_librarys():
    async def main():
        await anyio.Event().wait()

    both = r"main at test_reports.py:\d+ await anyio.Event\(\).wait\(\)  \(in anyio: \w+.py:\d+ "
    with pytest.raises(Deadlock, match=both):
        simulate(main)


async def in_a_transaction():
    await atomically(lambda tx: tx.check(TVar(False).get(tx)))


async def in_a_sleep():
    await trio.sleep(9)


@pytest.mark.parametrize("wait", [in_a_transaction, in_a_sleep])
def test_a_timeout_shows_where_it_was_set_and_where_it_lands(wait):
    async def main():
        await trio.sleep(1)
        with trio.move_on_after(2):
            await wait()

    trace = trace_of(main)
    assert (
        "(time is now 3)\n(a timeout fires)\n    set by main with trio.move_on_after(2):" in trace
    )
    assert re.search(
        r"main await (atomically|trio.sleep\(9).*\n    is cancelled here, by a t", trace
    )
    assert trace.count("timeout") == 2  # the end of a sleep is none


def test_a_cancel_shows_who_called_it_and_where_it_lands():
    async def main():
        async def victim():
            with scope:
                await trio.sleep_forever()

        async def stop():
            scope.cancel()

        scope = trio.CancelScope()
        await together(victim, stop)

    trace = trace_of(main)
    assert "stop[1] scope.cancel()\n    cancels a scope" in trace
    assert "victim[0] await trio.sleep_forever()\n    is cancelled here, by stop[1]" in trace


def test_an_error_shows_whom_it_cancels():
    async def fail():
        raise ValueError

    trace = trace_of(partial(together, in_a_sleep, fail))
    assert "fail[1] ends\n    raises, which cancels a nursery" in trace
    assert "await trio.sleep(9)\n    is cancelled here, by an error in fail[1]" in trace
