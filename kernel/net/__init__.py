"""Graphs of nodes and wires, and how they run."""

from typing import TYPE_CHECKING

from .._steps import Recv, Send
from .._util import late_names
from ._batch import NO_NUMBER as NO_NUMBER
from ._batch import BadInput as BadInput
from ._batch import Batch as Batch
from ._batch import BatchIn as BatchIn
from ._batch import BatchOut as BatchOut
from ._batch import Check as Check
from ._batch import Finished as Finished
from ._batch import Job as Job
from ._batch import Progress as Progress
from ._batch import Recorded as Recorded
from ._batch import open_batch as open_batch
from ._context import Caller as Caller
from ._context import Context as Context
from ._context import ExpressionFailed as ExpressionFailed
from ._context import Notices as Notices
from ._context import blame as blame
from ._engine.instance import Carry as Carry
from ._engine.instance import Snapshot as Snapshot
from ._engine.private import fresh_job as fresh_job
from ._engine.private import gather as gather
from ._engine.run import Controls as Controls
from ._engine.run import Run
from ._engine.run import RunIn as RunIn
from ._engine.run import RunOut as RunOut
from ._engine.run import open_run as open_run
from ._graph import Barrier, Buffer, Filter, Initial, Map, Node, Pass, Port, Protocol
from ._graph import Queued as Queued
from ._graph import Stage as Stage
from ._graph import Stepper as Stepper
from ._host import START as START
from ._host import Entry as Entry
from ._host import Host as Host
from ._host import Origin as Origin
from ._host import Sends as Sends
from ._network import Network
from ._network import plan_of as plan_of
from ._network import run_all as run_all
from ._plan import Exchange as Exchange
from ._plan import NodePlan as NodePlan
from ._plan import Plan as Plan
from ._plan import QueuePlan as QueuePlan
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
