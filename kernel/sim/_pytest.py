"""The pytest plugin: `@pytest.mark.explore(...)` runs an async test under many schedules."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import partial, wraps
from shlex import quote
from typing import Any

import pytest

from .._nursery import leaves
from ._errors import ScheduleFailure
from ._explore import explore, replay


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
        for name, value in fixtures.items():
            if type(value).__name__ == "TrioFixture":
                pytest.fail(f"each schedule is a trio run of its own: make {name} inside the test")
        fn = wraps(test)(partial(test, *args, **fixtures))
        if token := item.config.getoption("--replay-schedule"):
            replay(fn, token)
            return
        try:
            explore(fn, *mark.args, **mark.kwargs)
        except ScheduleFailure as failure:
            error, *others = leaves(failure.__cause__)
            if not others and isinstance(error, pytest.skip.Exception | pytest.xfail.Exception):
                raise error from None
            failure.add_note(f"Or: pytest {quote(item.nodeid)} --replay-schedule {failure.token}")
            raise failure.with_traceback(None) from failure.__cause__  # without explore's frames

    # Or pytest-trio fails a test that has its mark too, for not being async.
    run._trio_test_runner_wrapped = True  # type: ignore[attr-defined]
    return run
