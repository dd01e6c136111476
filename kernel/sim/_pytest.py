"""The pytest plugin: `@pytest.mark.explore(...)` runs an async test under many schedules."""

from __future__ import annotations

import inspect
from collections.abc import Generator
from functools import partial, wraps
from typing import Any

import pytest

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


@pytest.hookimpl(wrapper=True)
def pytest_pycollect_makeitem() -> Generator[None, Any, Any]:
    # Before pytest-trio looks for async tests, so that it finds a plain one and leaves it alone.
    made = yield
    for item in made if isinstance(made, list) else [made]:
        is_async = isinstance(item, pytest.Function) and inspect.iscoroutinefunction(item.obj)
        if is_async and (mark := item.get_closest_marker("explore")):
            item.obj = _explored(item, mark)
    return made


def _explored(item: pytest.Function, mark: pytest.Mark) -> Any:
    test = item.obj

    @wraps(test)
    def run(**fixtures: Any) -> None:
        fn = wraps(test)(partial(test, **fixtures))
        if token := item.config.getoption("--replay-schedule"):
            replay(fn, token)
            return
        try:
            explore(fn, *mark.args, **mark.kwargs)
        except ScheduleFailure as failure:
            if isinstance(failure.__cause__, pytest.skip.Exception | pytest.xfail.Exception):
                raise failure.__cause__ from None
            failure.add_note(f"Or: pytest {item.nodeid!r} --replay-schedule {failure.token}")
            raise

    return run
