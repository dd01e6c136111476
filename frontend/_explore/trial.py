"""One simulated run, from inputs, a script and a seed.

It goes through the pump, the budget and the script player of `plumb run --seed`, and adds no
checkpoint to theirs. That is why the same seed gives the same schedule there.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from typing import Any, Literal, TypeAlias

import attrs
import msgspec
import trio

from kernel import net
from kernel._types.model import Json, Type
from kernel.agents.llm._doors import open_door
from kernel.agents.llm._doors.script import Script
from kernel.door import Door, FunctionCall, ListTools, ModelCall, Question, Request, Site
from kernel.errors import BudgetSpent, RunError, SettingsError, Stuck
from kernel.net._context import Context, Notices
from kernel.net._graph import Stage
from kernel.net._run import open_run
from kernel.sim import simulate

from .. import _ir as ir
from .._diagnostics import CompileError
from .._files import Files
from .._lower import lower
from .._options import Cast
from ..cli._input import Lines
from ..cli._output import Sink
from ..cli._pump import pump

MOST_STEPS = 20_000  # for each input
_LARGEST_VALUE = 1 << 20  # bytes; a loop that doubles a string would fill the memory


@attrs.frozen
class Line:
    """One reply. `type` is that of a value, or of the arguments of the tool `name`."""

    form: Literal["value", "tool", "failure"]
    content: Json
    type: Type
    name: str = ""
    delay: float = 0
    repeats: bool = False
    of_python: bool = False

    def as_json(self) -> Json:
        reply = self.content
        if self.form == "tool":
            reply = {"$tools": [{"name": self.name, "input": reply}]}
        elif self.form == "failure":
            reply = {"$fail": reply}
        if self.delay:
            reply = {"$after": self.delay, "reply": reply}
        return {"$repeat": reply} if self.repeats else reply


@attrs.frozen
class Trial:
    seed: int
    inputs: tuple[Json, ...]
    lines: Mapping[str, tuple[Line, ...]] = attrs.Factory(dict)  # by the path of an instance

    def script(self, *, of_python: bool = False) -> dict[str, list[Json]]:
        return {
            path: [line.as_json() for line in lines]
            for path, lines in self.lines.items()
            if lines[0].of_python == of_python
        }


@attrs.frozen
class Result:
    """`moot` is a run that a made-up failure ended, or whose script ran out."""

    trial: Trial  # with just the lines that were played
    ending: Literal["done", "stuck", "failed", "budget", "runaway", "moot"]
    message: str
    outputs: int
    steps: int


Author: TypeAlias = Callable[[Site, ModelCall | Question], Line]


class Rig:
    """A program that is cut off from everything outside it."""

    def __init__(self, graph: ir.Graph, files: Files) -> None:
        cast = Cast({}, None, None, None, scripted=True)
        lenient = _Lenient(**attrs.asdict(files, recurse=False))
        self._plan = lower(graph, cast, lenient, _swap).network._plan
        self._input_type = graph.input_type

    def play(
        self,
        trial: Trial,
        author: Author | None = None,
        *,
        max_calls: int | None = None,
        max_steps: int = MOST_STEPS,
    ) -> Result:
        """`author` writes the lines that the trial lacks."""
        door, meter = _Player(trial.lines, author), _Meter(max_steps * len(trial.inputs))
        unread = (msgspec.json.encode(value) + b"\n" for value in trial.inputs)
        written: list[bytes] = []

        async def read() -> bytes:
            return next(unread, b"")

        async def write(lines: bytes) -> None:
            written.append(lines)

        async def run() -> None:
            trio.lowlevel.add_instrument(meter)
            with meter.scope:
                await trio.lowlevel.checkpoint()
                async with (
                    open_door(max_calls=max_calls, watch=lambda _: door) as opened,
                    open_run(self._plan, Context(opened, _Unsaid()), overlap=False) as running,
                ):
                    await pump(
                        running, Lines(read, self._input_type, text=False), Sink(write, False)
                    )

        error = None
        try:
            simulate(run, trial.seed)
        except RunError as raised:
            error = raised
        played = attrs.evolve(trial, lines={path: (*ls,) for path, ls in door.played.items()})
        outputs = sum(lines.count(b"\n") for lines in written)
        return Result(played, _ending(error, door, meter), str(error or ""), outputs, meter.steps)


def _ending(
    error: RunError | None, door: _Player, meter: _Meter
) -> Literal["done", "stuck", "failed", "budget", "runaway", "moot"]:
    causes = [] if error is None else list(_causes(error))
    if door.ran_out:
        return "moot"
    if meter.scope.cancel_called or any(isinstance(c.__cause__, _TooLarge) for c in causes):
        return "runaway"
    if error is None:
        return "done"
    if isinstance(error, BudgetSpent):
        return "budget"
    if error.reason != "error" or any(cause in door.failures for cause in causes):
        return "moot"
    return "stuck" if isinstance(error, Stuck) else "failed"


def _causes(error: RunError) -> Iterator[RunError]:
    yield error
    for part in error._parts:
        yield from _causes(part)


@attrs.define
class _Player(Door):
    _lines: Mapping[str, tuple[Line, ...]]
    _author: Author | None
    played: dict[str, list[Line]] = attrs.Factory(dict)
    failures: list[RunError] = attrs.Factory(list)
    ran_out: bool = False

    async def call(self, site: Site, request: Request) -> Any:
        if isinstance(request, ListTools):
            return ()
        of_python = isinstance(request, FunctionCall)
        if isinstance(request, FunctionCall):
            request = request.function(request.argument)
        assert isinstance(request, ModelCall | Question)  # no server has a tool to call
        try:
            line = self._line(site, request, of_python)
            script = Script.load({site.path: [{"$repeat": line.as_json()}]})
            if isinstance(request, ModelCall):
                return await script.reply(site, request)
            return await script.answer(site, request)
        except RunError as error:
            self.failures.append(error)
            raise

    def _line(self, site: Site, request: ModelCall | Question, of_python: bool) -> Line:
        lines, played = self._lines.get(site.path, ()), self.played.get(site.path, [])
        if site.index < len(played):  # a fresh instance at the path of an earlier one
            return played[site.index]
        if site.index < len(lines):
            line = lines[site.index]
        elif lines and lines[-1].repeats:
            return lines[-1]
        elif self._author is not None:
            line = attrs.evolve(self._author(site, request), of_python=of_python)
        else:
            self.ran_out = True
            raise RunError("the script has run out")
        self.played.setdefault(site.path, []).append(line)
        return line


@attrs.define(eq=False)
class _Meter(trio.abc.Instrument):
    """Ends a loop that makes no calls, and so meets no budget."""

    _most: int
    steps: int = 0
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        self.steps += 1
        if self.steps == self._most:
            self.scope.cancel()


class _Unsaid(Notices):
    def once(self, message: str) -> None:
        pass


class _Lenient(Files):
    """A prompt shapes no made-up reply, so it need not be written yet."""

    def read(self, name: str) -> str:
        try:
            return super().read(name)
        except (SettingsError, CompileError):
            return ""


class _TooLarge(Exception):
    pass


def _swap(node: ir.Node) -> Stage | None:
    match node.stage:
        case ir.Python():  # the player asks itself this question instead
            return net.Function(lambda value: Question("", node.outputs["out"], (value,)))
        case ir.Map(function=function):
            return net.Map(lambda value: _bounded(function(value)))
    return None


def _bounded(value: Json) -> Json:
    if isinstance(value, str | list | dict) and len(msgspec.json.encode(value)) > _LARGEST_VALUE:
        raise _TooLarge
    return value
