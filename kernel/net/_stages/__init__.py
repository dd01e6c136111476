"""The stages that may wait. Most programs need few of them, so each is imported on first use."""

from typing import TYPE_CHECKING

from ..._util import late_names
from .function import Function, Step

if TYPE_CHECKING:
    from .human import Human
    from .model import ModelNode, ModelState
    from .nested import Each, Race, Try, With
    from .tools import AnyTool, FunctionTool, OperatorTool, ProcessTool, WiredTool
else:
    __getattr__, __dir__ = late_names(
        __name__,
        {
            ".human": ["Human"],
            ".model": ["ModelNode", "ModelState"],
            ".nested": ["Each", "Race", "Try", "With"],
            ".tools": ["AnyTool", "FunctionTool", "OperatorTool", "ProcessTool", "WiredTool"],
        },
    )

__all__ = [
    "AnyTool",
    "Each",
    "Function",
    "FunctionTool",
    "Human",
    "ModelNode",
    "ModelState",
    "OperatorTool",
    "ProcessTool",
    "Race",
    "Step",
    "Try",
    "WiredTool",
    "With",
]
