"""Microsoft Agent Framework: function executors and conditional edges, built once.

A workflow refuses concurrent runs, so inputs overlap as many messages of one run.
"""

import asyncio

from agent_framework import Workflow, WorkflowBuilder, WorkflowContext, executor

from .. import work
from . import common
from .common import Check, Grade, Ruling


@executor
async def spread(inputs: list[str], ctx: WorkflowContext[str]) -> None:
    for brief in inputs:
        await ctx.send_message(brief)


@executor
async def writer(message: str | Check | Grade, ctx: WorkflowContext[str]) -> None:
    text = message if isinstance(message, str) else message.feedback()
    await ctx.send_message(await work.writer(text))


@executor
async def checker(draft: str, ctx: WorkflowContext[Check]) -> None:
    await ctx.send_message(await common.checker(draft))


@executor
async def critic(check: Check, ctx: WorkflowContext[Grade, str]) -> None:
    grade = await common.critic(check)
    await (ctx.yield_output(grade.draft) if grade.passes() else ctx.send_message(grade))


@executor
async def proposer(message: str | Ruling, ctx: WorkflowContext[str]) -> None:
    topic = message if isinstance(message, str) else message.topic
    await ctx.send_message(await work.proposer(topic))


@executor
async def opposer(message: str | Ruling, ctx: WorkflowContext[str]) -> None:
    topic = message if isinstance(message, str) else message.topic
    await ctx.send_message(await work.opposer(topic))


def review_loop(builder: WorkflowBuilder) -> Workflow:
    return (
        builder.add_edge(writer, checker)
        .add_edge(checker, critic, condition=lambda check: check.sound)
        .add_edge(checker, writer, condition=lambda check: not check.sound)
        .add_edge(critic, writer)
        .build()
    )


def as_one_run(workflow: Workflow) -> work.Batch:
    async def batch(inputs: list[str]) -> list[str]:
        return (await workflow.run(inputs)).get_outputs()

    return batch


def review() -> float:
    workflow = review_loop(WorkflowBuilder(start_executor=writer))

    async def call(brief: str) -> str:
        (output,) = (await workflow.run(brief)).get_outputs()
        return str(output)

    return asyncio.run(work.per_step(work.REVIEW, common.in_turn(call)))


def overlap() -> float:
    workflow = review_loop(WorkflowBuilder(start_executor=spread).add_edge(spread, writer))
    return asyncio.run(work.per_step(work.REVIEW, as_one_run(workflow)))


def debate() -> float:
    # A fan-in edge empties its buffer as soon as each side has sent anything, which strands the
    # speeches of overlapping debates. So the chair pairs them itself.
    waiting: dict[str, str] = {}

    @executor
    async def chair(speech: str, ctx: WorkflowContext[Ruling, str]) -> None:
        if (other := waiting.pop(speech[:-1], None)) is None:
            waiting[speech[:-1]] = speech
        else:
            said = await common.chair(*sorted([speech, other]))
            await (ctx.yield_output(said.ruling) if said.settled else ctx.send_message(said))

    workflow = (
        WorkflowBuilder(start_executor=spread)
        .add_fan_out_edges(spread, [proposer, opposer])
        .add_edge(proposer, chair)
        .add_edge(opposer, chair)
        .add_fan_out_edges(chair, [proposer, opposer])
        .build()
    )
    return asyncio.run(work.per_step(work.DEBATE, as_one_run(workflow)))
