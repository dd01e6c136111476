"""The rate of a batch on one Temporal worker and on two, and what Temporal adds to a call.

`python -m benchmarks.workers` needs `temporal` on the PATH. The server, the workers and a model
that takes 200 ms all run on this machine.
"""

from __future__ import annotations

import os
import statistics
import sys
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

import trio

import frontend
from tests.support.cluster import MISSING, TEMPORAL, temporal_server, worker
from tests.support.server import Request, Server

SLOTS, INPUTS, CALLS, TURNS = 4, 64, 6, 3


def chain(calls: int) -> frontend.Program:
    """A program that makes so many calls for each input, one after another."""
    agents = [f"a{number}" for number in range(calls)]
    lets = "".join(f'let {a} : !string -> !string = agent {{ prompt: "Echo." }}\n' for a in agents)
    wiring = " ; ".join(["i", *agents, "o"])
    return frontend.compile(f"{lets}let main : !string -> !string = plumb(i, o) {{ {wiring} }}")


def echo(delay: float, request: Request) -> Any:
    time.sleep(delay)
    return request.body["messages"][-1]["content"]


async def seconds(program: frontend.Program, count: int, options: dict[str, Any]) -> float:
    """For `count` new inputs, after a round that warms every worker up."""
    if "temporal" in options:  # with a budget and no name, it would wait for its input to end
        options = options | {"batch": uuid.uuid4().hex}
    async with program.open(each=True, **options) as batch:
        for size in options["jobs"], count:
            inputs, start = [uuid.uuid4().hex for _ in range(size)], time.perf_counter()
            async with trio.open_nursery() as nursery:
                nursery.start_soon(batch.inlet.send_batch, inputs)
                if [await batch.outlet.receive() for _ in inputs] != inputs:
                    sys.exit("the outputs are wrong")
        return time.perf_counter() - start


@contextmanager
def staffed(address: str, workers: int, delay: float) -> Iterator[dict[str, Any]]:
    """Gives the options of a run. With no worker, it is a local one."""
    with ExitStack() as stack:
        server = stack.enter_context(Server(respond=partial(echo, delay)))
        queue = uuid.uuid4().hex
        for _ in range(workers):
            place = "--temporal", address, "--task-queue", queue
            stack.enter_context(worker(*place, "--slots", SLOTS, "--allow-endpoint", server.url))
        remote = {"temporal": address, "task_queue": queue} if workers else {}
        yield {"provider": "openai", "model": "m", "endpoint": server.url, **remote}


def rate(address: str, workers: int) -> float:
    with staffed(address, workers, 0.2) as options:
        return INPUTS / trio.run(seconds, chain(CALLS), INPUTS, options | {"jobs": 4 * SLOTS})


def costs(address: str, workers: int, **budget: int) -> tuple[float, float]:
    """In ms, of a call and of an input, with an instant model and one input at a time."""
    with staffed(address, workers, 0) as options:
        short, long = (
            1000 * trio.run(seconds, chain(calls), 20, options | budget | {"jobs": 1}) / 20
            for calls in (1, 11)
        )
    call = (long - short) / 10
    return call, short - call


def spread(samples: list[float]) -> str:
    return f"{statistics.median(samples):.3g} ({min(samples):.3g} to {max(samples):.3g})"


def main() -> None:
    if TEMPORAL is None:
        sys.exit(MISSING)
    os.environ["OPENAI_API_KEY"] = "dummy"
    with temporal_server() as address:
        rates = [(rate(address, 1), rate(address, 2)) for _ in range(TURNS)]
        print("one worker, inputs a second:", spread([one for one, _ in rates]))
        print("two workers, inputs a second:", spread([two for _, two in rates]))
        print("ratio:", spread([two / one for one, two in rates]))
        for name, measure in {
            "local": partial(costs, address, 0),
            "worker": partial(costs, address, 1),
            "worker, with --max-calls": partial(costs, address, 1, max_calls=10_000),
            "worker, with --max-tokens": partial(costs, address, 1, max_tokens=10**9),
        }.items():
            calls, inputs = zip(*(measure() for _ in range(TURNS)), strict=True)
            print(f"{name}: {spread([*calls])} ms a call, and {spread([*inputs])} ms an input")


if __name__ == "__main__":
    main()
