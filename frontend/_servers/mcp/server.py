"""An MCP server whose tools are programs, and `check`. It reports progress during each call."""

from __future__ import annotations

import inspect
import re
import textwrap
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from importlib.metadata import version
from itertools import count
from pathlib import Path
from typing import Any, TypeAlias

import attrs
import trio
from mcp import types
from mcp.server import Server

from kernel import _types
from kernel._doors import Watch, unattended
from kernel._events import Instrument
from kernel._providers import as_text, with_plain_arguments
from kernel._types import Field, Json, List, Misfit, Record, Type, checker, json_schema, preview
from kernel._util import open_plain_nursery
from kernel.door import CallWork, ModelWork, subscribe
from kernel.errors import RunError, SettingsError

from ..._compiler import INPUT_BYTES, SOURCE_BYTES
from ..._runtime import Compiled, RunSettings, call_once, open_local
from . import check

_HEARTBEAT = 2.0  # seconds; many clients give up on a call that is silent for a minute
Report: TypeAlias = Callable[[float, float | None, str], Awaitable[None]]
_CHECKS_AT_ONCE = 4
_OPENING = re.compile(r"(?:#!.*\n)?+\s*(?:\(\*(?s:(.*?))\*\)|((?:[ \t]*#.*\n?)+))")
_MOST_PARTS = 100_000


@attrs.frozen
class _Tool:
    name: str
    description: str
    input: Type  # a record, perhaps with a condition
    output: Type
    run: Callable[[dict[str, Json], Watch], Awaitable[types.CallToolResult]]
    most_bytes: int
    read_only: bool = False

    @cached_property
    def _offered(self) -> tuple[dict[str, Json], dict[str, str]]:
        """A client hands the names to a provider, which refuses every request over one of them."""
        return with_plain_arguments(json_schema(self.input))

    def listing(self) -> types.Tool:
        return types.Tool(
            name=self.name,
            description=self.description,
            input_schema=self._offered[0],
            output_schema=json_schema(_types.as_printed(self.output)),
            annotations=types.ToolAnnotations(read_only_hint=self.read_only),
        )

    async def call(self, arguments: dict[str, Json], report: Report) -> types.CallToolResult:
        dropped: list[str] = []
        arguments = {self._offered[1].get(key, key): value for key, value in arguments.items()}
        try:
            arguments = checker(self.input, dropped.append)(arguments)
        except Misfit as misfit:
            return _failure(f"the arguments do not fit: {misfit}")
        if sum(len(as_text(value).encode()) for value in arguments.values()) > self.most_bytes:
            return _failure(f"the arguments pass the limit of {self.most_bytes >> 20} MiB")
        async with open_plain_nursery() as nursery:
            nursery.start_soon((progress := _Progress()).keep_reporting, report)
            result = await self.run(arguments, partial(subscribe, progress))
            nursery.cancel_scope.cancel()
        if dropped:
            result.content.append(
                _text(f"warning: unknown fields were dropped: {', '.join(dropped[:10])}")
            )
        return result


def make_server(programs: Sequence[Compiled], settings: RunSettings) -> Server[Any]:
    """Raises `SettingsError` for a program that could never be called."""
    run_check = partial(_check, trio.CapacityLimiter(_CHECKS_AT_ONCE))
    described = _CHECK, check.INPUT, check.OUTPUT
    tools = {"check": _Tool("check", *described, run_check, SOURCE_BYTES, read_only=True)}
    for program in programs:
        tool = _as_tool(program, settings)
        if tools.setdefault(tool.name, tool) is not tool:
            raise SettingsError(
                f"there is already a tool named {tool.name}: rename the file {program.name}"
            )
    listings = [tool.listing() for tool in tools.values()]

    async def list_tools(_: object, __: object) -> types.ListToolsResult:
        return types.ListToolsResult(tools=listings)

    async def call_tool(context: Any, params: types.CallToolRequestParams) -> types.CallToolResult:
        if (tool := tools.get(params.name)) is None:
            return _failure(f"unknown tool {preview(params.name)}; there are {', '.join(tools)}")
        return await tool.call(params.arguments or {}, context.session.report_progress)

    return Server(
        "plumb", version=version("plumb-kernel"), on_list_tools=list_tools, on_call_tool=call_tool
    )


def _as_tool(program: Compiled, settings: RunSettings) -> _Tool:
    program.prepare(settings)
    _require_small_types(program)
    type = program.graph.input_type
    # MCP wants an object at the root of each schema. A run has any number of outputs.
    input = type if isinstance(_types.unwrapped(type), Record) else Record((Field("input", type),))
    output = Record((Field("outputs", List(program.graph.output_type)),))

    async def run(arguments: dict[str, Json], watch: Watch) -> types.CallToolResult:
        try:
            with unattended():
                value = program.accept(arguments if input is type else arguments["input"])
                outputs = await call_once(open_local(program, settings, watch), value)
                problem = None
        except RunError as error:
            outputs, problem = error.outputs, error
        except SettingsError as error:  # a script can change while the server runs
            return _failure(str(error))
        data = {"outputs": outputs}
        texts = [as_text(data)] if problem is None else [f"error: {problem}", as_text(data)]
        return types.CallToolResult(
            content=[*map(_text, texts)], structured_content=data, is_error=problem is not None
        )

    name, description = _name(program), _description(program)
    return _Tool(name, description, input, output, run, INPUT_BYTES)


async def _check(
    limiter: trio.CapacityLimiter, arguments: dict[str, Json], _: Watch
) -> types.CallToolResult:
    try:
        async with limiter:
            text, data = await check.check_in_subprocess(arguments["source"])
    except RunError as error:
        return _failure(str(error))
    return types.CallToolResult(content=[_text(text)], structured_content=data)


def _failure(message: str) -> types.CallToolResult:
    return types.CallToolResult(content=[_text(f"error: {message}")], is_error=True)


def _text(text: str) -> types.TextContent:
    # An exception's message, or a file's name, can hold what UTF-8 cannot.
    return types.TextContent(type="text", text=text.encode(errors="backslashreplace").decode())


@attrs.define(eq=False, repr=False)
class _Progress(Instrument):
    """Reports after each model call, and between them."""

    follows = ModelWork, CallWork

    finished: int = 0
    working: list[str] = attrs.Factory(list)
    changed: trio.Event = attrs.Factory(trio.Event)

    async def keep_reporting(self, report: Report) -> None:
        for number in count(1):  # the protocol wants each report to be higher than the last
            with trio.move_on_after(_HEARTBEAT):
                await self.changed.wait()
            self.changed = trio.Event()
            waits = f"; waiting for {', '.join(dict.fromkeys(self.working))}" * bool(self.working)
            await report(number, None, f"model calls finished: {self.finished}{waits}")

    @contextmanager
    def during(self, work: ModelWork | CallWork) -> Iterator[None]:
        self.working.append(work.site.name)
        yield
        self.working.remove(work.site.name)
        if isinstance(work, ModelWork):
            self.finished += 1
            self.changed.set()


# What a client is told about each tool.

_CHECK = """\
Check a program in plumbing, a typed language for wiring LLM agents, and get its errors and \
warnings, with hints. Nothing is run, and `use` reads none of your files.

type Review = { score: int, advice: string, draft: string }
let writer : !string -> !string = agent { prompt: "Write a slogan. Revise it on feedback." }
let critic : !string -> !Review = agent { prompt: "Score it.", ensure: output.draft = input }
let main : !string -> !string = plumb(input, output) {
  input ; writer ; critic
  critic ; filter(score < 85) ; map({ advice }) ; writer  # a loop
  critic ; filter(score >= 85).draft ; output
}

The program is `main`. !A is a stream of A.
Types: string, int, number, bool, null, date, json, file, "literal", [A], (A, B), {a: A, b?: B}, \
{...R, n: int}, {[string]: A}, A | B, `int where . >= 0`. A process's types drop the fields that \
they do not name.
A process is `let name : !A -> !B = BODY`. BODY is a chain, `plumb(input, output) { chains }`, \
`agent { ... }`, `python { call: "module:function" }` or `human { prompt: "..." }`. A chain holds \
the last three only by name.
A chain is `a ; b ; c`. In a `plumb`, each name is one node: wires from it copy, and wires into it \
merge. `(a ; b * c)` puts two chains side by side, and one stream before it is copied to both.
Stages, for any chains p and q: id, discard, map(e), filter(e); with(f: p) (sets a record's field \
f to p's answer: use it to keep data); each(p) (on a list's items, in parallel); race(p, q); \
`(p * q) ; barrier` (a tuple; barrier(matched) if a side filters); `(p * q) ; merge`; try(p) (two \
streams: answers, and failures {input, reason, message}).
Nothing is converted, but `map({...})` straight into a !string agent arrives as JSON text.
Expressions: `.` is the value, `name` its field; {a, b: e}, {..., n: 1}, [...xs, x], xs[0], \
xs[:3], [e for x in xs if c], f"Hi {e}", if c then a else b, and, or, not, =, !=, <, >=, in, \
e is T, ??, + - * / %; length, sum, min, max, round, sort, contains, lower, trim, split, join, \
keys, to_json, matches(s, pattern), fail(message). No lambdas or methods.
Agent settings: prompt, model, message: f"...", ensure (a test of `input` and `output`; the model \
retries), amnesiac, max_retries, tools: [a_process, "module:function"], description (as a tool).
After `use patterns`: patterns.vote(judge), .refine(write, judge, least, rounds), \
.fall_back(first, second), .guard(allow, answer, refuse)."""


def _name(program: Compiled) -> str:
    """The tool's name: the file's stem, in the characters that every model API accepts."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", Path(program.name).stem)[:64]


def _description(program: Compiled) -> str:
    text = program.files.read(program.name).replace("\r\n", "\n")
    comment = ""
    if opening := _OPENING.match(text):
        lines = re.sub(r"(?m)^[ \t]*#+", "", opening[2] or "")
        comment = inspect.cleandoc(opening[1] or "") or textwrap.dedent(lines)
    input, output = _types.show(program.graph.input_type), _types.show(program.graph.output_type)
    return comment.strip() or f"Run the program {_name(program)}, from {input} to {output}."


def _require_small_types(program: Compiled) -> None:
    """Refuse huge schemas. One spells out every use of a named type, so it can be exponential."""
    if _size(program.graph.input_type) + _size(program.graph.output_type) > _MOST_PARTS:
        raise SettingsError(
            f"{program.name}: the types of main pass the limit of {_MOST_PARTS:,} parts for a "
            "schema: use `json` for some of them"
        )


@_types.memoised
def _size(type: Type) -> int:
    return sum(1 + sum(map(_size, _types.parts(option))) for option in _types.options(type))
