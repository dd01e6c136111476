"""The compiler from the plumbing language to kernel networks."""

from typing import TYPE_CHECKING

from kernel._util.late import late_names
from kernel.errors import BudgetSpent, InputError, OperatorNeeded, RunError, SettingsError, Stuck

from ._compiler.diagnostics import CompileError, Diagnostic

if TYPE_CHECKING:
    from ._runtime.journal.journal import Journal
    from ._runtime.program import Program, compile, load
else:  # A check needs none of them, and a run without a journal does not need sqlite3.
    __getattr__, __dir__ = late_names(
        __name__,
        {
            "._runtime.journal.journal": ["Journal"],
            "._runtime.program": ["Program", "compile", "load"],
        },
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
