"""An MCP server made with the SDK: on stdio, or on HTTP at the listening socket in argv[1]."""

import os
import socket
import sys

import trio
from mcp.server import MCPServer

server = MCPServer("sums", log_level="ERROR")


@server.tool(name="math.add")
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool()
def pid() -> int:
    return os.getpid()


@server.tool()
def die() -> int:
    os._exit(1)


if sys.argv[1:]:
    import uvicorn

    config = uvicorn.Config(server.streamable_http_app(), log_level="error")
    uvicorn.Server(config).run([socket.socket(fileno=int(sys.argv[1]))])
else:
    trio.run(server.run_stdio_async)
