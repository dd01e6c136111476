"""The implementations of `Door`, and `open_door`, which stacks them for a run."""
# ruff: noqa: F401
# mypy: implicit-reexport

from typing import TYPE_CHECKING

from .._util import late_names
from .budget import Account, Amounts, Ask, Budget, Grant, limits_by_flag
from .mcp import open_servers, variables_of
from .output_file import open_output, refuse_to_replace
from .python import (
    ArgumentsMisfit,
    BoundCall,
    FunctionFailed,
    function_failed,
    is_failure,
    may_be_ctrl_c,
    result_misfits,
)
from .script import MADE_UP, Script, text_of
from .stack import Outside, Watch, open_door
from .terminal import ask_at_terminal, read_answer, read_typed, unattended

if TYPE_CHECKING:
    from .cache import Cache, Cached
    from .database import (
        application_of,
        connect,
        identify,
        is_read_only,
        open_or_copy,
        refuse_to_displace,
    )
else:  # Only a run with a cache or a journal needs sqlite3.
    __getattr__, __dir__ = late_names(__name__)
