"""Agents that are language models, and the door that leads to them."""

from ..._doors import open_door
from ...door import Model
from ._memory import detached as detached
from ._memory import most_recent as most_recent
from ._node import ModelNode as ModelNode
from ._tools import AnyTool as AnyTool
from ._tools import FunctionTool as FunctionTool
from ._tools import OperatorTool as OperatorTool
from ._tools import ProcessTool as ProcessTool
from ._tools import WiredTool as WiredTool
from ._turn import ModelState as ModelState
from ._turn import Settings as Settings
from ._turn import model_agent

__all__ = ["Model", "model_agent", "open_door"]
