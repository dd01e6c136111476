"""One simulated run, from inputs, a script and a seed, and the command that repeats it.

It goes through the pump, the budget and the script player of `plumb run --seed`, and adds no
checkpoint to theirs. That is why the same seed gives the same schedule there.
"""

from __future__ import annotations

import json
import shlex
from collections import Counter
from collections.abc import Callable, Mapping, Set
from typing import Any, Literal, TypeAlias

import attrs
import msgspec
import trio

from kernel import net
from kernel._doors import Budget, Script, text_of
from kernel._providers import Prices
from kernel._types import Json, Type, to_url, with_files
from kernel.door import Door, FunctionCall, ListTools, ModelCall, Question, Request, Site
from kernel.errors import BudgetSpent, RunError, SettingsError, Stuck
from kernel.net import Notices
from kernel.sim import simulate

from ..._compiler import Choices, CompileError, Files, ir
from ..._runtime import Compiled, Lines, Runner, RunSettings, Sink, pump

_LARGEST_VALUE = 1 << 20  # bytes; a loop that doubles a string would fill the memory
_TOO_LARGE = "the value has grown past 1 MiB"
_SCRIPT_FILE = "explored.json"
_SCRIPTED = RunSettings(script={})

Ending: TypeAlias = Literal["done", "stuck", "failed", "budget", "runaway", "moot"]


@attrs.frozen
class Line:
    """One reply. `type` is that of a value, or of the arguments of the tool `name`."""

    form: Literal["value", "tool", "failure"]
    content: Json
    type: Type
    name: str = ""
    delay: float = 0
    repeats: bool = False
    speaker: str = ""  # the `let` name
    of_python: bool = False

    def as_json(self) -> Json:
        reply = self.content
        if self.form == "value" and reply == "$echo":
            reply = {"$raw": text_of(reply, self.type)}
        elif self.form == "tool":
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
        """Keyed by name, or by path where the name would not tell instances apart."""
        uses = Counter(key for path, ls in self.lines.items() for key in {path, ls[0].speaker})
        return {
            lines[0].speaker if uses[lines[0].speaker] == 1 else path: [*map(Line.as_json, lines)]
            for path, lines in self.lines.items()
            if lines[0].of_python == of_python
        }


@attrs.frozen
class Result:
    """`moot` is a run that a made-up failure ended, or whose script ran out."""

    trial: Trial  # with just the lines that were played
    ending: Ending
    message: str
    outputs: int
    discarded: int
    steps: int


def described(result: Result, path: str, choices: Choices) -> str:
    """What is wrong, and how to see it again with the program at `path`."""
    command = ["plumb", "run", f"./{path}" if path.startswith("-") else path]
    command += [] if choices.main == "main" else ["--main", choices.main]
    command += (word for name, text in choices.set.items() for word in ("--set", f"{name}={text}"))
    command += "--seed", str(result.trial.seed), "--script", _SCRIPT_FILE
    trial = result.trial
    inputs, script = [*map(_as_json, trial.inputs)], _as_json(trial.script())
    lines = [f"seed:   {trial.seed}", *(f"input:  {i}" for i in inputs), f"script: {script}"]
    if results := trial.script(of_python=True):
        lines += [
            f"python: {_as_json(results)}",
            "These results of Python stages are made up. The real ones may not show it.",
        ]
    lines += [
        "To see it again:",
        f"  {_print([script])} > {_SCRIPT_FILE}",
        f"  {_print(inputs)} | {shlex.join(command)}",
    ]
    return "\n  ".join([_complaint(result), *lines])


def _complaint(result: Result) -> str:
    if result.ending in ("stuck", "failed"):
        return result.message
    lost = "" if result.outputs else "an input gives no output, as "
    if result.ending == "budget":
        return f"{lost}a loop uses up the budget: {result.message}"
    if result.ending == "runaway":
        return f"{lost}a loop was stopped after {result.steps} steps, and may never end"
    if (inputs := len(result.trial.inputs)) == 1:
        return "an input gives no output"
    return f"an input gives no output: {inputs} went in, and {result.outputs} came out"


def _print(lines: list[str]) -> str:
    return shlex.join(["printf", r"%s\n", *lines])  # some shells' `echo` would read backslashes


def _as_json(value: Json) -> str:
    return json.dumps(with_files(value, to_url), ensure_ascii=False)


Author: TypeAlias = Callable[[Site, ModelCall | Question], Line]


class Sandbox:
    """Runs a program with no access to models, Python functions, MCP servers or people."""

    def __init__(self, program: Compiled, discards: Set[ir.Node], max_steps: int) -> None:
        """Values that reach `discards` are counted as dropped on purpose."""
        files = _OptionalPrompts(**attrs.asdict(program.files, recurse=False))
        self._discards = discards
        self._discarded = 0
        self._plan = attrs.evolve(program, files=files).lower(_SCRIPTED, self._override).plan
        self._input_type = program.graph.input_type
        self._max_steps = max_steps

    def _override(self, node: ir.Node) -> net.Stage | None:
        match node.stage:
            case ir.Python():  # `_Player` makes up the answer to this question
                return net.Function(lambda value: Question("", node.outputs["out"], (value,)))
            case ir.Map(function=function):
                return net.Map(lambda value: _bounded(function(value)))
        return net.Map(self._discard) if node in self._discards else None

    def _discard(self, value: Json) -> None:
        self._discarded += 1

    def play(
        self,
        trial: Trial,
        author: Author | None = None,
        *,
        max_calls: int | None = None,
        max_steps: int | None = None,
    ) -> Result:
        """`author` writes the lines that the trial lacks."""
        door = _Player(trial.lines, author)
        limit = StepLimit((max_steps or self._max_steps) * len(trial.inputs))
        unread = (msgspec.json.encode(with_files(value, to_url)) + b"\n" for value in trial.inputs)
        written: list[bytes] = []
        notices = _SilentNotices()

        async def read() -> bytes:
            return next(unread, b"")

        async def write(lines: bytes) -> None:
            written.append(lines)

        async def run() -> None:
            trio.lowlevel.add_instrument(limit)
            with limit.scope:
                await trio.lowlevel.checkpoint()
                budget = Budget(door, max_calls, None, None, Prices.load(None))
                async with Runner(self._plan, budget, RunSettings(), notices).start() as running:
                    reader = Lines(read, self._input_type, text=False)
                    await pump(running, reader, Sink(write, False))

        error, self._discarded = None, 0
        try:
            simulate(run, trial.seed, slack=0)  # as `plumb run --seed` does
        except RunError as raised:
            error = raised
        played = attrs.evolve(trial, lines={path: (*ls,) for path, ls in door.played.items() if ls})
        outputs = sum(lines.count(b"\n") for lines in written)
        ending = _ending(error, door, limit)
        counts = outputs, self._discarded, limit.steps
        return Result(played, ending, str(error or ""), *counts)


def _ending(error: RunError | None, door: _Player, limit: StepLimit) -> Ending:
    if door.ran_out:
        return "moot"
    if limit.scope.cancel_called or _TOO_LARGE in str(error):
        return "runaway"
    if error is None:
        return "done"
    if isinstance(error, BudgetSpent):
        return "budget"
    # The failure of a race quotes those of its racers.
    if error.reason != "error" or any(str(cause) in str(error) for cause in door.failures):
        return "moot"
    return "stuck" if isinstance(error, Stuck) else "failed"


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
        lines, played = self._lines.get(site.path, ()), self.played.setdefault(site.path, [])
        played += lines[len(played) : site.index + 1]
        if played and played[-1].repeats:
            return played[min(site.index, len(played) - 1)]
        while len(played) <= site.index:  # callers that share a path may come out of turn
            if self._author is None:
                self.ran_out = True
                raise RunError("the script has run out")
            line = self._author(site, request)
            played.append(attrs.evolve(line, speaker=site.name, of_python=of_python))
        return played[site.index]


@attrs.define(eq=False)
class StepLimit(trio.abc.Instrument):
    """Ends a loop that makes no calls, and so meets no budget."""

    _most: int
    steps: int = 0
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)

    def after_task_step(self, task: trio.lowlevel.Task) -> None:
        self.steps += 1
        if self.steps == self._most:
            self.scope.cancel()


class _SilentNotices(Notices):
    def once(self, message: str) -> None:
        pass


class _OptionalPrompts(Files):
    """Reads a missing prompt file as empty, since no made-up reply depends on it."""

    def read(self, name: str) -> str:
        try:
            return super().read(name)
        except (SettingsError, CompileError):
            return ""


def _bounded(value: Json) -> Json:
    if isinstance(value, str | list | dict) and len(msgspec.json.encode(value)) > _LARGEST_VALUE:
        raise OverflowError(_TOO_LARGE)
    return value
