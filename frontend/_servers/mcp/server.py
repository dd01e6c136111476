"""An MCP server whose tools are programs, and `check`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from importlib.metadata import version
from typing import Any

import attrs
import trio
from mcp import types
from mcp.server import Server

from kernel._doors import Watch, unattended
from kernel._providers import as_text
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
from kernel.errors import RunError, SettingsError

from ..._compiler import INPUT_BYTES, SOURCE_BYTES
from ..._runtime import Compiled, RunSettings, call_once, open_local
from . import check, describe
from .progress import Report, reporting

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

    def listing(self) -> types.Tool:
        return types.Tool(
            name=self.name,
            description=self.description,
            input_schema=json_schema(self.input),
            output_schema=json_schema(as_printed(self.output)),
            annotations=types.ToolAnnotations(read_only_hint=self.read_only),
        )

    async def call(self, arguments: dict[str, Json], report: Report) -> types.CallToolResult:
        dropped: list[str] = []
        try:
            arguments = checker(self.input, dropped.append)(arguments)
        except Misfit as misfit:
            return _failure(f"the arguments do not fit: {misfit}")
        if sum(len(as_text(value).encode()) for value in arguments.values()) > self.most_bytes:
            return _failure(f"the arguments pass the limit of {self.most_bytes >> 20} MiB")
        async with reporting(report) as watch:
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
