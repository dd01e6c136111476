"""LangGraph: a `StateGraph` with conditional edges, compiled once."""

import asyncio
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypedDict

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.graph import END, START, StateGraph

from .. import work
from . import common


class Review(TypedDict, total=False):
    text: str
    check: work.Record
    passed: bool


class Debate(TypedDict, total=False):
    text: str
    pro: str
    con: str
    heat: float
    settled: bool


def review_graph() -> StateGraph[Review]:
    async def writer(state: Review) -> Review:
        return {"text": await work.writer(state["text"])}

    async def checker(state: Review) -> Review:
        check = await common.checker(state["text"])
        if check.sound:
            return {"passed": True, "check": vars(check)}
        return {"passed": False, "text": check.feedback()}

    async def critic(state: Review) -> Review:
        grade = await common.critic(common.Check(**state["check"]))
        passed = grade.passes()
        return {"passed": passed, "text": grade.draft if passed else grade.feedback()}

    # Async, as under `ainvoke` a plain function would be sent to a thread.
    async def passed(state: Review) -> bool:
        return state["passed"]

    graph = StateGraph(Review).add_node(writer).add_node(checker).add_node(critic)
    graph.add_edge(START, "writer").add_edge("writer", "checker")
    graph.add_conditional_edges("checker", passed, {True: "critic", False: "writer"})
    return graph.add_conditional_edges("critic", passed, {True: END, False: "writer"})


def debate_graph() -> StateGraph[Debate]:
    async def proposer(state: Debate) -> Debate:
        return {"pro": await work.proposer(state["text"])}

    async def opposer(state: Debate) -> Debate:
        return {"con": await work.opposer(state["text"])}

    async def chair(state: Debate) -> Debate:
        said = await common.chair(state["pro"], state["con"])
        text = said.ruling if said.settled else said.topic
        return {"settled": said.settled, "text": text, "heat": said.heat}

    async def route(state: Debate) -> list[str]:
        return [END] if state["settled"] else ["proposer", "opposer"]

    graph = StateGraph(Debate).add_node(proposer).add_node(opposer).add_node(chair)
    graph.add_edge(START, "proposer").add_edge(START, "opposer")
    graph.add_edge(["proposer", "opposer"], "chair")
    return graph.add_conditional_edges("chair", route, ["proposer", "opposer", END])


def batched(graph: Any) -> work.Batch:
    async def batch(inputs: list[str]) -> list[str]:
        return [end["text"] for end in await graph.abatch([{"text": text} for text in inputs])]

    return batch


def review() -> float:
    graph = review_graph().compile()

    async def call(brief: str) -> str:
        return str((await graph.ainvoke({"text": brief}))["text"])

    return asyncio.run(work.per_step(work.REVIEW, common.in_turn(call)))


def overlap() -> float:
    return asyncio.run(work.per_step(work.REVIEW, batched(review_graph().compile())))


def debate() -> float:
    return asyncio.run(work.per_step(work.DEBATE, batched(debate_graph().compile())))


def journal() -> float:
    threads = count()

    async def main(file: Path) -> float:
        async with AsyncSqliteSaver.from_conn_string(str(file)) as saver:
            await saver.setup()  # it turns WAL on
            await saver.conn.execute("PRAGMA synchronous = FULL")
            graph = review_graph().compile(checkpointer=saver)

            async def call(brief: str) -> str:
                config: RunnableConfig = {"configurable": {"thread_id": str(next(threads))}}
                end = await graph.ainvoke({"text": brief}, config, durability="sync")
                return str(end["text"])

            return await work.per_step(work.REVIEW, common.in_turn(call))

    with TemporaryDirectory(dir=work.DISK) as folder:
        return asyncio.run(main(Path(folder, "checkpoints.db")))
