"""A graph that can be run."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import asynccontextmanager, nullcontext, suppress
from itertools import count, pairwise
from typing import Any

import attrs
import trio

from .._doors import open_door
from .._util import open_plain_nursery
from ..agents import AsyncAgent, body_of
from ..door import Door
from ..errors import RunError
from ._batch import Batch
from ._context import Context
from ._engine.instance import Carry
from ._engine.run import Run, controls_of, open_run
from ._graph import Node, Pass, Port, Stage, Wire
from ._plan import Plan


class Network:
    """A graph to run. Build it with `add` and `wire`, between the nodes `input` and `output`.

    Its runs share nothing. Each takes a `door` to the outside, or else opens the default one.
    """

    def __init__(self, name: str = "") -> None:
        self._name = name  # for spans
        self._nodes: dict[str, Node] = {}
        self._wires: dict[Wire, None] = {}
        self._planned: tuple[tuple[int, int], Plan] | None = None
        self.input = self.add(Pass(), "input", path="<input>")
        self.output = self.add(Pass(), "output", path="<output>")

    def add(self, stage: Stage, name: str = "", *, path: str = "", where: str = "") -> Node:
        """Add a node, and return it. Never blocks.

        Scripts and traces know it by `name`, and by `path` if names repeat. Messages show `where`.
        """
        name = name or type(stage).__name__.lower()
        path = path or name
        while path in self._nodes:
            path = f"{path}#{len(self._nodes)}"
        node = self._nodes[path] = Node(stage, name, path, where)
        return node

    def wire(self, *chain: Node | Port, via: Callable[[Any], Any] | None = None) -> None:
        """Wire each to the next; a node stands for its main port. `via` converts each value.

        The same wire stated twice is one wire. Never blocks. Raises `ValueError` for an unknown
        port, or a node of another network.
        """
        for source, target in pairwise(chain):
            ends = self._port(source, "outputs"), self._port(target, "inputs")
            self._wires[Wire(*ends, via)] = None

    def _port(self, end: Node | Port, side: str) -> Port:
        node = end if isinstance(end, Node) else end.node
        if self._nodes.get(node.path) is not node:
            raise ValueError(f"{node} belongs to another network")
        names = getattr(node.stage, side)
        if isinstance(end, Node):
            return Port(node, names[0])
        if end.name not in names:
            raise ValueError(f"{node} has no port {end.name!r}; its {side} are {', '.join(names)}")
        return end

    @property
    def _plan(self) -> Plan:
        size = len(self._nodes), len(self._wires)  # a graph only grows
        if self._planned is None or self._planned[0] != size:
            self._planned = size, Plan(self._name, [*self._nodes.values()], [*self._wires])
        return self._planned[1]

    @asynccontextmanager
    async def open(self, *, door: Door | None = None, overlap: bool = False) -> AsyncIterator[Run]:
        """Start a run, with `async with`. Leaving the block cancels what is unfinished, and waits.

        A network with a cycle takes its next input only when it is quiet, unless `overlap` is set.
        Entering raises `SettingsError` for a misplaced `Latest` buffer. Leaving raises the run's
        `RunError`, if the outlet has not.
        """
        async with (
            _open_context(door) as context,
            open_run(self._plan, context, overlap=overlap) as run,
        ):
            yield run

    async def call(self, value: Any, *, door: Door | None = None) -> list[Any]:
        """Run once, on one input. Blocks until the run has ended, and returns the outputs.

        Raises `RunError` if the run fails, with the outputs so far, and `SettingsError` as `open`
        does.
        """
        async with self.open(door=door) as run:
            return await run_all(run, [value])

    @asynccontextmanager
    async def open_agent(
        self, *, door: Door | None = None
    ) -> AsyncIterator[AsyncAgent[Any, Any, Any]]:
        """The network as an agent, to race, seat or bring to a meeting. Use it with `async with`.

        Its first state is `None`. Given a `Post`, it reads the body. A step blocks until the
        network is quiet, and raises `RunError` if it fails or leaves a value with no partner.
        """
        lines = count(1)
        async with _open_context(door) as context:

            async def step(state: Any, input: Any) -> tuple[Any, list[Any]]:
                turn, its_own = Carry(next(lines), state, context.counters), attrs.evolve(context)
                async with open_run(self._plan, its_own, overlap=True, carry=turn) as run:
                    outputs = await run_all(run, [body_of(input)])
                return turn.after, outputs

            yield AsyncAgent(step)


def plan_of(network: Network) -> Plan:
    """Raises `SettingsError` for a misplaced `Latest` buffer."""
    return network._plan


@asynccontextmanager
async def _open_context(door: Door | None) -> AsyncIterator[Context]:
    async with open_door() if door is None else nullcontext(door) as opened:
        context = Context(opened)
        try:
            yield context
        finally:
            context.notices.report_counts()


async def run_all(run: Run | Batch, values: Sequence[Any]) -> list[Any]:
    """Send the values, and return all the outputs. A `RunError` carries those before it."""
    outputs: list[Any] = []

    async def feed() -> None:
        with suppress(RunError):  # the outlet raises it too, after the outputs
            await run.inlet.send_batch(values)
        await run.inlet.aclose()

    try:
        if isinstance(run, Run) and await controls_of(run).run_alone(values, outputs):
            return outputs
        async with open_plain_nursery() as nursery:
            nursery.start_soon(feed)
            while True:
                outputs += await run.outlet.receive_batch()
    except trio.EndOfChannel:
        pass
    except RunError as error:
        error.outputs = outputs
        raise
    return outputs
