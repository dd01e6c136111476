"""Graphs of nodes and wires, and how they run."""
# ruff: noqa: F401
# mypy: implicit-reexport

from typing import TYPE_CHECKING

from .._steps import Recv, Send
from .._util import late_names
from ._batch import (
    NO_NUMBER,
    BadInput,
    Batch,
    BatchIn,
    Check,
    Finished,
    Job,
    Progress,
    Recorded,
    open_batch,
)
from ._context import (
    START,
    Caller,
    Context,
    Entry,
    ExpressionFailed,
    Host,
    Notices,
    Origin,
    Sends,
    Stepper,
    blame,
)
from ._engine.instance import Carry, Snapshot
from ._engine.private import fresh_job, gather
from ._engine.run import Run, controls_of, open_run
from ._graph import Barrier, Buffer, Filter, Initial, Map, Node, Pass, Port, Protocol, Queued, Stage
from ._network import Network, plan_of, run_all
from ._plan import Exchange, NodePlan, Plan, QueuePlan
from ._stages import Function, Human, Step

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
