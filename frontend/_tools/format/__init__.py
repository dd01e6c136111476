"""Lays source out in one style. Only the white space between tokens and comments changes."""

from .printer import format_source

__all__ = ["format_source"]
