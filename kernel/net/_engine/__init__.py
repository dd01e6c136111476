"""Runs a plan."""

from .._context import Context, Notices
from .instance import Snapshot
from .private import fresh_job, gather, step_private
from .run import Run, RunIn, RunOut, open_run

__all__ = [
    "Context",
    "Notices",
    "Run",
    "RunIn",
    "RunOut",
    "Snapshot",
    "fresh_job",
    "gather",
    "open_run",
    "step_private",
]
