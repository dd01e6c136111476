"""Networks as their builder sees them: nodes, and wires between their ports."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

import attrs

from .._steps import States, Steps, automaton
from ..policies import Policy, Priority
from ..stm import Tx
from ._context import Entry, Host, Sends, Stepper


class Stage:
    """What a node does. Its first input and first output are its main ones."""

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the input ports."""
        return ("in",)

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the output ports."""
        return ("out",)


class Queued(Stage):
    """A stage that may wait, and so has queues. Every other stage is fused into deliveries."""

    @property
    def _runs_users_code(self) -> bool:
        """Whether its steps await code that may hold on to their task."""
        return False

    def _stated_calls(self, in_loop: bool) -> int:
        """How many model calls its settings allow for one input. The default budget has room."""
        return 0

    def _start(self) -> Any:
        """The first value of `host.state`."""
        return None

    def _taker(self, host: Host) -> Callable[[Tx], Entry | None]:
        """The transaction that takes the node's next value, if there is one."""
        return host.inbox["in"].take if "in" in host.inbox else lambda tx: None

    def _stepper(self, host: Host) -> Stepper:
        return self._step

    async def _step(self, host: Host, value: Any) -> Sends | None:
        """Work on a value. What it returns is emitted along with the taking of the next."""
        raise NotImplementedError

    def _stuck(self, host: Host) -> Iterable[str]:
        """Describe the values that `host.state` holds back."""
        return ()


@attrs.frozen
class Pass(Stage):
    """Hands values on. With several wires in it merges; with several out it copies."""


@attrs.frozen
class Map(Stage):
    """Emits `function(value)` for each value. An error in `function` becomes a `RunError`.

    `function` runs inside a transaction: it must not block, and may run more than once.
    """

    function: Callable[[Any], Any]


@attrs.frozen
class Filter(Stage):
    """Hands on the values for which `test` is true. An error in `test` becomes a `RunError`.

    `test` runs inside a transaction: it must not block, and may run more than once.
    """

    test: Callable[[Any], object]


@attrs.frozen
class Initial(Stage):
    """Emits `value` at the start, then hands values on."""

    value: Any


@attrs.frozen
class Barrier(Stage):
    """Waits for a value at each of its `sides`, and emits them as a list.

    It pairs values that descend from the same input, and one whose partner never comes is stuck.
    With `matched` such a value is dropped. With `arrival` it pairs values in the order they come,
    whatever their inputs, as a plain barrier does at a side that `Initial` feeds. Raises
    `ValueError` if `sides` is below 1, or both `matched` and `arrival` are set.
    """

    sides: int = attrs.field(default=2, validator=attrs.validators.ge(1))
    matched: bool = attrs.field(default=False, kw_only=True)
    arrival: bool = attrs.field(default=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.matched and self.arrival:
            raise ValueError("a barrier cannot have both `matched` and `arrival`")

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the input ports: `in0`, `in1` and so on."""
        return tuple(f"in{side}" for side in range(self.sides))


@attrs.frozen(eq=False)
class Protocol(Stage):
    """Keeps the messages to and from a peer in order. Its ports `out` and `in` face the peer.

    `steps` is a list of `Send` and `Recv`, which ends with "loop", "end" or a choice: a dict from
    labels to such lists. Each step is a port, and so is the label of a branch that has no step. A
    value waits at its port until its turn, and an answer that no current step accepts fails its
    input. It all happens in the delivering transaction. Raises `ValueError` for malformed steps.
    """

    steps: Steps
    _states: States = attrs.field(init=False, repr=False)

    @_states.default
    def _flatten(self) -> States:
        return automaton(self.steps)

    @cached_property
    def _ports(self) -> tuple[tuple[str, ...], tuple[str, ...]]:
        moves = [move for moves in self._states.values() for move in moves]
        inputs = "in", *(move.port for move in moves if move.word != "recv")
        return inputs, ("out", *(move.port for move in moves if move.word == "recv"))

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the input ports: `in`, each `Send`, and each branch that has no step."""
        return self._ports[0]

    @property
    def outputs(self) -> tuple[str, ...]:
        """The names of the output ports: `out`, and each `Recv`."""
        return self._ports[1]


@attrs.frozen
class Buffer(Stage):
    """Gives `policy` to the next queue on each of its wires. A `Latest` must lead to a barrier."""

    policy: Policy

    def __attrs_post_init__(self) -> None:
        if isinstance(self.policy, Priority):
            raise TypeError(
                "a network keeps values in order of arrival, so a Buffer cannot be Priority: "
                "put a Priority channel before the network's input"
            )


@attrs.frozen(eq=False)
class Node:
    """A `stage` in a network, as `Network.add` returns it. `node["port"]` is one of its ports.

    Scripts and traces know it by `name`, and `path` is unique in its network. `where` is shown in
    messages, such as "review.plumb:7".
    """

    stage: Stage
    name: str
    path: str
    where: str

    def __getitem__(self, port: str) -> Port:
        return Port(self, port)

    def __str__(self) -> str:
        return f"{self.name} ({self.where})" if self.where else self.name


@attrs.frozen
class Port:
    """The port `name` of `node`, as `node[name]` gives it. `Network.wire` checks that it exists."""

    node: Node
    name: str


@attrs.frozen
class Wire:
    source: Port
    target: Port
    via: Callable[[Any], Any] | None = attrs.field(eq=False)
