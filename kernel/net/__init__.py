"""Graphs of nodes and wires, and how they run."""

from ._function import Function, Step
from ._graph import Barrier, Buffer, Filter, Initial, Map, Node, Pass, Port
from ._nested import Each, Race, Try, With
from ._network import Network
from ._run import Run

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
