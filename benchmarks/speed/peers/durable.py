"""A durable batch on SQLite: a workflow of one step for each input, eight at a time."""

import asyncio
import time
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TypedDict

from dbos import DBOS
from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import START, StateGraph

from .. import work
from . import common

INPUTS, JOBS = 100, 8


class State(TypedDict):
    text: str


async def per_input(call: common.Call) -> float:
    """Microseconds of CPU, in all threads."""
    places, inputs = asyncio.Semaphore(JOBS), work.messages(INPUTS)

    async def job(message: str) -> str:
        async with places:
            return await call(message)

    await call("to warm up")
    start = time.process_time()
    work.expect(await common.at_once(job)(inputs), inputs)
    return (time.process_time() - start) / INPUTS * 1e6


def lang_graph() -> float:
    threads = count()

    async def echo(state: State) -> State:
        return state

    async def main(file: Path) -> float:
        async with AsyncSqliteSaver.from_conn_string(str(file)) as saver:
            await saver.setup()  # it turns WAL on
            await saver.conn.execute("PRAGMA synchronous = FULL")
            graph = StateGraph(State).add_node(echo).add_edge(START, "echo").compile(saver)

            async def call(text: str) -> str:
                config: RunnableConfig = {"configurable": {"thread_id": str(next(threads))}}
                return str((await graph.ainvoke({"text": text}, config, durability="sync"))["text"])

            return await per_input(call)

    with TemporaryDirectory(dir=work.DISK) as folder:
        return asyncio.run(main(Path(folder, "checkpoints.db")))


@DBOS.step()
async def step(text: str) -> str:
    return text


@DBOS.workflow()
async def workflow(text: str) -> str:
    return await step(text)


def dbos() -> float:
    with TemporaryDirectory(dir=work.DISK) as folder:
        url = f"sqlite:///{folder}/dbos.db"
        DBOS(config={"name": "echo", "system_database_url": url, "log_level": "ERROR"})
        DBOS.launch()
        try:
            return asyncio.run(per_input(workflow))
        finally:
            DBOS.destroy()
