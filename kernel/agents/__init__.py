"""Agents: Moore machines whose state is kept outside them."""

from ._moore import AsyncAgent

__all__ = ["AsyncAgent"]
