"""An MCP server whose tools are programs, and `check`. It reports progress during each call."""

from __future__ import annotations

from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import cached_property, partial
from importlib.metadata import version
from itertools import count
from typing import Any, TypeAlias

import attrs
import trio
from mcp import types
from mcp.server import Server

from kernel._doors import Watch, unattended
from kernel._events import Instrument
from kernel._providers import as_text, with_plain_arguments
from kernel._types import (
    Field,
    Json,
    List,
    Misfit,
    Record,
    Type,
    as_printed,
    checker,
    json_schema,
    preview,
    unwrapped,
)
from kernel._util import open_plain_nursery
from kernel.door import CallWork, ModelWork, subscribe
from kernel.errors import RunError, SettingsError

from ..._compiler import INPUT_BYTES, SOURCE_BYTES
from ..._runtime import Compiled, RunSettings, call_once, open_local
from . import check, describe

_HEARTBEAT = 2.0  # seconds; many clients give up on a call that is silent for a minute
Report: TypeAlias = Callable[[float, float | None, str], Awaitable[None]]
_CHECKS_AT_ONCE = 4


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
            output_schema=json_schema(as_printed(self.output)),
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
        async with _reporting(report) as watch:
            result = await self.run(arguments, watch)
        if dropped:
            result.content.append(
                _text(f"warning: unknown fields were dropped: {', '.join(dropped[:10])}")
            )
        return result


def make_server(programs: Sequence[Compiled], settings: RunSettings) -> Server[Any]:
    """Raises `SettingsError` for a program that could never be called."""
    run_check = partial(_check, trio.CapacityLimiter(_CHECKS_AT_ONCE))
    described = describe.CHECK, check.INPUT, check.OUTPUT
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
    describe.require_small_types(program)
    type = program.graph.input_type
    # MCP wants an object at the root of each schema. A run has any number of outputs.
    input = type if isinstance(unwrapped(type), Record) else Record((Field("input", type),))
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

    name, description = describe.name(program), describe.description(program)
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


@asynccontextmanager
async def _reporting(report: Report) -> AsyncIterator[Watch]:
    """Report after each model call of the run that has this `Watch`, and between them."""
    progress = _Progress()
    async with open_plain_nursery() as nursery:
        nursery.start_soon(progress.keep_reporting, report)
        yield partial(subscribe, progress)
        nursery.cancel_scope.cancel()
