"""Runs a test that is marked `explore`. The plugin imports this when it meets the first one."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial, wraps
from shlex import quote
from typing import Any

import pytest

from .._util import leaves
from ._errors import ScheduleFailure
from ._explore import explore, replay


def explore_test(
    item: pytest.Function,
    mark: pytest.Mark,
    test: Callable[..., Any],
    args: tuple[Any, ...],
    fixtures: dict[str, Any],
) -> None:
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
