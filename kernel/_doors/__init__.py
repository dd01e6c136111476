"""The implementations of `Door`, and `open_door`, which stacks them for a run."""

from typing import TYPE_CHECKING

from .._util import late_names
from .account import Account, Amounts, Ask, Grant
from .budget import Budget, limits_by_flag
from .mcp import open_servers, variables_of
from .output_file import open_output, refuse_to_replace
from .python import (
    ArgumentsMisfit,
    FunctionFailed,
    function_failed,
    is_failure,
    may_be_ctrl_c,
    result_misfits,
)
from .samples import Samples
from .script import MADE_UP, Script, text_of
from .stack import Outside, Watch, open_door
from .terminal import ask_at_terminal, read_answer, read_typed, unattended

if TYPE_CHECKING:
    from .cache import Cache, Cached
    from .database import application_of, connect, identify, open_or_copy, refuse_to_displace
else:  # Only a run with a cache or a journal needs sqlite3.
    _OF_DATABASES = ["application_of", "connect", "identify", "open_or_copy", "refuse_to_displace"]
    __getattr__, __dir__ = late_names(
        __name__, {".cache": ["Cache", "Cached"], ".database": _OF_DATABASES}
    )

__all__ = [
    "MADE_UP",
    "Account",
    "Amounts",
    "ArgumentsMisfit",
    "Ask",
    "Budget",
    "Cache",
    "Cached",
    "FunctionFailed",
    "Grant",
    "Outside",
    "Samples",
    "Script",
    "Watch",
    "application_of",
    "ask_at_terminal",
    "connect",
    "function_failed",
    "identify",
    "is_failure",
    "limits_by_flag",
    "may_be_ctrl_c",
    "open_door",
    "open_or_copy",
    "open_output",
    "open_servers",
    "read_answer",
    "read_typed",
    "refuse_to_displace",
    "refuse_to_replace",
    "result_misfits",
    "text_of",
    "unattended",
    "variables_of",
]
