"""Decides which calls a resume must make again, so that it does not replay a failure."""

from __future__ import annotations

import re
from collections import deque
from collections.abc import Iterable

import attrs

from ..door import Site
from ..errors import RunError
from ..net import Each, Plan, With, plan_of
from ._store import Store

_MAX_RECENT = 1000  # failed calls to remember, in case one of them ends the run


@attrs.frozen
class _Failure:
    """A failed call, and the positions in the order at which it started and ended."""

    id: int
    start: int
    end: int
    reason: str


def is_caught(plan: Plan, path: str) -> bool:
    """Whether a failure at `path` goes to a `try`, a `race` or a tool's model, not to the top."""
    for node in plan.nodes:
        if around := re.match(rf"{re.escape(node.node.path)}(\[\d+\])?/", path):
            if isinstance(node.stage, Each | With):
                return is_caught(plan_of(node.stage.network), path[around.end() :])
            return True
    return False


class Failures:
    """The failures of one run.

    The first failure to reach the top cancels other steps, which may hold failures of their own.
    So each one stays open until a step around it has dealt with it, or has been abandoned.
    """

    def __init__(self, store: Store, run: int, writes: bool) -> None:
        self._store = store
        self._run = run
        self._writes = writes
        self._cut: int | None = None  # for the next resume
        self._recent: deque[_Failure] = deque(maxlen=_MAX_RECENT)
        self._open: dict[int, Site] = {}  # by the call's id

    def call_failed(self, site: Site, start: int, reason: str, *, is_new: bool) -> None:
        assert site.record.receipt is not None
        id, end = site.record.receipt
        self._recent.append(_Failure(id, start, end, reason))
        self._open[id] = site
        if is_new and self._cut is not None:
            self._store.put("spoil", id)

    def gave_up(self, sites: Iterable[Site | None]) -> None:
        self._open |= {
            site.record.receipt[0]: site for site in sites if site and site.record.receipt
        }

    def step_ended(self, path: str) -> None:
        self._close(path)

    def step_abandoned(self, path: str) -> None:
        self._spoil(self._close(path))

    def failed(self, error: RunError) -> None:
        self._spoil(error._calls)

    def _close(self, path: str) -> list[Site]:
        """Forget the open failures at `path` and within it, and return them."""
        if not self._open:
            return []
        within = f"{path}/", f"{path}["
        ids = [id for id, s in self._open.items() if s.path == path or s.path.startswith(within)]
        return [self._open.pop(id) for id in ids]

    def _spoil(self, sites: Iterable[Site]) -> None:
        """Mark these calls to be made again, and cut the order where the first of them ended."""
        ends = dict(site.record.receipt for site in sites if site.record.receipt is not None)
        if not (ends and self._writes):
            return
        # An outage fails many calls at once, and a `try` may have caught some of them.
        starts: dict[str, int] = {}
        for call in self._recent:
            if call.id in ends:
                starts[call.reason] = min(call.start, starts.get(call.reason, call.start))
        for call in self._recent:
            if call.reason in starts and call.end >= starts[call.reason]:
                ends[call.id] = call.end
        for id in ends:
            self._store.put("spoil", id)
        self._cut = min(ends.values()) if self._cut is None else min(self._cut, *ends.values())
        self._store.put("cut", self._cut, self._run)
