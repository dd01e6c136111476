"""The implementations of `Door`, and `open_door`, which stacks them for a run."""

from typing import TYPE_CHECKING

from .._util import late_names
from .account import Account, Amounts, Ask, Grant
from .answers import read_answer
from .budget import Budget, limits_by_flag
from .genai import of_input, of_output
from .made_up import MADE_UP, text_of
from .mcp import open_servers, variables_of
from .model_door import ModelDoor
from .output_file import open_output, refuse_to_displace, refuse_to_replace
from .outside import Outside
from .python import ArgumentsMisfit, FunctionFailed, function_failed, result_misfits
from .samples import Samples
from .script import Script
from .spans import Span, agent_span, spans_of, tool_span, workflow_span
from .stack import Watch, open_door
from .terminal import Terminal, read_typed, unattended

if TYPE_CHECKING:
    from .cache import Cache, Cached
else:  # Only a run with a cache needs sqlite3.
    __getattr__, __dir__ = late_names(__name__, {".cache": ["Cache", "Cached"]})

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
    "ModelDoor",
    "Outside",
    "Samples",
    "Script",
    "Span",
    "Terminal",
    "Watch",
    "agent_span",
    "function_failed",
    "limits_by_flag",
    "of_input",
    "of_output",
    "open_door",
    "open_output",
    "open_servers",
    "read_answer",
    "read_typed",
    "refuse_to_displace",
    "refuse_to_replace",
    "result_misfits",
    "spans_of",
    "text_of",
    "tool_span",
    "unattended",
    "variables_of",
    "workflow_span",
]
