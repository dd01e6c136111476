"""Running a program many times on made-up values, to find its faults before a model is paid."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from itertools import count, islice
from random import Random

import attrs

from kernel._types import Json, Record, Union, shapes, union

from ..._compiler import Aim, ir, tree
from ..._runtime import Compiled
from .author import Improviser
from .shrink import shrink
from .survey import Survey
from .trial import Result, Sandbox, Trial

__all__ = ["Exploration", "Result", "explore"]

MOST_STEPS = 10_000  # for each input
# Once a loop is known to go on, later runs leave it early.
_FEW_CALLS = 12
_FEW_STEPS = 200
_OVERLAPPING = 12  # runs that are sure to be made, where a barrier could be left with values


@attrs.frozen
class Exploration:
    runs: int
    fault: Result | None  # the first run that was stuck or failed, which ended the search
    warnings: tuple[Result, ...]  # at most one for each ending


def explore(program: Compiled, runs: int = 200, seed: int = 0) -> Exploration:
    """Makes more than `runs` if that is too few to try each constant once."""
    graph = program.graph
    found, is_wanted = Survey(graph), _selection(graph)
    sandbox = Sandbox(program, found.discards, MOST_STEPS)
    warnings: dict[str, Result] = {}

    def verdict(result: Result) -> tuple[str, str] | None:
        """What is wrong, and at which node."""
        inputs = result.trial.inputs
        match result.ending:
            case "stuck" | "failed":
                return result.ending, result.message.partition(")")[0]
            case "done" if result.outputs + result.discarded < sum(map(is_wanted, inputs)):
                return result.ending, ""
            case "budget" | "runaway":
                return result.ending, ""
        return None

    def shrunk(result: Result) -> Result:
        return shrink(sandbox, result, graph.input_type, lambda r: verdict(r) == verdict(result))

    number, fault = 0, None
    can_strand = any(isinstance(n.stage, ir.Barrier) and not n.stage.matched for n in graph.nodes)
    overlapping = _OVERLAPPING * can_strand
    least = len(found.aims) + 2 + overlapping
    plans = islice(_plans(found.aims, runs, overlapping), max(runs, least))
    for number, (aim, inputs, depth) in enumerate(plans, 1):
        rng = Random(f"{seed} {number}")
        author = Improviser(found, rng, aim, depth)
        trial = Trial(rng.randrange(10_000), tuple(map(author.input, range(inputs))))
        result = sandbox.play(
            trial,
            author,
            max_calls=_FEW_CALLS if "budget" in warnings else None,
            max_steps=_FEW_STEPS if "runaway" in warnings else None,
        )
        if result.ending in ("stuck", "failed"):
            fault = shrunk(result)
            break
        if verdict(result):
            warnings.setdefault(result.ending, result)
    if fault:
        return Exploration(number, fault, ())
    return Exploration(number, None, tuple(map(shrunk, warnings.values())))


def _plans(aims: list[Aim], runs: int, overlapping: int) -> Iterator[tuple[Aim | None, int, int]]:
    """For each run: its aim, the number of inputs, and for how many values the aim holds."""
    yield from ((aim, 1, 1) for aim in [{}, *aims])
    yield {}, 3, 3
    yield from [(None, 4, 4)] * overlapping
    repeated = ((aim, *shape) for shape in [(2, 1), (1, 12), (3, 3)] for aim in aims)
    yield from islice(repeated, max(0, runs - len(aims)) // 2)
    for number in count():
        if overlapping and number % 4 == 3:
            yield None, 4, 4
        yield None, (1, 1, 2, 1, 3, 1, 1, 2, 1, 5)[number % 10], 1 + number % 3


def _selection(graph: ir.Graph) -> Callable[[Json], bool]:
    """A program that starts by picking an alternative of a sum means to ignore the others."""
    first = [graph.input]
    for _ in range(2):  # the graph's port, and then that of a `plumb`
        if len(first) == 1 and isinstance(first[0].stage, ir.Pass):
            first = [wire.target.node for wire in graph.wires if wire.source.node is first[0]]
    match [node.stage for node in first]:
        case [ir.Filter(tree.Is(), _, passes)]:
            return passes
        case [ir.Filter(tree.Binary(_, "=" | "!=", tree.Variable(_, name)), type, passes)]:
            records = [shape for shape in shapes(type) if isinstance(shape, Record)]
            if records and isinstance(union(r.by_name()[name].type for r in records), Union):
                return passes
    return lambda value: True
