"""Graphs of nodes and wires, and how they run."""

from typing import TYPE_CHECKING

from .._steps import Recv, Send
from .._util import late_names
from ._engine import Run
from ._graph import Barrier, Buffer, Filter, Initial, Map, Node, Pass, Port, Protocol
from ._network import Network
from ._stages import Function, Step

if TYPE_CHECKING:
    from ._stages import Each, Race, Try, With
else:
    __getattr__, __dir__ = late_names(__name__, {"._stages": ["Each", "Race", "Try", "With"]})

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
    "Protocol",
    "Race",
    "Recv",
    "Run",
    "Send",
    "Step",
    "Try",
    "With",
]
