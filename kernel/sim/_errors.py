"""What a simulation raises."""

from __future__ import annotations


class SimulationError(RuntimeError):
    """The code cannot be simulated, has diverged from its token, or has too many schedules."""


class Deadlock(RuntimeError):
    """Every task is blocked, and no timer is pending."""


class ScheduleFailure(AssertionError):
    """Some schedule fails. Its error is the `__cause__`; `replay(fn, token)` raises it again.

    `token` names the schedule, `trace` tells its steps, and `runs` is how many it took to find.
    """

    def __init__(self, message: str, token: str = "", trace: str = "", runs: int = 0) -> None:
        super().__init__(message)
        self.token = token
        self.trace = trace
        self.runs = runs


class StalledFailure(ScheduleFailure, SimulationError):
    """A run reached `max_steps`, which is a `SimulationError`, with some tasks long blocked."""
