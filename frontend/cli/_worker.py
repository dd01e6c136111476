"""`plumb worker`."""

from __future__ import annotations

import click
import trio

from .._loops import Library
from .._runtime import TemporalTarget
from ._options import loop_option, temporal_options
from ._report import interruptible
from ._stdio import say

_COUNT = click.IntRange(min=1)


@click.command()
@click.option("--temporal", metavar="ADDRESS", required=True, help="The server, as HOST:PORT.")
@temporal_options
@click.option("--slots", metavar="N", type=_COUNT, default=8, help="Inputs at once. Default: 8.")
@click.option(
    "--max-in-flight",
    metavar="N",
    type=_COUNT,
    default=16,
    help="The most requests open at one endpoint. Default: 16.",
)
@click.option(
    "--allow-endpoint",
    metavar="URL",
    multiple=True,
    help="A model server that jobs may use. As the submitter's --endpoint, it gets this worker's "
    "key. As an agent's `endpoint`, it gets only what `api_key_env` names.",
)
@click.option(
    "--allow-python", metavar="MODULE:FUNCTION", multiple=True, help="A function for Python stages."
)
@click.option(
    "--allow-mcp", metavar="COMMAND", multiple=True, help="An MCP server's command line, or URL."
)
@click.option(
    "--allow-env", metavar="NAME", multiple=True, help="A variable that a job may name, for a key."
)
@loop_option
def worker(
    temporal: str,
    namespace: str | None,
    task_queue: str | None,
    slots: int,
    max_in_flight: int,
    allow_endpoint: tuple[str, ...],
    allow_python: tuple[str, ...],
    allow_mcp: tuple[str, ...],
    allow_env: tuple[str, ...],
    loop: Library | None,
) -> None:
    """Run the inputs that `plumb run --each --temporal` submits.

    Each --allow flag can be given many times.
    """
    from .._servers.temporal import Permits, serve

    target = TemporalTarget(temporal, namespace, task_queue)
    permits = Permits.of(allow_python, allow_mcp, allow_endpoint, allow_env, loop or "asyncio")

    async def run() -> None:
        with interruptible():
            await serve(target, permits, slots, max_in_flight, lambda: say("Waiting for inputs."))

    trio.run(run)
