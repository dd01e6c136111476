"""Scores variants of a program on the same cases."""

from .report import as_json, as_table
from .trial import NO_SCORE, Evaluation, Variant

__all__ = ["NO_SCORE", "Evaluation", "Variant", "as_json", "as_table"]
