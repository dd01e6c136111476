"""The compiler from the plumbing language to kernel networks."""

from importlib import import_module
from typing import TYPE_CHECKING

from kernel.errors import BudgetSpent, InputError, OperatorNeeded, RunError, SettingsError, Stuck

from ._diagnostics import CompileError, Diagnostic

if TYPE_CHECKING:
    from ._journal.journal import Journal
    from ._program import Program, compile, load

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

# A check needs none of these, and a run without a journal does not need sqlite3.
_LATE = {
    "Journal": "._journal.journal",
    **dict.fromkeys(["Program", "compile", "load"], "._program"),
}


def __dir__() -> list[str]:
    return sorted({*globals(), *_LATE})


if not TYPE_CHECKING:  # or a type checker would accept any misspelled name

    def __getattr__(name: str) -> object:
        if name not in _LATE:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(_LATE[name], __name__), name)
