"""MCP servers: each is started when it is first needed, and stopped with the run."""

from __future__ import annotations

import logging
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from typing import Any

import attrs
import trio

from .._types import Json
from .._util import leaves, open_plain_nursery
from ..door import ListTools, Server, ServerCall, Tool, ToolResult
from ..errors import RunError, SettingsError
from ..stm import _simulated

_START_SECONDS = 60

# Without a handler, the SDK logs a traceback for each stray line that a server prints.
logging.getLogger("mcp").addHandler(logging.NullHandler())


@attrs.define(eq=False, repr=False)
class _Connection:
    ready: trio.Event = attrs.Factory(trio.Event)  # set once it has started, or failed to
    client: Any = None
    tools: tuple[Tool, ...] = ()
    fault: str = ""


@attrs.frozen(eq=False, repr=False)
class Servers:
    _nursery: trio.Nursery
    _connections: dict[Server, _Connection] = attrs.Factory(dict)

    async def list_tools(self, request: ListTools) -> tuple[Tool, ...]:
        return (await self._connect(request.server, request.timeout)).tools

    async def call(self, request: ServerCall) -> ToolResult:
        client, call = (await self._connect(request.server, request.timeout)).client, request.call
        if not isinstance(call.input, dict):
            return ToolResult(call.id, "the arguments must be an object", True)
        try:
            with trio.fail_after(request.timeout):
                result = await client.call_tool(call.name, call.input)
        except trio.TooSlowError:
            why = f"did not answer {call.name} within the timeout of {request.timeout:g} s"
            raise RunError(f"{_label(request.server)} {why}", "timeout") from None
        except Exception as error:
            # Many servers reject bad arguments this way. The subclasses are for a lost connection.
            if type(error) is import_module("mcp").MCPError:
                return ToolResult(call.id, _cause(error), True)
            raise RunError(f"{_label(request.server)} failed: {_cause(error)}") from None
        return ToolResult(call.id, _content(result), bool(result.is_error))

    async def _connect(self, server: Server, timeout: float) -> _Connection:
        if _simulated():
            raise SettingsError(f"{_label(server)} cannot be simulated: leave out --seed")
        if server not in self._connections:
            self._connections[server] = _Connection()
            self._nursery.start_soon(_run_client, server, self._connections[server], timeout)
        connection = self._connections[server]
        await connection.ready.wait()
        if connection.fault:
            raise RunError(f"{_label(server)} {connection.fault}")
        return connection


@asynccontextmanager
async def open_servers() -> AsyncIterator[Servers]:
    async with open_plain_nursery() as nursery:
        yield Servers(nursery)
        nursery.cancel_scope.cancel()


async def _run_client(server: Server, connection: _Connection, timeout: float) -> None:
    """Keep a client open. One task must both enter and leave it, so it gets a task of its own."""
    try:
        mcp = await trio.to_thread.run_sync(import_module, "mcp", abandon_on_cancel=True)
        process = mcp.StdioServerParameters(
            command=server.command, args=list(server.args), cwd=server.folder or None
        )
        # The default `errlog` is `sys.stderr` as it was on import, which need not be a real file.
        target = server.url or mcp.stdio_client(process, errlog=None)
        with trio.move_on_after(seconds := min(timeout, _START_SECONDS)) as starting:
            async with mcp.Client(target) as connection.client:
                connection.tools = await _list_tools(connection.client)
                starting.deadline = math.inf
                connection.ready.set()
                await trio.sleep_forever()
        connection.fault = f"did not start within {seconds:g} s"
    except ImportError:
        connection.fault = "needs the extra `mcp`: pip install 'plumb-kernel[mcp]'"
    except Exception as error:
        connection.fault = f"failed: {_cause(error)}"
    connection.ready.set()


async def _list_tools(client: Any) -> tuple[Tool, ...]:
    pages = [await client.list_tools()]
    while pages[-1].next_cursor:
        pages.append(await client.list_tools(cursor=pages[-1].next_cursor))
    listed = [tool for page in pages for tool in page.tools]
    return tuple(Tool(tool.name, tool.description or "", tool.input_schema) for tool in listed)


def _content(result: Any) -> Json:
    structured = result.structured_content
    if structured is not None and not result.is_error:
        wrapped = isinstance(structured, dict) and structured.keys() == {"result"}
        return structured["result"] if wrapped else structured
    return "\n".join(getattr(block, "text", f"[{block.type}]") for block in result.content)


def _label(server: Server) -> str:
    return f"the MCP server {server.url or ' '.join([server.command, *server.args])}"


def _cause(error: BaseException) -> str:
    error = next(leaves(error))
    return str(error) or type(error).__name__
