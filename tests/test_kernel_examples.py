import asyncio
import runpy
from contextlib import suppress
from functools import partial
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from kernel import TPromise, atomically, atomically_nowait, sim
from tests.support.tasks import on_both_loops

EXAMPLES = Path(__file__).parent.parent / "examples" / "kernel"

POOL = runpy.run_path(str(EXAMPLES / "connection_pool.py"))

PRINTS = {
    "connection_pool": [
        "opened 1",
        "opened 2",
        "every connection is in use",
        "closed 1",
        "reused 2",
        "closed 2",
    ],
    "select_timeout": [
        "put out the fire",
        "sweep the floor",
        "water the plants",
        "nothing for a second",
    ],
    "paragraphs": ["Boil the water. Warm the pot.", "Wait. Pour."],
    "racing_models": ["Which tea? Green.", "How long? Two minutes.", "exchanges kept: [1, 1]"],
}


def test_every_kernel_example_is_in_the_table():
    assert {path.stem for path in EXAMPLES.glob("*.py")} == {*PRINTS, "replicated_store"}


@pytest.mark.parametrize("name", PRINTS)
async def test_a_kernel_example_prints_what_it_should(name, autojump_clock, capsys):
    await runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"]()
    assert capsys.readouterr().out.splitlines() == PRINTS[name]


def test_the_simulator_finds_the_stores_bug_and_passes_its_fix(capsys):
    store = runpy.run_path(str(EXAMPLES / "replicated_store.py"))
    sim.simulate(partial(store["a_confirmed_write_survives"], False), schedule=sim.Schedule())
    store["main"]()
    assert capsys.readouterr().out.splitlines() == [
        "with the bug: a confirmed write is lost",
        "with the fix: 30 runs pass",
    ]


def test_the_pool_prints_the_same_under_asyncio(capsys):
    asyncio.run(POOL["main"]())
    assert capsys.readouterr().out.splitlines() == PRINTS["connection_pool"]


verbs = st.sampled_from(["borrow", "borrow", "finish", "cancel", "break", "refuse", "settle"])


@on_both_loops
@given(st.lists(st.tuples(verbs, st.integers(0, 5), st.integers(0, 3)), max_size=25))
def test_the_pool_keeps_its_bound_and_loses_nothing(loop, script):
    async def main(tasks):
        live, lent, borrowers, refusals = [], set(), [], []

        class Connection:
            is_broken = False

            def close(self):
                assert self not in lent
                live.remove(self)

        async def connect():
            await tasks.step()
            if refusals:
                raise refusals.pop()
            live.append(Connection())
            assert len(live) <= 2
            return live[-1]

        async def borrow(done):
            with suppress(ConnectionRefusedError):
                async with pool.borrow(1000) as connection:
                    assert connection not in lent
                    assert not connection.is_broken
                    lent.add(connection)
                    try:
                        await atomically(done.get)
                    finally:
                        lent.remove(connection)

        pool = POOL["Pool"](connect, 2)
        for verb, pick, steps in script:
            if verb == "borrow":
                borrowers.append((tasks.start(borrow, done := TPromise()), done))
            elif verb == "refuse":
                refusals.append(ConnectionRefusedError())
            elif verb == "settle":
                await tasks.settle()
            elif verb == "break" and live:
                live[pick % len(live)].is_broken = True
            elif borrowers:
                task, done = borrowers.pop(pick % len(borrowers))
                task.cancel() if verb == "cancel" else atomically_nowait(done.set, None)
            for _ in range(steps):
                await tasks.step()
        for task, _ in borrowers:
            task.cancel()
        await tasks.settle()
        refusals.clear()
        async with pool.borrow(0) as one, pool.borrow(0) as other:
            assert live in ([one, other], [other, one])
            pool.close()
        assert live == []
        with pytest.raises(RuntimeError, match="closed"):
            await borrow(None)

    loop.run(main)
