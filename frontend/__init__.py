"""The compiler from the plumbing language to kernel networks."""

from typing import TYPE_CHECKING

from kernel._util import late_names
from kernel.errors import BudgetSpent, InputError, OperatorNeeded, RunError, SettingsError, Stuck

from ._compiler import CompileError, Diagnostic

if TYPE_CHECKING:
    from ._api import Journal, Program, compile, load
else:  # A check needs none of them.
    __getattr__, __dir__ = late_names(
        __name__, {"._api": ["Journal", "Program", "compile", "load"]}
    )

__all__ = [
    "BudgetSpent",
    "CompileError",
    "Diagnostic",
    "InputError",
    "Journal",
    "OperatorNeeded",
    "Program",
    "RunError",
    "SettingsError",
    "Stuck",
    "compile",
    "load",
]
