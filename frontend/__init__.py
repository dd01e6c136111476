"""The compiler from the plumbing language to kernel networks."""

from kernel.errors import BudgetSpent, InputError, OperatorNeeded, RunError, SettingsError, Stuck

from ._diagnostics import CompileError, Diagnostic
from ._program import Program, compile, load

__all__ = [
    "BudgetSpent",
    "CompileError",
    "Diagnostic",
    "InputError",
    "OperatorNeeded",
    "Program",
    "RunError",
    "SettingsError",
    "Stuck",
    "compile",
    "load",
]
