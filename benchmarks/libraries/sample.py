"""Runs one driver against the release that is first on the path, and prints what happened.

python -m benchmarks.libraries.sample MODULE:FUNCTION simulated|plain|paused SEEDS RUNS
"""

import json
import random
import sys
import time
import traceback
from collections.abc import Awaitable, Callable
from functools import partial
from importlib import import_module

import trio

from kernel.sim import ScheduleFailure, SimulationError, explore, replay

Test = Callable[[], Awaitable[None]]
Finding = tuple[int | None, str]
"""The number of the first run that failed, if one did, and the error."""


def name_of(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return type(error).__name__


def simulated(test: Test, seed: int, runs: int) -> Finding:
    try:
        explore(test, runs, seed, shrink=0)
    except ScheduleFailure as failure:
        print(failure, file=sys.stderr)
        assert failure.__cause__ is not None
        error, token, runs = name_of(failure.__cause__), failure.token, failure.runs
    except SimulationError as refusal:
        print(refusal, file=sys.stderr)
        return None, "refused"
    else:
        return None, ""
    # Not in the handler above, as trio-websocket acts on `sys.exc_info()`.
    if (again := replayed(test, token)) != error:
        raise RuntimeError(f"seed {seed} replays as {again or 'a success'}, not {error}")
    return runs, error


def replayed(test: Test, token: str) -> str:
    try:
        replay(test, token)
    except Exception as error:
        return name_of(error)
    return ""


class Pauses(trio.abc.Clock, trio.abc.Instrument):
    """Real time on a busy machine: one step in 25 seems to take up to 60 ms."""

    def __init__(self, chance: random.Random) -> None:
        self._chance = chance
        self._lost = 0.0

    def start_clock(self) -> None:
        pass

    def current_time(self) -> float:
        return time.perf_counter() + self._lost

    def deadline_to_sleep_time(self, deadline: float) -> float:
        return deadline - self.current_time()

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        if self._chance.random() < 1 / 25:
            self._lost += self._chance.uniform(0, 0.06)


def first_failure(run: Callable[[], None], runs: int) -> Finding:
    for number in range(1, runs + 1):
        try:
            run()
        except Exception as error:
            traceback.print_exception(error)
            return number, name_of(error)
    return None, ""


def plain(test: Test, seed: int, runs: int) -> Finding:
    """trio shuffles its tasks by itself, and takes no seed."""
    return first_failure(partial(trio.run, test), runs)


def paused(test: Test, seed: int, runs: int) -> Finding:
    clock = Pauses(random.Random(seed))
    return first_failure(partial(trio.run, test, clock=clock, instruments=[clock]), runs)


def load(driver: str) -> Test:
    module, function = driver.split(":")
    body = getattr(import_module(f"benchmarks.libraries.drivers.{module}"), function)

    async def test() -> None:
        with trio.fail_after(5):
            await body()

    return test


if __name__ == "__main__":
    driver, way, seeds, runs = sys.argv[1:]
    search = {"simulated": simulated, "plain": plain, "paused": paused}[way]
    print(json.dumps([search(load(driver), seed, int(runs)) for seed in range(int(seeds))]))
