"""pydantic-graph: `GraphBuilder` steps, decisions and a join, built once."""

import asyncio

from pydantic_graph import GraphBuilder, StepContext, reduce_dict_update

from .. import work
from . import common
from .common import Check, Grade, Ruling


def builder(name: str) -> GraphBuilder[None, None, str, str]:
    return GraphBuilder(name=name, input_type=str, output_type=str, auto_instrument=False)


def review_call() -> common.Call:
    g = builder("review")

    @g.step
    async def writer(ctx: StepContext[None, None, str | Check | Grade]) -> str:
        message = ctx.inputs
        return await work.writer(message if isinstance(message, str) else message.feedback())

    @g.step
    async def checker(ctx: StepContext[None, None, str]) -> Check:
        return await common.checker(ctx.inputs)

    @g.step
    async def critic(ctx: StepContext[None, None, Check]) -> Grade | str:
        grade = await common.critic(ctx.inputs)
        return grade.draft if grade.passes() else grade

    g.add(
        g.edge_from(g.start_node).to(writer),
        g.edge_from(writer).to(checker),
        g.edge_from(checker).to(
            g.decision()
            .branch(g.match(Check, matches=lambda check: check.sound).to(critic))
            .branch(g.match(Check).to(writer))
        ),
        g.edge_from(critic).to(
            g.decision().branch(g.match(str).to(g.end_node)).branch(g.match(Grade).to(writer))
        ),
    )
    graph = g.build()
    return lambda brief: graph.run(inputs=brief)


def debate_call() -> common.Call:
    g = builder("debate")

    # A join needs one fork that every path to it goes through.
    @g.step
    async def floor(ctx: StepContext[None, None, str | Ruling]) -> str:
        return ctx.inputs if isinstance(ctx.inputs, str) else ctx.inputs.topic

    @g.step
    async def proposer(ctx: StepContext[None, None, str]) -> dict[str, str]:
        return {"pro": await work.proposer(ctx.inputs)}

    @g.step
    async def opposer(ctx: StepContext[None, None, str]) -> dict[str, str]:
        return {"con": await work.opposer(ctx.inputs)}

    @g.step
    async def chair(ctx: StepContext[None, None, dict[str, str]]) -> Ruling | str:
        said = await common.chair(**ctx.inputs)
        return said.ruling if said.settled else said

    both = g.join(reduce_dict_update, initial_factory=dict)
    g.add(
        g.edge_from(g.start_node).to(floor),
        g.edge_from(floor).to(proposer, opposer),
        g.edge_from(proposer, opposer).to(both),
        g.edge_from(both).to(chair),
        g.edge_from(chair).to(
            g.decision().branch(g.match(str).to(g.end_node)).branch(g.match(Ruling).to(floor))
        ),
    )
    graph = g.build()
    return lambda topic: graph.run(inputs=topic)


def review() -> float:
    return asyncio.run(work.per_step(work.REVIEW, common.in_turn(review_call())))


def overlap() -> float:
    return asyncio.run(work.per_step(work.REVIEW, common.at_once(review_call())))


def debate() -> float:
    return asyncio.run(work.per_step(work.DEBATE, common.at_once(debate_call())))
