"""A process may die after any flush, under any schedule, and more than once."""

import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.journal.lives import PROGRAMS, Bench, World

TROUBLES = [None, "budget", "nobody", "outage", "nonsense"]
FAILURES = "outage", "nonsense"


def starts(whole, part):
    return whole[: len(part)] == part


def survive(name, seed, simulated, each, troubles):
    chance = random.Random(seed)
    bench, changes, shown = Bench(name, chance, simulated, each), [], []
    has_failed = False
    for trouble in troubles:
        life = bench.run(changes, World(chance, trouble, chance.randrange(8)))
        has_failed |= trouble in FAILURES
        whole = bench.replay(changes + life.changes())
        assert starts(whole.outputs, life.outputs) or each
        assert (whole.error is None) == (life.error is None) or each
        if not (has_failed or each):
            assert whole.outputs == life.outputs
            assert starts(life.outputs, shown)
        # A failed run is mended only once its failure is on the disk.
        dies = life.flushes and trouble not in FAILURES and chance.random() < 0.7
        last = chance.randrange(len(life.flushes)) if dies else None
        shown = life.outputs if last is None else life.outputs[: life.shown[last]]
        changes += life.changes(last)
        assert starts(bench.replay(changes).outputs, shown) or each

    last = bench.run(changes, World(chance))
    if last.error is not None and has_failed:  # one failure can hide another, for one more resume
        changes += last.changes()
        last = bench.run(changes, World(chance))
    assert last.error is None
    assert PROGRAMS[name][2](last.outputs) or (each and name == "lossy")
    assert starts(last.outputs, shown) or has_failed or each
    changes += last.changes()
    if not has_failed:
        done = Counter(place(change) for change in finished(changes))
        assert max(done.values()) == 1
    for again in bench.replay(changes), bench.run(changes, world := World(chance)):
        assert (again.outputs, again.error, again.flushes) == (last.outputs, None, [])
    assert world.asked == []


def finished(changes):
    started = {given[0]: given for change, given in changes if change == "start"}
    return [started[g[3]] for change, g in changes if change == "finish" and g[1] == "done"]


def place(start):
    return start[1:4]


@pytest.mark.parametrize("name", PROGRAMS)
@settings(max_examples=4)
@given(
    seed=st.integers(0),
    simulated=st.booleans(),
    each=st.booleans(),
    troubles=st.lists(st.sampled_from(TROUBLES), min_size=1, max_size=3),
)
def test_a_run_survives_crashes_and_troubles_and_repeats_no_finished_call(
    name, seed, simulated, each, troubles
):
    survive(name, seed, simulated, each, troubles)


@pytest.mark.parametrize("name", ["race", "each", "try"])
def test_a_journal_that_ends_at_any_flush_replays_a_part_of_the_outputs(name):
    chance = random.Random(0)
    bench = Bench(name, chance, simulated=True, each=False)
    life = bench.run([], World(chance, "outage", 7))
    for last in range(len(life.flushes)):
        outputs = bench.replay(life.changes(last)).outputs
        assert starts(life.outputs, outputs)
        assert len(outputs) >= life.shown[last]
