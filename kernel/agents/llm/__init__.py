"""Agents that are language models, and the door that leads to them."""

from ...door import Model
from ._agent import model_agent
from ._doors import open_door

__all__ = ["Model", "model_agent", "open_door"]
