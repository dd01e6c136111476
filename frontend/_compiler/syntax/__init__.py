"""From source text to a syntax tree."""

from . import tree

__all__ = ["tree"]
