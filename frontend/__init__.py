"""The compiler from the plumbing language to kernel networks."""

from typing import TYPE_CHECKING

from kernel._util import late_names
from kernel.errors import BudgetSpent, InputError, OperatorNeeded, RunError, SettingsError, Stuck

from ._compiler import CompileError, Diagnostic

if TYPE_CHECKING:
    from kernel.net._events import Output, Retracted, Text, Thinking, ToolUse

    from ._api import Chat, Journal, Program, SyncChat, compile, load
else:  # A check needs none of them.
    __getattr__, __dir__ = late_names(
        __name__,
        {
            "._api": ["Chat", "Journal", "Program", "SyncChat", "compile", "load"],
            "kernel.net._events": ["Output", "Retracted", "Text", "Thinking", "ToolUse"],
        },
    )

__all__ = [
    "BudgetSpent",
    "Chat",
    "CompileError",
    "Diagnostic",
    "InputError",
    "Journal",
    "OperatorNeeded",
    "Output",
    "Program",
    "Retracted",
    "RunError",
    "SettingsError",
    "Stuck",
    "SyncChat",
    "Text",
    "Thinking",
    "ToolUse",
    "compile",
    "load",
]
