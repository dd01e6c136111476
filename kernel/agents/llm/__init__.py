"""Agents that are language models, and the door that leads to them."""

from ._doors import open_door

__all__ = ["open_door"]
