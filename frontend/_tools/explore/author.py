"""Making up the inputs and replies of one run."""

from __future__ import annotations

from collections import Counter
from random import Random
from typing import get_args

import attrs

from kernel._types import STRING, Json, Misfit, make_value
from kernel.door import ModelCall, Question, Site
from kernel.errors import Reason

from ..._compiler import Aim, Origin, Slot, pins_of
from .survey import Survey
from .trial import Line

_FREE_CALLS = 30  # in one run; later ones try to end it
_CALLS_PER_ENDING = 12


@attrs.define
class Improviser:
    """The first `depth` values from each place follow `aim`, or with no aim go anywhere.

    Later ones head for the output. Random replies would seldom pass every filter of a loop at
    once, and a sound loop would then look endless.
    """

    survey: Survey
    rng: Random
    aim: Aim | None
    depth: int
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
        return Line("value", self._value(origin, aim), type, delay=delay)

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
