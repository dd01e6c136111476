"""Runs one driver against the release that is first on the path, and prints what happened.

python -m benchmarks.libraries.sample MODULE:FUNCTION simulated|plain SEEDS RUNS
"""

import json
import sys
from collections.abc import Awaitable, Callable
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
        error = name_of(failure.__cause__)
        if replayed(test, failure.token) != error:
            raise RuntimeError(f"seed {seed} does not replay") from failure
        return failure.runs, error
    except SimulationError as refusal:
        print(refusal, file=sys.stderr)
        return None, "refused"
    return None, ""


def replayed(test: Test, token: str) -> str:
    try:
        replay(test, token)
    except Exception as error:
        return name_of(error)
    return ""


def plain(test: Test, seed: int, runs: int) -> Finding:
    """trio shuffles its tasks by itself, and takes no seed."""
    for run in range(1, runs + 1):
        try:
            trio.run(test)
        except Exception as error:
            return run, name_of(error)
    return None, ""


def load(driver: str) -> Test:
    module, function = driver.split(":")
    body = getattr(import_module(f"benchmarks.libraries.drivers.{module}"), function)

    async def test() -> None:
        with trio.fail_after(5):
            await body()

    return test


if __name__ == "__main__":
    driver, way, seeds, runs = sys.argv[1:]
    search = {"simulated": simulated, "plain": plain}[way]
    print(json.dumps([search(load(driver), seed, int(runs)) for seed in range(int(seeds))]))
