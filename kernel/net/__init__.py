"""Graphs of nodes and wires, and how they run."""

from typing import TYPE_CHECKING

from .._steps import Recv, Send
from .._util import late_names
from ._context import Caller as Caller
from ._context import Context as Context
from ._context import blame as blame
from ._engine import Run
from ._engine import fresh_job as fresh_job
from ._engine import gather as gather
from ._graph import Barrier, Buffer, Filter, Initial, Map, Node, Pass, Port, Protocol
from ._graph import Queued as Queued
from ._graph import Stage as Stage
from ._graph import Stepper as Stepper
from ._host import Entry as Entry
from ._host import Host as Host
from ._host import Inbox as Inbox
from ._host import Origin as Origin
from ._host import Sends as Sends
from ._network import Network
from ._plan import Plan as Plan
from ._stages import Function, Step
from ._stages import Human as Human

if TYPE_CHECKING:
    from ._nested import Each, Race, Try, With
else:
    __getattr__, __dir__ = late_names(__name__)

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
