"""Running a program many times on made-up values, to find its faults before a model is paid."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import count, islice
from random import Random
from typing import get_args

import attrs

from kernel import _types as types
from kernel._types import STRING, Json, Misfit, make_value
from kernel.door import ModelCall, Question, Site
from kernel.errors import Reason

from ..._compiler import Aim, Constant, Origin, Slot, Solver, ir, pins_of, tree
from ..._runtime import Compiled
from .shrink import shrink
from .survey import Survey, ensured
from .trial import Line, Result, Sandbox, Trial, described

__all__ = ["Exploration", "Result", "described", "explore"]

MOST_STEPS = 10_000  # for each input
# Once a loop is known to go on, later runs leave it early.
_FEW_CALLS = 12
_FEW_STEPS = 200
_OVERLAPPING = 12  # runs that are sure to be made, where a barrier could be left with values
_FREE_CALLS = 30  # in one run; later ones try to end it
_CALLS_PER_ENDING = 12
_TRIES = 60  # at a reply that meets `ensure`


@attrs.frozen
class Exploration:
    runs: int
    fault: Result | None  # the first run that was stuck or failed, which ended the search
    warnings: tuple[Result, ...]  # at most one for each ending
    # By agent: the runs that it cut short, as no reply could be made up to meet its `ensure`.
    unmet: Counter[str] = attrs.Factory(Counter)
    never_met: tuple[str, ...] = ()  # those of the agents that no run got past


def explore(program: Compiled, runs: int = 200, seed: int = 0) -> Exploration:
    """Makes more than `runs` if that is too few to try each constant once."""
    graph = program.graph
    found, is_wanted = Survey(graph), _selection(graph)
    sandbox = Sandbox(program, found.discards, MOST_STEPS)
    warnings: dict[str, Result] = {}
    met, unmet = set[str](), Counter[str]()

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

    can_strand = any(isinstance(n.stage, ir.Barrier) and not n.stage.matched for n in graph.nodes)
    overlapping = _OVERLAPPING * can_strand
    total = max(runs, len(found.aims) + 2 + overlapping)
    plans = islice(_plans(found.aims, runs, overlapping), total)
    for number, (aim, inputs, depth) in enumerate(plans, 1):
        rng = Random(f"{seed} {number}")
        author = _Improviser(found, rng, aim, depth, met)
        trial = Trial(rng.randrange(10_000), tuple(map(author.input, range(inputs))))
        result = sandbox.play(
            trial,
            author,
            max_calls=_FEW_CALLS if "budget" in warnings else None,
            max_steps=_FEW_STEPS if "runaway" in warnings else None,
        )
        if result.ending in ("stuck", "failed"):
            return Exploration(number, shrunk(result), ())
        if verdict(result):
            warnings.setdefault(result.ending, result)
        unmet.update(sorted({*author.unmet.values()}))
    never_met = tuple(agent for agent in unmet if agent not in met)
    return Exploration(total, None, tuple(map(shrunk, warnings.values())), unmet, never_met)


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
        case [ir.Filter(tree.Binary(_, "=" | "!=", tree.Access(_, tree.This(), tag)), of, passes)]:
            records = [one.by_name() for one in types.shapes(of) if isinstance(one, types.Record)]
            tags = [each[tag.text].type if tag.text in each else types.UNIT for each in records]
            if tags and isinstance(types.union(tags), types.Union):
                return passes
    return lambda value: True


@attrs.define
class _Improviser:
    """The first `depth` values from each place follow `aim`, or with no aim go anywhere.

    Later ones head for the output. Random replies would seldom pass every filter of a loop at
    once, and a sound loop would then look endless.
    """

    survey: Survey
    rng: Random
    aim: Aim | None
    depth: int
    met: set[str]  # the agents whose `ensure` has been met, in any run
    unmet: dict[str, str] = attrs.Factory(dict)  # by instance: an agent whose last reply missed it
    _calls: int = 0
    _turns: Counter[str] = attrs.Factory(Counter)

    def input(self, number: int) -> Json:
        origin = self.survey.input
        return self._value(origin, self._aim_at(origin, free=number < self.depth))

    def __call__(self, site: Site, request: ModelCall | Question) -> Line:
        rng, node = self.rng, self._node(site.path)
        self._calls += 1
        free = self._turns[site.path] < self.depth and self._calls <= _FREE_CALLS
        type = request.output if isinstance(request, ModelCall) else request.type
        origin = Origin("reply", node, type)
        aim = self._aim_at(origin, free=free)
        wild = free and self.aim is None
        delay = rng.choice([0, 0, 0, 0.1, 1]) if wild else 0
        if free and isinstance(request, ModelCall) and len(request.turn) < 2 + 2 * wild:
            tools = {
                Origin("tool", tool.name, tool.input): tool.name
                for tool in request.tools
                if not isinstance(tool.input, dict)
            }
            wanted = [tool for tool in tools if pins_of(aim, tool)]
            if wanted or (tools and wild and rng.random() < 0.5):
                tool = rng.choice(wanted or list(tools))
                arguments = self._value(tool, aim if wanted else self._aim_at(tool, free=True))
                return Line("tool", arguments, tool.type, tools[tool], delay)
        self._turns[site.path] += 1
        reason = aim.get(Slot(Origin("failure", node, STRING))) if free else None
        if wild and node in self.survey.guarded and rng.random() < 0.2:
            reason = rng.choice(get_args(Reason))
        if reason:
            return Line("failure", reason, STRING, delay=delay)
        reply = self._value(origin, aim)
        if isinstance(request, ModelCall) and origin in self.survey.ensures:
            reply = self._ensuring(site.path, origin, aim, request.input, reply)
        return Line("value", reply, type, delay=delay)

    def _ensuring(self, path: str, origin: Origin, aim: Aim, input: Json, reply: Json) -> Json:
        """A reply that meets `ensure`. The aim gives way by degrees; at last the agent refuses."""
        ensure, _, agent = self.survey.ensures[origin]
        test = ensured(ensure, Constant(input), Slot(origin))
        for number in range(_TRIES):
            if ensure.holds({"input": input, "output": reply}):
                self.met.add(agent)
                self.unmet.pop(path, None)
                return reply
            guess = next(iter(Solver(self.rng).solve(test, True)), {})
            reply = self._value(origin, (guess | aim, aim | guess, guess)[3 * number // _TRIES])
        self.unmet[path] = agent
        return reply

    def _node(self, path: str) -> str:
        """The path of an instance ends with that of its node."""
        while path and path not in self.survey.paths:
            path = path.partition("/")[2]
        return path

    def _aim_at(self, origin: Origin, *, free: bool) -> Aim:
        rng, endings = self.rng, self.survey.endings
        if free and self.aim is not None:
            return self.aim
        ending = endings[(self._calls // _CALLS_PER_ENDING) % len(endings)]
        # An ending is only a guess, and a loop may go on after an output: so some calls stray.
        if not free and pins_of(ending, origin) and rng.random() < 0.85:
            return ending
        aims = self.survey.aims_by_origin.get(origin)
        return rng.choice(aims) if aims and rng.random() < 0.7 else {}

    def _value(self, origin: Origin, aim: Aim) -> Json:
        favourites = self.survey.favourites if self.aim is None else ()
        try:
            return make_value(origin.type, self.rng, pins_of(aim, origin), favourites)
        except Misfit:  # the aim asks for two things that exclude each other
            return make_value(origin.type, self.rng)
