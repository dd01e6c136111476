"""The size of a history, with a worker in this process and the limits lowered."""

import pytest
import trio

import frontend
from frontend._servers.temporal import budget, record

COUNTDOWN = frontend.compile("""
let step : !int -> !int = agent { prompt: "Say it again." }
let main : !int -> !int = plumb(input, output) {
  input ; step
  step ; filter(. > 0) ; map(. - 1) ; step
  step ; filter(. <= 0) ; output
}
""")
SCRIPT = {"step": [{"$repeat": "$echo"}]}


@pytest.mark.parametrize(("limit", "most"), [("MOST_SIGNALS", 20), ("MOST_BYTES", 20_000)])
async def test_an_input_that_outgrows_its_history_fails_with_the_remedy(
    cluster, monkeypatch, caplog, limit, most
):
    monkeypatch.setattr(record, limit, most)
    async with cluster.working() as options:
        assert await COUNTDOWN.call(1, script=SCRIPT, **options) == [0]
        with pytest.raises(frontend.RunError) as failure:
            await COUNTDOWN.call(50, script=SCRIPT, **options)
    assert failure.value.reason == "limit"
    assert "outgrown a Temporal history" in caplog.text


@pytest.mark.parametrize(
    ("module", "limit", "most", "calls"),
    [
        pytest.param(record, "PAYLOAD_BYTES", 100, 2, id="a record takes many signals"),
        pytest.param(budget, "_MOST_EVENTS", 30, 4, id="the budget outlives its history"),
    ],
)
async def test_a_stopped_input_goes_on_with_just_one_more_call(
    cluster, monkeypatch, module, limit, most, calls
):
    monkeypatch.setattr(module, limit, most)
    async with cluster.working() as options:
        with pytest.raises(frontend.BudgetSpent):
            await COUNTDOWN.call(calls, script=SCRIPT, max_calls=calls, **options)
        assert await COUNTDOWN.call(calls, script=SCRIPT, max_calls=calls + 1, **options) == [0]


async def test_a_hold_that_nobody_renews_is_counted_but_not_waited_for(cluster, monkeypatch):
    async def die(self, *_):
        """As a worker that is killed during its call, and whose input finds no free slot."""
        self._holds.clear()

    monkeypatch.setattr(budget, "_LEASE", 0.2)
    monkeypatch.setattr(budget.SharedBudget, "_settle", die)
    script = {"step": [{"$after": 0.3, "reply": "$echo"}, "$echo"]}  # the first outlasts a lease
    async with cluster.working() as options:
        with trio.fail_after(30), pytest.raises(frontend.BudgetSpent, match="--max-tokens 500"):
            await COUNTDOWN.call(1, script=script, max_tokens=500, **options)
