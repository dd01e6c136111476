"""The size of a history, with a worker in this process and the limits lowered."""

from contextlib import asynccontextmanager

import pytest
import trio

import frontend
from frontend._place import Place
from frontend._temporal import ledger, record
from frontend._temporal.permits import Permits
from frontend._temporal.worker import serve

COUNTDOWN = frontend.compile("""
let step : !int -> !int = agent { prompt: "Say it again." }
let main : !int -> !int = plumb(input, output) {
  input ; step
  step ; filter(. > 0) ; map(. - 1) ; step
  step ; filter(. <= 0) ; output
}
""")
SCRIPT = {"step": [{"$repeat": "$echo"}]}


@asynccontextmanager
async def working(cluster):
    """Gives the options that reach the worker."""
    place = Place(cluster.address, task_queue=cluster.queue)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(serve, place, Permits.of([], [], []), 4, 16, lambda: None)
        yield {"each": True, "temporal": cluster.address, "task_queue": cluster.queue}
        nursery.cancel_scope.cancel()


@pytest.mark.parametrize(("limit", "most"), [("MOST_SIGNALS", 20), ("MOST_BYTES", 20_000)])
async def test_an_input_that_outgrows_its_history_fails_with_the_remedy(
    cluster, monkeypatch, caplog, limit, most
):
    monkeypatch.setattr(record, limit, most)
    async with working(cluster) as options:
        assert await COUNTDOWN.call(1, script=SCRIPT, **options) == [0]
        with pytest.raises(frontend.RunError) as failure:
            await COUNTDOWN.call(50, script=SCRIPT, **options)
    assert failure.value.reason == "limit"
    assert "outgrown a Temporal history" in caplog.text


async def test_a_record_that_takes_many_signals_is_read_back_whole(cluster, monkeypatch):
    monkeypatch.setattr(record, "PAYLOAD_BYTES", 100)
    async with working(cluster) as options:
        with pytest.raises(frontend.BudgetSpent):
            await COUNTDOWN.call(2, script=SCRIPT, max_calls=2, **options)
        assert await COUNTDOWN.call(2, script=SCRIPT, max_calls=3, **options) == [0]


async def test_the_budget_outlives_the_history_of_its_workflow(cluster, monkeypatch):
    monkeypatch.setattr(ledger, "_MOST_UPDATES", 3)
    async with working(cluster) as options:
        with pytest.raises(frontend.BudgetSpent):
            await COUNTDOWN.call(4, script=SCRIPT, max_calls=4, **options)
        assert await COUNTDOWN.call(4, script=SCRIPT, max_calls=5, **options) == [0]


async def test_a_hold_that_nobody_renews_is_counted_but_not_waited_for(cluster, monkeypatch):
    async def die(*_):
        """As a worker that is killed during its call, and whose input finds no free slot."""

    monkeypatch.setattr(ledger, "_LEASE", 0.2)
    monkeypatch.setattr(ledger.SharedBudget, "_release", die)
    script = {"step": [{"$after": 0.3, "reply": "$echo"}, "$echo"]}  # the first outlasts a lease
    async with working(cluster) as options:
        with trio.fail_after(30), pytest.raises(frontend.BudgetSpent, match="--max-tokens 500"):
            await COUNTDOWN.call(1, script=script, max_tokens=500, **options)
