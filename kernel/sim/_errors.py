"""What a simulation raises."""

from __future__ import annotations

from collections.abc import Iterator


class SimulationError(RuntimeError):
    """The code cannot be simulated, has diverged from its token, or has too many schedules."""


class Deadlock(RuntimeError):
    """Every task is blocked, and no timer is pending."""


class ScheduleFailure(AssertionError):
    """Some schedule fails. Its error is the `__cause__`; `replay(fn, token)` raises it again."""

    def __init__(self, message: str, token: str = "", trace: str = "", runs: int = 0) -> None:
        super().__init__(message)
        self.token = token
        self.trace = trace
        self.runs = runs  # it took to find


def leaves(error: BaseException | None) -> Iterator[BaseException]:
    """The error itself, or those in it if it is a group."""
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from leaves(inner)
    elif error is not None:
        yield error
