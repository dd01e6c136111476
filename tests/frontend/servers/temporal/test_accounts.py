"""Which batches share an account, and how its ledger answers many workers."""

from contextlib import suppress
from datetime import timedelta
from pathlib import Path

import attrs
import pytest
import trio
import trio.testing
from temporalio.client import Client

import frontend
from frontend._runtime import TemporalTarget
from frontend._servers.temporal import budget, submit
from frontend._servers.temporal.connection import on_loop, open_connection
from kernel._doors.budget import Account, Ask, Claim

ECHO = frontend.compile('let main : !int -> !int = agent { prompt: "Again.", max_tokens: 100 }')
SCRIPT = {"main": ["$echo"]}


async def outputs(inputs, script=SCRIPT, **options):
    found = []
    with suppress(frontend.BudgetSpent):
        async with ECHO.open(script=script, **options) as batch:
            with suppress(frontend.BudgetSpent):  # the outlet raises it too, after the outputs
                await batch.inlet.send_batch(inputs)
            await batch.inlet.aclose()
            async for output in batch.outlet:
                found.append(output)
    return found


async def test_batches_that_begin_alike_each_keep_their_own_account(cluster):
    async with cluster.working() as options:
        options |= {"jobs": 1}
        assert await outputs([1, 2, 3, 4], max_calls=2, **options) == [1, 2]
        assert await outputs([1, 2, 5, 6, 7], max_calls=2, **options) == [1, 2, 5, 6]
        assert await outputs([1, 2, 3, 8], max_calls=0, **options) == [1, 2]
        assert await outputs([1, 2, 3, 4], max_calls=3, **options) == [1, 2, 3]
        assert await outputs([1, 2, 5, 6, 7], max_calls=2, **options) == [1, 2, 5, 6]


async def test_added_inputs_share_the_account_only_of_a_named_batch(cluster):
    async with cluster.working() as options:
        options |= {"jobs": 1, "max_calls": 2}
        for name, second in (None, [1, 2, 3, 4]), ("named", [1, 2]):
            assert await outputs([1, 2], batch=name, **options) == [1, 2]
            assert await outputs([1, 2, 3, 4], batch=name, **options) == second
        assert await outputs([5], batch="named", **options) == []


@pytest.mark.parametrize(
    ("name", "account"),
    [
        (None, "plumb-3c38ae85311bd2d9de32-account-733f42b1faa079f2"),
        ("named", "plumb-84953920e051d9c22330-account"),
    ],
)
async def test_accounts_have_the_names_of_format_3(cluster, name, account):
    async with attrs.evolve(cluster, queue="format-3").working() as options:
        assert await outputs([1, 2], max_calls=2, batch=name, **options) == [1, 2]
    async with open_connection(TemporalTarget(cluster.address)) as connection:
        assert await on_loop(connection.open_run, account)


async def test_a_named_batch_answers_a_sender_that_waits_for_each_output(cluster):
    async with (
        cluster.working() as options,
        ECHO.open(script=SCRIPT, max_calls=2, batch="named", **options) as batch,
    ):
        for value in 1, 2:
            await batch.inlet.send(value)
            assert await batch.outlet.receive() == value


async def test_a_batch_that_waits_for_the_end_of_its_input_says_so(cluster, monkeypatch, caplog):
    monkeypatch.setattr(submit, "_SILENCE", 0)
    async with (
        cluster.working() as options,
        ECHO.open(script=SCRIPT, max_calls=2, **options) as batch,
    ):
        await batch.inlet.send_batch([1, 2])
        await trio.testing.wait_all_tasks_blocked(0.01)
        await batch.inlet.aclose()
        assert [output async for output in batch.outlet] == [1, 2]
    assert "name the batch with --batch" in caplog.text


@pytest.mark.parametrize("flags", [(), ("--max-calls", 1), ("--max-calls", 1, "--batch", "b")])
def test_a_bad_first_line_fails_alone(staffed, flags):
    Path("p.plumb").write_text("let main : !int -> !int = map(. + 1)")
    assert staffed.run("p.plumb", *flags, stdin="x\n2\n").values == [3]


async def test_two_workers_queue_for_a_tight_budget_without_any_update(cluster, monkeypatch):
    histories, start = [], Client.start_workflow

    async def watched(self, *args, **options):
        handle = await start(self, *args, **options)
        if options.get("start_signal"):
            histories.append(handle.id)
        return handle

    monkeypatch.setattr(Client, "start_workflow", watched)
    inputs = list(range(16))  # there is room for two requests at a time
    async with cluster.working(8), cluster.working(8) as options:
        assert await outputs(inputs, jobs=16, max_tokens=330, **options) == inputs
    assert len(histories) == len(inputs)
    async with open_connection(TemporalTarget(cluster.address)) as connection:
        handle = connection.client.get_workflow_handle(histories[0])
        history = await on_loop(handle.fetch_history)
    accepted = "workflow_execution_update_accepted_event_attributes"
    assert not any(event.HasField(accepted) for event in history.events)


@pytest.mark.parametrize("is_dead", [True, False], ids=["a dead worker", "a cancelled call"])
async def test_a_grant_that_reaches_nobody_costs_nothing(cluster, monkeypatch, is_dead):
    """Another's request gets to the ledger first, and is granted the whole budget."""
    monkeypatch.setattr(budget, "_PICKUP", timedelta(seconds=1))
    ask = Ask("lost", 2, {"--max-tokens": Claim(200, 100, 1)}, 1, 100)

    open_ledger = budget.open_ledger

    async def overtaken(connection, id, opening, request):
        monkeypatch.setattr(budget, "open_ledger", open_ledger)
        lost = budget.Request(ask, "lost", "nobody" if is_dead else request.mailbox, 600)
        await open_ledger(connection, id, Account(), lost)
        await open_ledger(connection, id, opening, request)

    monkeypatch.setattr(budget, "open_ledger", overtaken)
    async with cluster.working() as options:
        with trio.fail_after(30):
            assert await outputs([1, 2], jobs=1, max_calls=2, max_tokens=200, **options) == [1, 2]
