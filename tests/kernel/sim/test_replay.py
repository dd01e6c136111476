import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
import trio
from hypothesis import find, given
from hypothesis import strategies as st

import frontend
from benchmarks import bugs
from benchmarks.bugs import locks_in_opposite_order, lost_update, together
from kernel import TVar, atomically
from kernel.errors import SettingsError
from kernel.sim import (
    Deadlock,
    ScheduleFailure,
    SimulationError,
    explore,
    replay,
    schedules,
    simulate,
)

ROOT = Path(__file__).parents[3]
FAN = """
let a : !int -> !{word: string, mood: "up" | "down" | "flat"} = agent { ... }
let b : !int -> !int = agent { ... }
let c : !int -> !int = agent { ... }
let main : !int -> !json = plumb(input, output) {
  input ; a ; output
  input ; (b * c) ; merge ; output
}"""


def failure_of(fn):
    with pytest.raises(ScheduleFailure) as caught:
        explore(fn)
    return caught.value


def python(hash_seed, *args, input=b""):
    env = {"PYTHONHASHSEED": hash_seed}
    argv = [sys.executable, *map(str, args)]
    return subprocess.run(argv, input=input, env=env, cwd=ROOT, check=True, capture_output=True)


def test_a_trace_shows_tasks_lines_variables_and_preemptions():
    failure = failure_of(partial(locks_in_opposite_order, True))
    assert failure.trace in str(failure)
    assert failure.token in str(failure)
    assert failure.trace.count("(preemption)") == 1
    for part in "hold_both[1] bugs.py:", "atomically(acquire, second)", "waits on b=True":
        assert part in failure.trace


def test_a_value_whose_repr_looks_at_a_variable_does_not_disturb_the_trace():
    class Account:
        def __init__(self):
            self.balance = TVar(3)

        def __repr__(self):
            return f"<{self.balance.value}>"

    async def main():
        assert not await atomically(TVar(Account(), "account").get)

    failure = failure_of(main)
    assert "reads account=<3>" in failure.trace
    assert "did not repeat" not in str(failure)


def test_a_tie_that_a_timeout_wins_replays():
    async def main():
        done = trio.Event()

        async def finish():
            await trio.sleep(1)
            done.set()

        async with trio.open_nursery() as nursery:
            nursery.start_soon(finish)
            with trio.move_on_after(1) as scope:
                await done.wait()
        assert not scope.cancelled_caught, "late"

    failure = failure_of(main)
    assert "(time is now 1)\n(a timeout fires)" in failure.trace
    with pytest.raises(AssertionError, match="late"):
        replay(main, failure.token)


def test_a_failure_that_does_not_repeat_says_so():
    results = iter([False])

    async def main():
        assert next(results, True)

    assert "did not repeat" in str(failure_of(main))


def test_a_token_is_found_and_replayed_alike_in_another_process():
    failure = failure_of(partial(locks_in_opposite_order, True))
    code = """if True:
        import sys
        from benchmarks.bugs import locks_in_opposite_order
        from kernel.sim import *
        fn = lambda: locks_in_opposite_order(True)
        try: explore(fn)
        except ScheduleFailure as failure: print(failure.token)
        try: replay(fn, sys.argv[1])
        except Deadlock as deadlock: print(deadlock)
    """
    printed = python("77", "-c", code, failure.token).stdout.decode()
    assert printed == f"{failure.token}\n{failure.__cause__}\n"


@pytest.mark.parametrize("changed", [partial(lost_update, False), together])
def test_replaying_changed_code_is_loud(changed):
    with pytest.raises(SimulationError, match="diverged"):
        replay(changed, failure_of(partial(lost_update, True)).token)


def test_a_damaged_token_is_refused_and_a_padded_one_is_not():
    fn = partial(lost_update, True)
    token = failure_of(fn).token
    for damaged in ["é", *(token[:end] for end in range(len(token)))]:
        with pytest.raises(SimulationError, match="not a whole token"):
            replay(fn, damaged)
    with pytest.raises(SimulationError, match="version v9"):
        replay(fn, "v9" + token[2:])
    with pytest.raises(AssertionError):
        replay(fn, f" {token}\r\n")


@pytest.mark.parametrize("version", ["v1", "v2"])
def test_a_token_of_another_version_is_refused(version):
    with pytest.raises(SimulationError, match=f"of version {version}.*explore again"):
        replay(
            partial(bugs.lost_update, True), f"{version}.eJyLNjTSMTEwNDM0MLDUiY420jGMjY0FADNXBQg"
        )


async def beside_a_heartbeat(work):
    async def beat():
        while True:
            await trio.sleep(1)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(beat)
        await work()
        nursery.cancel_scope.cancel()


def test_a_deadlock_beside_a_heartbeat_gives_its_tasks_and_a_short_token():
    fn = partial(beside_a_heartbeat, partial(locks_in_opposite_order, True))
    with pytest.raises(ScheduleFailure) as caught:
        explore(fn, max_steps=2000)
    failure = caught.value
    assert str(failure.__cause__).count("atomically(acquire, second)") == 2
    assert "beat" not in str(failure.__cause__)
    assert len(failure.trace.splitlines()) < 100
    with pytest.raises(Deadlock) as again:
        replay(fn, failure.token)
    assert str(again.value) == str(failure.__cause__)


def test_a_long_sleep_beside_a_heartbeat_is_no_deadlock():
    with pytest.raises(SimulationError, match="larger max_steps") as caught:
        explore(partial(beside_a_heartbeat, partial(trio.sleep, 1e6)), max_steps=200)
    assert not isinstance(caught.value, ScheduleFailure)


@pytest.mark.parametrize("most", [0, 3])
def test_shrinking_takes_no_more_runs_than_allowed(most):
    runs = []

    def fn():
        runs.append(None)
        return bugs.dining_philosophers(True)

    with pytest.raises(ScheduleFailure) as caught:
        explore(fn, shrink=most)
    assert len(runs) == caught.value.runs + most + 1  # the last one writes the trace
    with pytest.raises(Deadlock):
        replay(fn, caught.value.token)


@given(schedules())
def test_any_drawn_schedule_is_a_schedule(schedule):
    assert simulate(partial(lost_update, False), schedule=schedule) is None


def test_hypothesis_shrinks_data_and_schedule_together():
    async def deposit(amounts):
        total = TVar(0)

        async def add(amount):
            await atomically(total.set, await atomically(total.get) + amount)

        await together(*(partial(add, amount) for amount in amounts))
        return total.value

    def loses_money(case):
        return simulate(partial(deposit, case[0]), schedule=case[1]) != sum(case[0])

    amounts, schedule = find(st.tuples(st.lists(st.integers(1, 9)), schedules()), loses_money)
    assert amounts == [1, 1]
    assert len(schedule.switches) <= 2  # one would do, but Hypothesis stops at a local minimum


def test_a_seeded_run_is_the_same_byte_for_byte_under_any_hash_seed(tmp_path):
    program, trace = tmp_path / "fan.plumb", tmp_path / "trace"
    program.write_text(FAN)
    args = "run", program, "--provider", "random", "--trace", trace, "--seed"

    def run(seed, hash_seed):
        printed = python(hash_seed, "-m", "frontend", *args, seed, input=b"1\n2\n3\n").stdout
        assert printed.count(b"\n") == 9
        return printed, trace.read_bytes()

    assert run(5, "1") == run(5, "2") != run(6, "2")


def test_a_call_takes_a_seed_from_python():
    call = partial(frontend.compile(FAN).call_sync, 1, provider="random")
    assert call(seed=3) == call(seed=3) != call(seed=4)


def test_a_seed_refuses_a_real_model():
    with pytest.raises(SettingsError, match="cannot call a real model"):
        frontend.compile(FAN).call_sync(
            1, seed=1, provider="openai", model="m", endpoint="http://127.0.0.1:9"
        )


def test_a_run_does_not_see_the_error_that_its_caller_is_handling():
    async def check():
        if sys.exception() is None:
            await trio.lowlevel.checkpoint()
        raise KeyError

    def in_a_generator(token):
        yield replay(check, token)

    try:
        explore(check)
    except ScheduleFailure as failure:
        with pytest.raises(KeyError):
            replay(check, failure.token)
        with pytest.raises(KeyError):
            next(in_a_generator(failure.token))
        assert sys.exception() is failure
    else:
        pytest.fail("no failure was found")
