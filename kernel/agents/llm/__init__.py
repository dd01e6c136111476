"""Agents that are language models, and the door that leads to them."""

from typing import TYPE_CHECKING

from ..._doors import open_door
from ..._util import late_names
from ...door import Model

if TYPE_CHECKING:
    from ._agent import model_agent
else:
    __getattr__, __dir__ = late_names(__name__, {"._agent": ["model_agent"]})

__all__ = ["Model", "model_agent", "open_door"]
