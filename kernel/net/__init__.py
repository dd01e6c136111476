"""Graphs of nodes and wires, and how they run."""

from typing import TYPE_CHECKING

from .._late import late_names
from ._function import Function, Step
from ._graph import Barrier, Buffer, Filter, Initial, Map, Node, Pass, Port
from ._network import Network
from ._run import Run

if TYPE_CHECKING:
    from ._nested import Each, Race, Try, With
else:
    __getattr__, __dir__ = late_names(__name__, {"._nested": ["Each", "Race", "Try", "With"]})

__all__ = [
    "Barrier",
    "Buffer",
    "Each",
    "Filter",
    "Function",
    "Initial",
    "Map",
    "Network",
    "Node",
    "Pass",
    "Port",
    "Race",
    "Run",
    "Step",
    "Try",
    "With",
]
