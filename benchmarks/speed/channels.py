"""Channels, ours and others', in microseconds of CPU for each message; and the simulator."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from typing import Any, TypeAlias

import anyio
import trio

from kernel import Bounded, Channel, TVar, Tx, atomically, open_channel
from kernel.sim import explore

from .work import expect

SIZE = 64
MESSAGES = 24_000  # a multiple of every number of tasks, and of SIZE

Task: TypeAlias = Callable[[], Coroutine[Any, Any, None]]
Ends: TypeAlias = tuple[Callable[[int], Awaitable[None]], Callable[[], Awaitable[int]]]


async def on_trio(tasks: list[Task]) -> None:
    async with trio.open_nursery() as nursery:
        for task in tasks:
            nursery.start_soon(task)


async def on_asyncio(tasks: list[Task]) -> None:
    async with asyncio.TaskGroup() as group:
        for task in tasks:
            group.create_task(task())


def timed(tasks: list[Task], received: list[int], is_asyncio: bool = False) -> float:
    start = time.process_time()
    if is_asyncio:
        asyncio.run(on_asyncio(tasks))
    else:
        trio.run(on_trio, tasks)
    seconds = time.process_time() - start
    expect(sorted(received), list(range(MESSAGES)))
    return seconds / MESSAGES * 1e6


def traffic(
    make: Callable[[int], Ends], is_asyncio: bool, writers: int, readers: int, capacity: int
) -> float:
    """The best of three runs, each with a new channel."""

    def once() -> float:
        (send, receive), received = make(capacity), list[int]()

        async def write(first: int) -> None:
            for n in range(first, MESSAGES, writers):
                await send(n)

        async def read() -> None:
            for _ in range(MESSAGES // readers):
                received.append(await receive())

        tasks: list[Task] = [partial(write, first) for first in range(writers)]
        return timed(tasks + [read] * readers, received, is_asyncio)

    return min(once() for _ in range(3))


def our_ends(capacity: int) -> Ends:
    channel: Channel[int, Any] = open_channel(Bounded(capacity))
    return channel.inlet.send, channel.outlet.receive


def trio_ends(capacity: int) -> Ends:
    inlet, outlet = trio.open_memory_channel[int](capacity)
    return inlet.send, outlet.receive


def anyio_ends(capacity: int) -> Ends:
    inlet, outlet = anyio.create_memory_object_stream[int](capacity)
    return inlet.send, outlet.receive


def queue_ends(capacity: int) -> Ends:
    queue = asyncio.Queue[int](capacity)
    return queue.put, queue.get


ours = partial(traffic, our_ends, False)
ours_on_asyncio = partial(traffic, our_ends, True)
memory_channel = partial(traffic, trio_ends, False)
anyio_stream = partial(traffic, anyio_ends, False)
asyncio_queue = partial(traffic, queue_ends, True)


def batched() -> float:
    """The best of three runs, as its yardstick is."""
    return min(batches() for _ in range(3))


def batches() -> float:
    channel: Channel[int, Any] = open_channel(Bounded(SIZE))

    def write(tx: Tx, first: int) -> None:
        for n in range(first, first + SIZE):
            channel.inlet.write(tx, n)

    def drain(tx: Tx) -> list[int]:
        return channel.outlet.drain(tx) or tx.retry()

    async def produce() -> None:
        for first in range(0, MESSAGES, SIZE):
            await atomically(write, first)

    async def consume() -> None:
        while len(received) < MESSAGES:
            received.extend(await atomically(drain))

    received: list[int] = []
    return timed([produce, consume], received)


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
