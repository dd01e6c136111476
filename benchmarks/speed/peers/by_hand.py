"""Hand-written trio: a task for each agent, joined by memory channels.

The channels are unbounded, so `send_nowait` is safe, and a step costs one checkpoint, not two.
"""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import partial
from typing import Any, TypeAlias

import trio

from .. import work
from . import common

Ends: TypeAlias = tuple[Callable[[str], None], Callable[[], Awaitable[str]]]


def channel() -> tuple[Callable[[Any], None], trio.MemoryReceiveChannel[Any]]:
    sender, receiver = trio.open_memory_channel[Any](math.inf)
    return sender.send_nowait, receiver


@asynccontextmanager
async def open_review() -> AsyncIterator[Ends]:
    (to_writer, messages), (to_checker, drafts) = channel(), channel()
    (to_critic, checks), (emit, outputs) = channel(), channel()

    async def writer() -> None:
        async for message in messages:
            to_checker(await work.writer(message))

    async def checker() -> None:
        async for draft in drafts:
            check = await common.checker(draft)
            if check.sound:
                to_critic(check)
            else:
                to_writer(check.feedback())

    async def critic() -> None:
        async for check in checks:
            grade = await common.critic(check)
            if grade.passes():
                emit(grade.draft)
            else:
                to_writer(grade.feedback())

    async with trio.open_nursery() as nursery:
        for task in writer, checker, critic:
            nursery.start_soon(task)
        yield to_writer, outputs.receive
        nursery.cancel_scope.cancel()


@asynccontextmanager
async def open_debate() -> AsyncIterator[Ends]:
    (to_proposer, for_proposer), (to_opposer, for_opposer) = channel(), channel()
    (say_pro, pros), (say_con, cons), (emit, outputs) = channel(), channel(), channel()

    def announce(topic: str, heat: float = 1.0) -> None:
        to_proposer((topic, heat))
        to_opposer((topic, heat))

    async def speaker(agent: common.Call, topics: Any, say: Callable[[str], None]) -> None:
        async for topic, _heat in topics:
            say(await agent(topic))

    async def chair() -> None:
        async for pro in pros:
            said = await common.chair(pro, await cons.receive())
            if said.settled:
                emit(said.ruling)
            else:
                announce(said.topic, said.heat)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(speaker, work.proposer, for_proposer, say_pro)
        nursery.start_soon(speaker, work.opposer, for_opposer, say_con)
        nursery.start_soon(chair)
        yield announce, outputs.receive
        nursery.cancel_scope.cancel()


async def in_turn(inputs: list[str]) -> list[str]:
    outputs = []
    async with open_review() as (send, receive):
        for brief in inputs:
            send(brief)
            outputs.append(await receive())
    return outputs


async def at_once(
    open_graph: Callable[[], AbstractAsyncContextManager[Ends]], inputs: list[str]
) -> list[str]:
    async with open_graph() as (send, receive):
        for brief in inputs:
            send(brief)
        return [await receive() for _ in inputs]


def review() -> float:
    return trio.run(work.per_step, work.REVIEW, in_turn)


def overlap() -> float:
    return trio.run(work.per_step, work.REVIEW, partial(at_once, open_review))


def debate() -> float:
    return trio.run(work.per_step, work.DEBATE, partial(at_once, open_debate))
