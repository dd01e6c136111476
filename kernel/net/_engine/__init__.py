"""Runs a plan."""

from .._context import Context, Notices
from .instance import Carry, Snapshot, partnerless, stuck_error
from .private import fresh_job, gather, step_private
from .run import Run, RunIn, RunOut, open_run

__all__ = [
    "Carry",
    "Context",
    "Notices",
    "Run",
    "RunIn",
    "RunOut",
    "Snapshot",
    "fresh_job",
    "gather",
    "open_run",
    "partnerless",
    "step_private",
    "stuck_error",
]
