"""Compile programs in the plumbing language, and run them from Python."""

from typing import TYPE_CHECKING

from kernel._util import late_names
from kernel.errors import BudgetSpent, InputError, OperatorNeeded, RunError, SettingsError, Stuck

from ._compiler import CompileError, Diagnostic

if TYPE_CHECKING:
    from kernel._events import (
        Output,
        Retracted,
        Text,
        Thinking,
        ToolResult,
        ToolUse,
        Trimmed,
        Usage,
    )
    from kernel.door import Call

    from ._api import Chat, File, Journal, Program, Sessions, SyncChat, compile, load
    from ._runtime import Failure, Finished, Record
else:  # A check needs none of them.
    __getattr__, __dir__ = late_names(__name__)

__all__ = [
    "BudgetSpent",
    "Call",
    "Chat",
    "CompileError",
    "Diagnostic",
    "Failure",
    "File",
    "Finished",
    "InputError",
    "Journal",
    "OperatorNeeded",
    "Output",
    "Program",
    "Record",
    "Retracted",
    "RunError",
    "Sessions",
    "SettingsError",
    "Stuck",
    "SyncChat",
    "Text",
    "Thinking",
    "ToolResult",
    "ToolUse",
    "Trimmed",
    "Usage",
    "compile",
    "load",
]
