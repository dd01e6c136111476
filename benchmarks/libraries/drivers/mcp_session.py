"""An MCP server and its client, on the SDK's own memory streams."""

import anyio
from mcp import ClientSession
from mcp.server import Server
from mcp.shared.memory import create_client_server_memory_streams
from mcp.types import Tool


async def the_server_ends_cleanly_when_its_client_gives_up() -> None:
    server = Server("tools")

    @server.list_tools()
    async def list_tools() -> list[Tool]:
        await anyio.sleep(0.01)
        return []

    async with (
        create_client_server_memory_streams() as (client_ends, server_ends),
        anyio.create_task_group() as tasks,
    ):
        tasks.start_soon(server.run, *server_ends, server.create_initialization_options())
        async with ClientSession(*client_ends) as session:
            await session.initialize()
            with anyio.move_on_after(0.05):
                await session.list_tools()
