"""Channels, ours and trio's, in microseconds for each message; and the simulator."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import Any

import trio
import trio.testing

from kernel import Bounded, Channel, SingleSlot, TVar, Tx, atomically, open_channel
from kernel.sim import explore

from .work import expect

SIZE = 64
MESSAGES = 200 * SIZE


async def timed(
    produce: Callable[[], Awaitable[None]], consume: Callable[[], Awaitable[list[int]]]
) -> float:
    start = time.perf_counter()
    async with trio.open_nursery() as nursery:
        nursery.start_soon(produce)
        received = await consume()
    seconds = time.perf_counter() - start
    expect(received, list(range(MESSAGES)))
    return seconds / MESSAGES * 1e6


def one_by_one(inlet: trio.abc.SendChannel[int], outlet: trio.abc.ReceiveChannel[int]) -> float:
    async def produce() -> None:
        for n in range(MESSAGES):
            await inlet.send(n)

    async def consume() -> list[int]:
        return [await outlet.receive() for _ in range(MESSAGES)]

    return trio.run(timed, produce, consume)


def memory_channel() -> float:
    return one_by_one(*trio.open_memory_channel[int](SIZE))


def single() -> float:
    channel: Channel[int, Any] = open_channel(Bounded(SIZE))
    return one_by_one(channel.inlet, channel.outlet)


def batched() -> float:
    channel: Channel[int, Any] = open_channel(Bounded(SIZE))

    def write(tx: Tx, first: int) -> None:
        for n in range(first, first + SIZE):
            channel.inlet.write(tx, n)

    def drain(tx: Tx) -> list[int]:
        return channel.outlet.drain(tx) or tx.retry()

    async def produce() -> None:
        for first in range(0, MESSAGES, SIZE):
            await atomically(write, first)

    async def consume() -> list[int]:
        received: list[int] = []
        while len(received) < MESSAGES:
            received += await atomically(drain)
        return received

    return trio.run(timed, produce, consume)


async def against(
    crowd: int, each: Callable[[], Awaitable[None]], one: Callable[[int], Awaitable[None]]
) -> float:
    """Time `one`, while `crowd` tasks are blocked in `each`."""
    async with trio.open_nursery() as nursery:
        for _ in range(crowd):
            nursery.start_soon(each)
        await trio.testing.wait_all_tasks_blocked()
        start = time.perf_counter()
        for n in range(MESSAGES):
            await one(n)
        seconds = time.perf_counter() - start
        await trio.testing.wait_all_tasks_blocked()
        nursery.cancel_scope.cancel()
    return seconds / MESSAGES * 1e6


def readers(crowd: int) -> float:
    channel: Channel[int, Any] = open_channel(SingleSlot())
    received: list[int] = []

    async def read() -> None:
        async for n in channel.outlet:
            received.append(n)

    cost = trio.run(against, crowd, read, channel.inlet.send)
    expect(sorted(received), list(range(MESSAGES)))
    return cost


def writers(crowd: int) -> float:
    channel: Channel[int, Any] = open_channel(SingleSlot())
    numbers, received = iter(range(MESSAGES + crowd + 1)), set()

    async def write() -> None:
        for n in numbers:
            await channel.inlet.send(n)

    async def read(_: int) -> None:
        received.add(await channel.outlet.receive())

    cost = trio.run(against, crowd, write, read)
    expect(len(received), MESSAGES)
    return cost


def philosophers(runs: int = 500) -> float:
    """Schedules a second. Five diners eat once each, and take the lower fork first."""

    def take(tx: Tx, fork: TVar[bool]) -> None:
        tx.check(not fork.get(tx))
        fork.set(tx, True)

    async def dine(first: TVar[bool], second: TVar[bool]) -> None:
        await atomically(take, first)
        await atomically(take, second)
        await atomically(second.set, False)
        await atomically(first.set, False)

    async def dinner() -> None:
        forks = [TVar(False) for _ in range(5)]
        async with trio.open_nursery() as nursery:
            for n in range(5):
                low, high = sorted([n, (n + 1) % 5])
                nursery.start_soon(partial(dine, forks[low], forks[high]))
        dinners.append([fork.value for fork in forks])

    dinners: list[list[bool]] = []
    start = time.perf_counter()
    explore(dinner, runs)
    seconds = time.perf_counter() - start
    expect(dinners, [[False] * 5] * runs)
    return runs / seconds
