"""From source text to a syntax tree."""

from . import concrete, tree

__all__ = ["concrete", "tree"]
