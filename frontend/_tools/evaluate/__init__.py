"""Scores variants of a program on the same cases."""

from .report import as_json, as_table
from .trial import Evaluation, Variant

__all__ = ["Evaluation", "Variant", "as_json", "as_table"]
