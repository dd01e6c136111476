"""A schedule as data, and as a token."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Iterable, Sequence
from itertools import pairwise
from typing import TYPE_CHECKING, final

import attrs

from ._clock import Clock
from ._errors import SimulationError
from ._steps import Outcome, Ready, Scheduler, Step, TaskId

if TYPE_CHECKING:
    from hypothesis.strategies import SearchStrategy

_VERSION = "v3"
_MOST_BYTES = 1 << 24


@final
@attrs.frozen
class Schedule:
    """The departures from the default, which is to stay with a task for as long as it can run.

    Each of `switches` is (choices to let pass, which other option to take at the next one).
    """

    switches: tuple[tuple[int, int], ...] = ()

    def _scheduler(self) -> Scheduler:
        return _Switching(list(reversed(self.switches)))


def ranked(ranks: Iterable[int]) -> Schedule:
    """The schedule that takes these ranks, at the steps that have a choice."""
    taken = [(-1, 0), *((place, rank) for place, rank in enumerate(ranks) if rank)]
    return Schedule(tuple((b - a - 1, rank) for (a, _), (b, rank) in pairwise(taken)))


@attrs.define
class _Switching(Scheduler):
    _pending: list[tuple[int, int]]
    _passed: int = 0

    def choose(self, ready: Ready, steps: Sequence[Step]) -> int:
        return self._among(ready.size + ready.may_skip)

    def draw(self, options: tuple[TaskId, ...], steps: Sequence[Step]) -> int:
        return self._among(len(options))

    def _among(self, width: int) -> int:
        if width > 1 and self._pending:
            if self._passed == self._pending[-1][0]:
                self._passed = 0
                return 1 + (self._pending.pop()[1] - 1) % (width - 1)
            self._passed += 1
        return 0


def schedules() -> SearchStrategy[Schedule]:
    """A Hypothesis strategy, for `simulate(fn, schedule=...)`. It shrinks to fewer switches.

    Never blocks. Raises `ImportError` if Hypothesis is not installed.
    """
    from hypothesis import strategies as st

    switch = st.tuples(st.integers(0, 4) | st.integers(0, 60), st.integers(1, 8))
    return st.lists(switch).map(lambda switches: Schedule(tuple(switches)))


@attrs.frozen
class Token:
    """A recorded run: its schedule, and what shows that the code still takes the same steps."""

    schedule: Schedule
    slack: float
    length: int
    digest: int
    stalls: bool  # the run does not end: it is stopped, with some tasks blocked


def encode(outcome: Outcome, slack: float) -> str:
    switches = ranked(step.rank for step in outcome.steps if step.width > 1).switches
    fields = [len(outcome.steps), outcome.digest, slack, switches, *[1] * outcome.overran]
    text = json.dumps(fields, separators=(",", ":"))
    packed = base64.urlsafe_b64encode(zlib.compress(text.encode()))
    return f"{_VERSION}.{packed.decode().rstrip('=')}"


def decode(token: str) -> Token:
    version, _, data = token.strip().partition(".")
    if version != _VERSION and version[:1] == "v" and version[1:].isdigit():
        raise SimulationError(f"this token is of version {version}, not {_VERSION}: explore again")
    try:
        unpacker = zlib.decompressobj()
        text = unpacker.decompress(base64.urlsafe_b64decode(data + "=="), _MOST_BYTES)
        if version != _VERSION or not unpacker.eof:
            raise ValueError
        length, digest, slack, switches, *stalls = json.loads(text)
        schedule = Schedule(tuple((int(a), int(b)) for a, b in switches))
        return Token(schedule, Clock(float(slack)).slack, int(length), int(digest), bool(stalls))
    except (ValueError, TypeError, OverflowError, RecursionError, zlib.error):
        raise SimulationError(f"{token[:60]!r} is not a whole token: copy it again") from None
