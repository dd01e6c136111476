"""A process may die after any flush, under any schedule, and more than once."""

import random
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel.errors import BudgetSpent, OperatorNeeded
from tests.kernel.journal.lives import INPUTS, PROGRAMS, Bench, World

TROUBLES = [None, "budget", "nobody", "outage", "nonsense"]
FAILURES = "outage", "nonsense"


def starts(whole, part):
    return whole[: len(part)] == part


def holds(whole, part):
    """Whether `whole` has all of `part`, in order."""
    rest = iter(whole)
    return all(value in rest for value in part)


def ending(error):
    """What decides the exit code."""
    return error and (isinstance(error, OperatorNeeded), error.reason == "limit")


def survive(name, seed, simulated, each, troubles):
    chance = random.Random(seed)
    bench, changes, shown = Bench(name, chance, simulated, each), [], []
    has_failed = False
    # In a batch an unfinished input's outputs may yet grow, ahead of those of later inputs.
    extends = holds if each else starts
    for trouble in troubles:
        life = bench.run(changes, World(chance, trouble, chance.randrange(8)))
        has_failed |= trouble in FAILURES
        whole = bench.replay(changes + life.changes())
        assert starts(whole.outputs, life.outputs)
        assert ending(whole.error) == ending(life.error)
        if not has_failed:
            assert extends(whole.outputs, shown)
            # A batch whose budget is spent starts no further input, even one that is recorded.
            if not (each and isinstance(life.error, BudgetSpent)):
                assert whole.outputs == life.outputs
        # A failed run is mended only once its failure is on the disk.
        dies = life.flushes and trouble not in FAILURES and chance.random() < 0.7
        last = chance.randrange(len(life.flushes)) if dies else None
        shown = life.outputs if last is None else life.outputs[: life.shown[last]]
        changes += life.changes(last)
        assert extends(bench.replay(changes).outputs, shown)

    last = bench.run(changes, World(chance))
    assert last.error is None
    assert PROGRAMS[name][2](last.outputs)
    if each and name == "lossy":  # each input has a buffer to itself
        assert last.outputs == INPUTS
    changes += last.changes()
    if not has_failed:
        assert extends(last.outputs, shown)
        done = Counter(place(change) for change in finished(changes))
        assert max(done.values()) == 1
    for again in bench.replay(changes), bench.run(changes, world := World(chance)):
        assert (again.outputs, again.error, again.flushes) == (last.outputs, None, [])
    assert world.asked == []


def finished(changes):
    started = {given[0]: given for change, given in changes if change == "begin"}
    return [started[g[3]] for change, g in changes if change == "finish" and g[1] == "done"]


def place(start):
    return start[1:4]


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("each", [False, True], ids=["run", "batch"])
@settings(max_examples=3)
@given(
    seed=st.integers(0),
    simulated=st.booleans(),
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
