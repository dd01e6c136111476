"""Scores variants of a program on the same cases."""
# ruff: noqa: F401
# mypy: implicit-reexport

from .cases import Cases
from .report import as_json, as_table
from .trial import NO_SCORE, Evaluation, Variant
