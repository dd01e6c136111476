"""The ways in which a run is refused, or ends early."""

from __future__ import annotations

from typing import Any, Literal, TypeAlias

__all__ = [
    "BudgetSpent",
    "InputError",
    "OperatorNeeded",
    "Reason",
    "RunError",
    "SettingsError",
    "Stuck",
    "Suspended",
]

Reason: TypeAlias = Literal["refused", "invalid", "timeout", "limit", "error"]
"""Why work on a value failed, as `RunError.reason` gives it."""


class SettingsError(ValueError):
    """The run cannot start as it is set up: a missing key, say, or an unreadable script."""


class InputError(ValueError):
    """An input does not fit the program's type."""


class RunError(Exception):
    """Work on a value failed, for the `reason` given.

    When the error ends a `call`, `outputs` holds what had been produced by then. With
    `may_have_run`, a journal has found a call interrupted, which may have had its effect.
    """

    def __init__(
        self,
        message: str,
        reason: Reason = "error",
        *,
        may_have_run: bool = False,
        _discreet: str | None = None,
    ) -> None:
        super().__init__(message)
        self.reason: Reason = reason
        self.outputs: list[Any] = []
        self.may_have_run = may_have_run
        self._calls: list[Any] = []  # the sites of the calls that would have to be made again
        self._trail: tuple[int, ...] = ()  # in a run with a log, the posts that led to it
        self._discreet = _discreet  # the message, less the values that it quotes
        self._parts: tuple[str, Any, str] | None = None  # of an expression: node, value and cause

    def _told(self) -> str:
        """What a model or a `try` learns. A process's inner values are for the operator alone."""
        return str(self) if self._discreet is None else self._discreet


class Failed(ArithmeticError):
    """An expression has no value, and says why. It is caught wherever a division by zero is."""

    def __init__(self, message: str, discreet: str | None = None) -> None:
        super().__init__(message)
        self.discreet = discreet or message  # for a model or a `try`


class Stuck(RunError):
    """Nothing can move, and values are left inside the network."""


class Suspended(RunError):
    """The run may not go on for now, through no fault of a value.

    No stage can catch this, and calls that are under way finish.
    """


class Fatal(Suspended):
    """The run is set up wrongly, or its test has failed. No other failure or winner hides this."""


class BudgetSpent(Suspended):
    """The run's budget has no room for another model call.

    With `by_default`, it is the limit that each input has when no other is given.
    """

    def __init__(self, message: str, reason: Reason = "limit") -> None:
        super().__init__(message, reason)
        self.by_default = False


class OperatorNeeded(Suspended):
    """A question waits for a person, and there is no terminal to ask at."""
