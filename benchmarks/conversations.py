"""Conversations on SQLite and PostgreSQL, beside LangGraph's checkpointers.

    python -m benchmarks.conversations [--peers .venv-bench/bin/python] [--turns 10000]

`crowd` has 1,000 conversations in one asyncio loop, under a limit of 1,024 open files. No turn can
end until all have begun. `long` is one conversation that keeps its last ten exchanges. Each turn is
durable before it is answered, and there is no model: the reply is the input.
"""

from __future__ import annotations

import argparse
import asyncio
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Annotated, Any, TypeAlias, TypedDict

Reply: TypeAlias = Callable[[str], Awaitable[str]]
Send: TypeAlias = Callable[[str, str], Awaitable[str]]  # of a conversation's id, and a message

CROWD, KEPT = 1000, 10


@asynccontextmanager
async def plumb(store: str, reply: Reply | None) -> AsyncIterator[Send]:
    """As a web server does, it opens a session for each message. All have a budget."""
    import frontend

    program = frontend.compile(
        f'let main : !string -> !string = agent {{ prompt: "Be brief.", max_history: {KEPT} }}'
    )
    options: Any = (
        {"bind": {"main": reply}} if reply else {"script": {"main": [{"$repeat": "$echo"}]}}
    )

    async def send(id: str, text: str) -> str:
        async with program.session(store, id=id, max_tokens=10**12, **options) as chat:
            return str((await chat.send(text))[0])

    yield send


class Messages(TypedDict):
    messages: Annotated[list[str], lambda old, new: (old + new)[-2 * KEPT :]]


@asynccontextmanager
async def langgraph(store: str, reply: Reply | None) -> AsyncIterator[Send]:
    from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
    from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
    from langgraph.graph import START, StateGraph

    async def agent(state: Messages) -> Messages:
        last = state["messages"][-1]
        return {"messages": [await reply(last) if reply else last]}

    kind = AsyncPostgresSaver if "://" in store else AsyncSqliteSaver
    async with kind.from_conn_string(store) as saver:
        await saver.setup()
        graph = StateGraph(Messages).add_node(agent).add_edge(START, "agent").compile(saver)

        async def send(id: str, text: str) -> str:
            config = {"configurable": {"thread_id": id}}
            state = await graph.ainvoke({"messages": [text]}, config, durability="sync")
            return str(state["messages"][-1])

        yield send


async def crowd(subject: Any, store: str, turns: int) -> str:
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    everyone = asyncio.Barrier(CROWD)

    async def reply(text: str) -> str:
        if text != "warm":
            await everyone.wait()
        return text

    async with subject(store, reply) as send:
        await send("warm", "warm")
        ids, start, cpu = [*map(str, range(CROWD))], time.perf_counter(), time.process_time()
        assert await asyncio.gather(*(send(id, id) for id in ids)) == ids
        return f"{time.perf_counter() - start:.1f} s, {time.process_time() - cpu:.1f} s of CPU"


async def long(subject: Any, store: str, turns: int) -> str:
    costs = []
    async with subject(store, None) as send:
        for turn in range(turns):
            start, cpu = time.perf_counter(), time.process_time()
            assert await send("ada", f"message {turn}") == f"message {turn}"
            costs.append((time.perf_counter() - start, time.process_time() - cpu))

    def median(some: list[tuple[float, float]]) -> str:
        wall, cpu = (1000 * statistics.median(column) for column in zip(*some, strict=True))
        return f"{wall:.1f} ms, {cpu:.1f} ms of CPU"

    return f"from turn 10: {median(costs[9:109])}; up to turn {turns}: {median(costs[-100:])}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--peers", default=".venv-bench/bin/python", help="has LangGraph")
    parser.add_argument("--turns", type=int, default=10_000)
    parser.add_argument("--one", nargs=3, metavar=("CASE", "SUBJECT", "STORE"))
    arguments = parser.parse_args()
    if arguments.one:
        case, subject, store = arguments.one
        print(asyncio.run(globals()[case](globals()[subject], store, arguments.turns)))
        return
    from tests.support.postgres import running_postgres

    with running_postgres(fsync=True) as postgres, tempfile.TemporaryDirectory() as folder:
        for case in "crowd", "long":
            for kind in "SQLite", "PostgreSQL":
                for subject, python in ("plumb", sys.executable), ("langgraph", arguments.peers):
                    file = f"{folder}/{case}-{subject}.db"
                    store = file if kind == "SQLite" else postgres.new_database()
                    print(f"{case:6}{kind:11}{subject:10}", end="", flush=True)
                    one = f"--turns={arguments.turns}", "--one", case, subject, store
                    subprocess.run([python, "-m", __spec__.name, *one], check=True)


if __name__ == "__main__":
    main()
