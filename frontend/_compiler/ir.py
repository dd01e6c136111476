"""The typed graph: what the checker proves, the analyses read, and lowering turns into a network.

It is flat: every `plumb` instance is expanded. Instances of one `let` share their stage records.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Literal, TypeAlias

import attrs

from kernel._steps import END, Move, States, Steps
from kernel._types import Condition, Json, Type
from kernel.policies import Bounded, Latest, Linear, Newest, Policy, SingleSlot, SwapOne

from .diagnostics import Diagnostic, Span
from .syntax.tree import Expr

Function: TypeAlias = Callable[[Json], Json]

_POLICIES: dict[str, Callable[[Json], Policy]] = {
    "bounded": Bounded,
    "newest": Newest,
    "latest": Latest,
    "single": lambda _: SingleSlot(),
    "swap": lambda _: SwapOne(),
    "linear": lambda _: Linear(),
}


@attrs.frozen(eq=False, repr=False)
class Pass:
    """`id`, `copy`, `merge`, `discard`, or a port of a `plumb`. Its ports are `in` and `out`."""

    word: str  # the stage's, or else "input" or "output"
    is_parameter: bool = False  # of a `plumb`


@attrs.frozen(eq=False, repr=False)
class Barrier:
    """Its inputs are `in0`, `in1`..."""

    matched: bool = False  # it drops a value whose partner cannot come
    arrival: bool = False  # it pairs values in the order they come, whatever their inputs


@attrs.frozen(eq=False, repr=False)
class Protocol:
    """`out` and `in` face the peer. Each step is another port."""

    steps: Steps
    states: States
    spans: Mapping[str, Span]  # of each step, by port
    outline: tuple[str, ...]  # the steps in order, one to a line

    @property
    def moves(self) -> list[Move]:
        return [move for moves in self.states.values() for move in moves]

    @property
    def start(self) -> str:
        return next(iter(self.states))

    def ends_a_round(self, move: Move) -> bool:
        return move.next in (END, self.start)


@attrs.frozen(eq=False, repr=False)
class Map:
    expression: Expr
    function: Function


@attrs.frozen(eq=False, repr=False)
class Filter:
    expression: Expr
    input_type: Type
    function: Function


@attrs.frozen(eq=False, repr=False)
class Initial:
    value: Json


@attrs.frozen(eq=False, repr=False)
class Buffer:
    policy: Literal["bounded", "newest", "single", "swap", "linear", "latest"]
    argument: Json  # the size, the first value of `latest`, or None

    def as_policy(self) -> Policy:
        return _POLICIES[self.policy](self.argument)


@attrs.frozen(eq=False, repr=False)
class Tool:
    name: str
    description: str
    input_type: Type
    output_type: Type
    process: Graph | None  # None if the wiring serves it
    span: Span


@attrs.frozen(eq=False, repr=False)
class PythonTool:
    """A function as a tool. Its types are known only once a run has imported it."""

    call: str  # "module:function"
    span: Span

    @property
    def name(self) -> str:
        return self.call.partition(":")[2].rpartition(".")[2]


@attrs.frozen(eq=False, repr=False)
class Agent:
    settings: Mapping[str, Json]  # as written, but for `tools`, `message` and `ensure`
    tools: tuple[Tool | PythonTool, ...]
    message: Map | None = None
    ensure: Condition | None = None  # on a record of `input` and `output`


@attrs.frozen(eq=False, repr=False)
class Python:
    call: str  # "module:function"
    repeatable: bool = False


@attrs.frozen(eq=False, repr=False)
class Human:
    prompt: str


@attrs.frozen(eq=False, repr=False)
class Each:
    process: Graph
    jobs: int


@attrs.frozen(eq=False, repr=False)
class Race:
    processes: tuple[Graph, ...]


@attrs.frozen(eq=False, repr=False)
class With:
    field: str
    process: Graph


@attrs.frozen(eq=False, repr=False)
class Try:
    """Its outputs are `out` and `failed`."""

    process: Graph


Stage: TypeAlias = (
    Pass
    | Barrier
    | Protocol
    | Map
    | Filter
    | Initial
    | Buffer
    | Agent
    | Python
    | Human
    | Each
    | Race
    | With
    | Try
)


@attrs.frozen(eq=False, repr=False)
class Node:
    stage: Stage
    name: str  # its `let` name, or its stage's word if it is written in place
    path: str  # unique in its graph: "checker", "sub/a", "map#2", "lib.a", "spawned#1"
    span: Span
    inputs: Mapping[str, Type]  # the main port comes first
    outputs: Mapping[str, Type]


@attrs.frozen
class Port:
    node: Node
    name: str


@attrs.frozen(eq=False, repr=False)
class Wire:
    source: Port
    target: Port
    type: Type  # of the values that leave `source`
    via: Function | None  # drops the fields that `target` does not name, or makes text
    span: Span


@attrs.frozen(eq=False, repr=False)
class Ends:
    """Where the wires from outside meet a process with one input and one output."""

    input: Port
    output: Port
    output_type: Type


@attrs.frozen(eq=False, repr=False)
class Process:
    """One instance of a `let`, as it lies in a flat graph."""

    name: str
    path: str
    span: Span
    nodes: slice  # of the graph's
    ends: Ends | None  # None if it has several inputs or outputs


@attrs.frozen(eq=False, repr=False)
class Graph:
    """A process with one input and one output.

    `input` and `output` are `Pass` nodes among `nodes`, with the paths "<input>" and "<output>".
    Whatever fits `input_type` may be given to a private instance: its first wires drop the rest.
    Input to `main` has no other fields already.
    """

    name: str
    nodes: tuple[Node, ...]
    wires: tuple[Wire, ...]
    input: Node
    output: Node
    input_type: Type
    output_type: Type
    types: Mapping[str, Type] = attrs.field(factory=dict)  # those that the main file can name
    processes: tuple[Process, ...] = ()  # each after those inside it
    warnings: tuple[Diagnostic, ...] = ()  # of the checker
    constants: Mapping[str, Json] = attrs.field(factory=dict)  # those that a run can set
    # By path, each use that has no name of its own: what it uses, its span, and that of its chain.
    unnamed: Mapping[str, tuple[str, Span, Span]] = attrs.field(factory=dict)
