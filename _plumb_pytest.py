"""The pytest plugin: `@pytest.mark.explore(...)` runs an async test under many schedules.

pytest loads this wherever the package is installed. It stands outside `kernel`, so that a project
with no such test imports neither the kernel nor trio.
"""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any

import pytest


def pytest_addoption(parser: pytest.Parser) -> None:
    parser.addoption(
        "--replay-schedule",
        metavar="TOKEN",
        help="run each test that is marked `explore` once, under the schedule of this token",
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "explore(runs=1000, seed=0, strategy=None): run under many simulated schedules"
    )


def pytest_itemcollected(item: pytest.Item) -> None:
    # Before pytest-trio looks for async tests, so that it finds a plain one and leaves it alone.
    mark = item.get_closest_marker("explore")
    if mark is None or not isinstance(item, pytest.Function):
        return
    holder, name = item, "obj"
    if hasattr(item.obj, "hypothesis"):
        holder, name = item.obj.hypothesis, "inner_test"
    if inspect.iscoroutinefunction(test := getattr(holder, name)):
        setattr(holder, name, _explored(test, item, mark))


def _explored(test: Callable[..., Any], item: pytest.Function, mark: pytest.Mark) -> Any:
    @wraps(test)
    def run(*args: Any, **fixtures: Any) -> None:
        __tracebackhide__ = True
        from kernel.sim._pytest import explore_test

        explore_test(item, mark, test, args, fixtures)

    # Or pytest-trio fails a test that has its mark too, for not being async.
    run._trio_test_runner_wrapped = True  # type: ignore[attr-defined]
    return run
