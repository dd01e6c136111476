"""The compiler from the plumbing language to kernel networks."""

from typing import TYPE_CHECKING, Any

from kernel.errors import BudgetSpent, InputError, OperatorNeeded, RunError, SettingsError, Stuck

from ._diagnostics import CompileError, Diagnostic
from ._program import Program, compile, load

if TYPE_CHECKING:
    from ._journal.journal import Journal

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


def __getattr__(name: str) -> Any:
    if name != "Journal":  # late, so that a run without one does not load sqlite3
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from ._journal.journal import Journal

    return Journal
