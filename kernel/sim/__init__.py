"""Deterministic simulation: a concurrency bug becomes a token that always fails the same way."""

from ._errors import Deadlock, ScheduleFailure, SimulationError
from ._exhaustive import Exhaustive
from ._explore import Exploration, explore, outcomes, replay, simulate
from ._network import open_host, partition
from ._schedule import Schedule, schedules
from ._strategies import PCT, Random

__all__ = [
    "PCT",
    "Deadlock",
    "Exhaustive",
    "Exploration",
    "Random",
    "Schedule",
    "ScheduleFailure",
    "SimulationError",
    "explore",
    "open_host",
    "outcomes",
    "partition",
    "replay",
    "schedules",
    "simulate",
]
