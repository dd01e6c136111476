"""Runs a plan."""

from .context import Context, Notices
from .run import Run, open_run

__all__ = ["Context", "Notices", "Run", "open_run"]
