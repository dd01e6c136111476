"""MCP servers: each is started when it is first needed, and stopped with the run."""

from __future__ import annotations

import base64
import json
import logging
import math
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib import import_module
from typing import Any

import attrs
import msgspec
import trio

from .._providers import as_text, read_key
from .._types import JSON, File, Json, Misfit, checker, from_bytes
from .._util import in_own_thread, leaves, open_plain_nursery, without_secrets
from ..door import ListTools, Server, ServerCall, Tool, ToolResult
from ..errors import Reason, RunError, SettingsError
from ..stm import in_simulation

_START_SECONDS = 60
_MOST_SESSIONS = 3  # for one call
_SHORTEST_SECRET = 6
_INVALID_PARAMS = -32602
_LONGEST_CAUSE = 2000  # characters; a gateway may answer with a whole page

# Without a handler, the SDK logs a traceback for each stray line that a server prints.
logging.getLogger("mcp").addHandler(logging.NullHandler())


@attrs.define(eq=False, repr=False)
class _Connection:
    server: Server
    variables: dict[str, str]
    secrets: list[str] = attrs.field()
    ready: trio.Event = attrs.Factory(trio.Event)  # set once it has started, or failed to
    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    client: Any = None
    tools: tuple[Tool, ...] = ()
    fault: str = ""
    users: int = 0  # calls under way

    @secrets.default
    def _long_values(self) -> list[str]:
        """A shorter value, such as "1", is no secret."""
        values = [value for value in self.variables.values() if len(value) >= _SHORTEST_SECRET]
        return [*values, *(json.dumps(value)[1:-1] for value in values)]

    def hide(self, value: Json) -> Json:
        """`value` without the secrets, which a server may quote back."""
        if not self.secrets or isinstance(value, File):
            return value
        if isinstance(value, list):
            return [*map(self.hide, value)]
        if isinstance(value, dict):
            return {self.hide(name): self.hide(part) for name, part in value.items()}
        return without_secrets(value, self.secrets) if isinstance(value, str) else value

    def cause(self, error: BaseException) -> str:
        error = next(leaves(error))
        return str(self.hide(str(error) or type(error).__name__))[:_LONGEST_CAUSE]

    def refusal(self, status: int) -> str:
        hint = "check its token" if self.variables else "give it a token with api_key_env"
        return f"answered {status}: {hint}"

    def error(self, what: str, reason: Reason = "error") -> RunError:
        return RunError(self.hide(f"{_label(self.server)} {what}"), reason)


class _Expired(Exception):
    """An HTTP server has forgotten the session, so it has not run the call."""


@attrs.frozen(eq=False, repr=False)
class Servers:
    _nursery: trio.Nursery
    _connections: dict[Server, _Connection] = attrs.Factory(dict)

    async def list_tools(self, request: ListTools) -> tuple[Tool, ...]:
        async with self._connected(request.server, request.timeout) as connection:
            return connection.tools

    async def call(self, request: ServerCall) -> ToolResult:
        if not isinstance(request.call.input, dict):
            return ToolResult(request.call.id, "the arguments must be an object", True)
        for _ in range(_MOST_SESSIONS):
            async with self._connected(request.server, request.timeout) as connection:
                try:
                    content, is_error = await self._call(connection, request)
                    return ToolResult(request.call.id, connection.hide(content), is_error)
                except _Expired:
                    self._forget(connection)
        raise connection.error(f"forgot {_MOST_SESSIONS} sessions in a row")

    async def _call(self, connection: _Connection, request: ServerCall) -> tuple[Json, bool]:
        client, call = connection.client, request.call
        errors = import_module("mcp.shared.exceptions")
        try:
            with trio.fail_after(request.timeout):
                result = await client.call_tool(call.name, call.input)
        except trio.TooSlowError:
            why = f"did not answer {call.name} within the timeout of {request.timeout:g} s"
            raise connection.error(f"{why}; the call may have run", "timeout") from None
        except errors.SessionNotFoundError:
            raise _Expired from None
        except Exception as error:
            # Many servers reject bad arguments this way. The subclasses are for a lost connection.
            is_answer = type(error) is errors.MCPError
            if is_answer and request.server.url and getattr(error, "code", None) == 401:
                raise connection.error(connection.refusal(401)) from None
            if is_answer or isinstance(error, ValueError):  # that is, a malformed result
                return connection.cause(error), True
            if request.server.url:  # the call may have run, so only the next one starts afresh
                self._forget(connection)
            why = f"failed: {connection.cause(error)}; the call of {call.name} may have run"
            raise connection.error(why) from None
        try:
            content = checker(JSON)(_content_of(result))
            if not result.is_error:
                await client.session.validate_tool_result(call.name, result)
        except Misfit as misfit:
            return f"the tool's result cannot be used: {misfit}", True
        except RuntimeError as error:
            why = str(error).partition("\n")[0]
            return f"the tool ran, but its result does not fit: {why}\n{as_text(content)}", True
        return content, bool(result.is_error)

    def _forget(self, connection: _Connection) -> None:
        if self._connections.get(connection.server) is connection:
            del self._connections[connection.server]

    @asynccontextmanager
    async def _connected(self, server: Server, timeout: float) -> AsyncIterator[_Connection]:
        """A connection that has been forgotten stays open until its last user leaves."""
        if in_simulation():
            raise SettingsError(f"{_label(server)} cannot be simulated: leave out --seed")
        connection = self._connections.get(server)
        if connection is None or (server.url and connection.fault):
            connection = self._connections[server] = _Connection(server, variables_of(server))
            self._nursery.start_soon(_run_client, connection, timeout)
        connection.users += 1
        try:
            await connection.ready.wait()
            if connection.fault:
                raise connection.error(connection.fault)
            yield connection
        finally:
            connection.users -= 1
            if not connection.users and self._connections.get(server) is not connection:
                connection.scope.cancel()


def variables_of(server: Server) -> dict[str, str]:
    """Read the variables that a server is given, or raise `SettingsError`."""
    if server.api_key_env:
        return {server.api_key_env: read_key(server.api_key_env)}
    if unset := [name for name in server.env if name not in os.environ]:
        raise SettingsError(f"{_label(server)} is to get {unset[0]}, which is not set")
    return {name: os.environ[name] for name in server.env}


@asynccontextmanager
async def open_servers() -> AsyncIterator[Servers]:
    async with open_plain_nursery() as nursery:
        yield Servers(nursery)
        nursery.cancel_scope.cancel()


async def _run_client(connection: _Connection, timeout: float) -> None:
    """Keep a client open. One task must both enter and leave it, so it gets a task of its own."""
    statuses: list[int] = []
    try:
        mcp = await in_own_thread(import_module, "mcp", abandon_on_cancel=True)
        with connection.scope as scope:
            scope.relative_deadline = seconds = min(timeout, _START_SECONDS)
            async with (
                _open_transport(mcp, connection, statuses, timeout) as transport,
                mcp.Client(transport, validate_tool_results=False) as connection.client,
            ):
                connection.tools = await _list_tools(connection)
                scope.deadline = math.inf
                connection.ready.set()
                await trio.sleep_forever()
        connection.fault = f"did not start within {seconds:g} s"
    except ImportError:
        connection.fault = "needs the extra `mcp`: pip install 'plumb-kernel[mcp]'"
    except Exception as error:
        connection.fault = f"failed: {connection.cause(error)}"
        if refusals := {401, 403} & {*statuses}:
            connection.fault = connection.refusal(min(refusals))
        elif statuses and statuses[-1] >= 400:
            connection.fault = f"answered {statuses[-1]}: {connection.cause(error)}"
    connection.ready.set()


@asynccontextmanager
async def _open_transport(
    mcp: Any, connection: _Connection, statuses: list[int], timeout: float
) -> AsyncIterator[Any]:
    server, variables = connection.server, connection.variables
    if not server.url:
        process = mcp.StdioServerParameters(
            command=server.command, args=list(server.args), env=variables, cwd=server.folder or None
        )
        # The default `errlog` is `sys.stderr` as it was on import, which need not be a real file.
        yield mcp.stdio_client(process, errlog=None)
        return
    from .mcp_http import Client

    async with Client(variables.get(server.api_key_env), statuses, timeout) as client:
        http = import_module("mcp.client.streamable_http")
        yield http.streamable_http_client(server.url, http_client=client)


async def _list_tools(connection: _Connection) -> tuple[Tool, ...]:
    tools = await _all_pages(connection.client)
    listed = checker(JSON)([[t.name, t.description or "", t.input_schema] for t in tools])
    # A value that is part of a name is a setting, such as a set of tools. To hide it breaks calls.
    names = "\n".join(name for t in listed for name in (t[0], *(t[2].get("properties") or ())))
    connection.secrets = [secret for secret in connection.secrets if secret not in names]
    notes = iter([connection.hide(checker(JSON)(connection.client.instructions or "")).strip()])
    return tuple(
        Tool(
            *connection.hide(fields),
            repeatable=_is_repeatable(tool.annotations),
            instructions=next(notes, ""),
        )
        for fields, tool in zip(listed, tools, strict=True)
    )


async def _all_pages(client: Any) -> list[Any]:
    """Only a missing cursor ends the list: an empty one is a cursor like any other.

    Older servers do mean the end by it. They refuse it, or begin again.
    """
    tools: dict[str, Any] = {}
    cursor, followed = None, set()
    while True:
        try:
            page = await client.list_tools(cursor=cursor)
        except import_module("mcp.shared.exceptions").MCPError as error:
            if cursor != "" or error.code != _INVALID_PARAMS:
                raise
            break
        known = len(tools)
        tools |= {tool.name: tool for tool in page.tools}
        if (cursor := page.next_cursor) is None or (cursor in followed and len(tools) == known):
            break
        followed.add(cursor)
    return [*tools.values()]


def _is_repeatable(hints: Any) -> bool:
    return bool(hints and (hints.read_only_hint or hints.idempotent_hint))


def _label(server: Server) -> str:
    return f"the MCP server {server.url or ' '.join([server.command, *server.args])}"


# What a model is told of a result.


def _content_of(result: Any) -> Json:
    """All of a result: its words, or a list of those and each of its images and PDFs."""
    texts, files = [], list[File]()
    for block in result.content:
        if not result.is_error and (file := _file(block, len(files) + 1)):
            files.append(file)
        else:
            texts.append(_text(block))
    words = _words(result, texts)
    return [*[words] * (words != ""), *files] if files else words


def _file(block: Any, number: int) -> File | None:
    data = getattr(block.resource, "blob", "") if block.type == "resource" else ""
    with suppress(ValueError):  # `_text` describes what no model takes
        file = from_bytes(base64.b64decode(block.data if block.type == "image" else data))
        if not file._is_text:
            return File(file.name.replace(".", f"-{number}."), file.media_type, file.data)
    return None


def _words(result: Any, texts: list[str]) -> Json:
    """The structured content alone, if the rest only repeats that."""
    if (structured := result.structured_content) is None:
        return "\n".join(texts)
    wrapped = isinstance(structured, dict) and structured.keys() == {"result"}
    value = structured["result"] if wrapped else structured
    if isinstance(value, list) and len(value) == len(texts) and all(map(_repeats, texts, value)):
        return value
    others = [text for text in texts if not (_repeats(text, value) or _repeats(text, structured))]
    return "\n".join([*others, as_text(value)]) if others else value


def _repeats(text: str, value: Json) -> bool:
    with suppress(ValueError, RecursionError):
        return bool(text == value or msgspec.json.decode(text) == value)
    return False


def _text(block: Any) -> str:
    match block.type:
        case "text":
            return str(block.text)
        case "resource_link":
            about = [block.name, block.mime_type, block.description]
            return f"[link: {block.uri} ({'; '.join(filter(None, about))})]"
        case "resource":
            resource = block.resource
            label = f"resource: {resource.uri}"
            if hasattr(resource, "text"):
                return f"[{label}]\n{resource.text}"
            with suppress(ValueError):  # servers send text files as blobs too
                if "\0" not in (text := base64.b64decode(resource.blob).decode()):
                    return f"[{label}]\n{text}"
            return _binary(label, resource.mime_type, resource.blob)
    return _binary(block.type, getattr(block, "mime_type", None), getattr(block, "data", ""))


def _binary(label: str, media_type: str | None, data: str) -> str:
    size = len(data.rstrip("=")) * 3 // 4
    return f"[{label}, {media_type or 'binary'}, {size} bytes, not shown]"
