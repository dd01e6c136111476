from functools import partial

import pytest

from benchmarks import bugs
from kernel.sim import PCT, Deadlock, Exhaustive, Random, ScheduleFailure, _shrink, explore, replay

each_bug = pytest.mark.parametrize("bug", bugs.BUGS)


@each_bug
def test_the_default_strategy_finds_the_bug_from_each_of_twenty_seeds(bug, monkeypatch):
    monkeypatch.setattr(_shrink, "_EFFORT", 0)  # shrinking is most of the time, and tested below
    assert None not in [bugs.runs_needed(partial(bug, True), seed, None) for seed in range(20)]


@each_bug
def test_the_correct_twin_never_fails(bug):
    # A twin is correct under every schedule, so a false alarm is no matter of rare luck. 200 runs
    # are more than any bug here needs; benchmarks/bugs.py makes 1,000 from each of 20 seeds.
    assert explore(partial(bug, False), runs=200).runs == 200


@pytest.mark.parametrize(
    ("bug", "error", "preemptions"),
    [
        (bugs.lost_update, AssertionError, "1 preemption"),
        (bugs.use_before_initialisation, ExceptionGroup, "1 preemption"),
        (bugs.cleared_between_check_and_use, ExceptionGroup, "1 preemption"),
        (bugs.locks_in_opposite_order, Deadlock, "1 preemption"),
        (bugs.stop_overtakes_the_last_line, AssertionError, "0 preemptions"),
        (bugs.twenty_steps_ahead, ExceptionGroup, "0 preemptions"),
    ],
)
@pytest.mark.parametrize("strategy", [None, Exhaustive(reduce=True)])
def test_a_failure_shrinks_to_the_fewest_preemptions_and_replays(bug, error, preemptions, strategy):
    with pytest.raises(ScheduleFailure, match=f"shrunk to {preemptions}:") as caught:
        explore(partial(bug, True), strategy=strategy)
    assert type(caught.value.__cause__) is error
    with pytest.raises(error):
        replay(partial(bug, True), caught.value.token)


def test_priorities_find_a_long_lead_that_uniform_choice_misses():
    # A uniform choice finds it once in a million runs, and PCT(1) in every second or third.
    fn = partial(bugs.twenty_steps_ahead, True)
    assert explore(fn, runs=100, strategy=Random()).runs == 100
    with pytest.raises(ScheduleFailure):
        explore(fn, runs=30, strategy=PCT(1))
