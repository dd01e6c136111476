"""Channels under trio and under asyncio: against one model, and at each loop's own edges."""

import asyncio
from contextlib import suppress
from functools import partial

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel import (
    Bounded,
    Linear,
    Newest,
    Poles,
    Priority,
    SingleSlot,
    SwapOne,
    after,
    atomically,
    atomically_nowait,
    open_broadcast,
    open_channel,
    pipe,
    select,
)

ERRORS = trio.WouldBlock, trio.EndOfChannel, trio.ClosedResourceError
# Capacity, whether a write drops, and the key of the order.
RULES = {
    "linear": (Linear(), None, False, lambda n: 0),
    "bounded": (Bounded(2), 2, False, lambda n: 0),
    "slot": (SingleSlot(), 1, False, lambda n: 0),
    "newest": (Newest(2), 2, True, lambda n: 0),
    "swap": (SwapOne(), 1, True, lambda n: 0),
    "priority": (Priority(lambda n: n % 3, 3), 3, False, lambda n: n % 3),
}


class Model:
    """A list of values, and a list of waiters that is served from the front after each change."""

    def __init__(self, capacity, drops, key):
        self.capacity, self.drops, self.key = capacity, drops, key
        self.values, self.closed, self.waiting, self.results = [], False, {}, {}

    def attempt(self, n, verb):
        if verb == "close":
            self.closed = True
        elif verb == "read":
            if self.values:
                return self.values.pop(0)
            return trio.EndOfChannel if self.closed else trio.WouldBlock
        elif self.closed:
            return trio.ClosedResourceError
        elif len(self.values) == self.capacity and not self.drops:
            return trio.WouldBlock
        else:
            self.values = sorted([*self.values, n], key=self.key)[-(self.capacity or 0) :]
        return None

    def call(self, n, verb, waits):
        if (result := self.attempt(n, verb)) is trio.WouldBlock and waits:
            self.waiting[n] = verb
            return
        self.results[n] = result
        self.serve()

    def serve(self):
        for n, verb in self.waiting.items():
            if (result := self.attempt(n, verb)) is not trio.WouldBlock:
                self.results[n] = result
                del self.waiting[n]
                return self.serve()
        return None


async def play(name, broadcasts, script, spawn, sleep):
    """Only a new task lets the loop turn, so cancellations and commits share turns in any order."""
    policy, *rules = RULES[name]
    model, results, cancels = Model(*rules), {}, {}
    source = open_broadcast() if broadcasts else open_channel(policy)
    inlet, outlet = source.inlet, source.subscribe(policy) if broadcasts else source.outlet

    async def record(n, verb):
        try:
            results[n] = await (outlet.receive() if verb == "read" else inlet.send(n))
        except ERRORS as error:
            results[n] = type(error)

    async def settle():
        for _ in range(4):
            await sleep(0)

    for n, (verb, waits) in enumerate(script):
        if verb == "cancel":
            if cancels:
                victim = min(cancels) if waits else max(cancels)
                cancels.pop(victim)()
                model.waiting.pop(victim, None)
            continue
        if waits:
            cancels[n] = spawn(record, n, verb)
            await settle()
        else:
            calls = {
                "read": outlet.read,
                "write": partial(inlet.write, value=n),
                "close": inlet.close,
            }
            try:
                results[n] = atomically_nowait(calls[verb])
            except ERRORS as error:
                results[n] = type(error)
        model.call(n, verb, waits)
        cancels = {m: cancel for m, cancel in cancels.items() if m not in results}
    for cancel in cancels.values():
        cancel()
    await settle()
    assert (results, atomically_nowait(outlet.drain)) == (model.results, model.values)


def on_trio(*args):
    async def main():
        async def scoped(scope, fn, *args):
            with scope:
                await fn(*args)

        def spawn(*call):
            nursery.start_soon(scoped, scope := trio.CancelScope(), *call)
            return scope.cancel

        async with trio.open_nursery() as nursery:
            await play(*args, spawn, trio.sleep)

    trio.run(main)


def on_asyncio(*args):
    async def main():
        async with asyncio.TaskGroup() as group:
            await play(*args, lambda fn, *a: group.create_task(fn(*a)).cancel, asyncio.sleep)

    asyncio.run(main())


STEPS = [(verb, waits) for verb in ("read", "write", "cancel") for waits in (False, True)]


@pytest.mark.parametrize("run", [on_trio, on_asyncio])
@settings(max_examples=150)
@given(
    st.sampled_from(list(RULES)),
    st.booleans(),
    st.lists(st.sampled_from([*STEPS * 6, ("close", False)]), min_size=10, max_size=40),
)
def test_a_channel_or_a_broadcast_agrees_with_the_model(run, name, broadcasts, script):
    run(name, broadcasts, script)


async def echo(value):
    await asyncio.sleep(0)
    return value


OUTLETS = {
    "plain": lambda channel: channel.outlet,
    "suffix": lambda channel: channel.outlet.suffix(echo),
    "composed": lambda channel: (channel >> open_channel()).outlet,
    "functions": lambda channel: Poles.from_functions(echo, channel.outlet.receive).outlet,
}


async def with_timeout(outlet):
    async with asyncio.timeout(0.5):
        return await outlet.receive()


@pytest.mark.parametrize("adapt", OUTLETS)
@pytest.mark.parametrize("how", ["timeout", "wait_for", "cancel"])
def test_asyncio_loses_no_value_to_a_cancellation_in_a_turn_near_the_commit(adapt, how):
    async def later(turns, fn):
        for _ in range(turns):
            await asyncio.sleep(0)
        fn()

    async def trial(commit_at, cancel_at):
        loop, clock = asyncio.get_running_loop(), [0]
        loop.time = lambda: clock[0]
        channel, got = open_channel(), []
        outlet = OUTLETS[adapt](channel)
        wait = (
            asyncio.wait_for(outlet.receive(), 0.5) if how == "wait_for" else with_timeout(outlet)
        )
        task = asyncio.create_task(wait)
        await later(6, int)
        cancel = task.cancel if how == "cancel" else partial(clock.insert, 0, 1)
        await asyncio.gather(
            later(commit_at, partial(channel.inlet.send_nowait, "x")), later(cancel_at, cancel)
        )
        with suppress(TimeoutError, asyncio.CancelledError):
            got.append(await task)
        await channel.inlet.aclose()
        assert got + [value async for value in outlet] == ["x"]

    async def main():
        for commit_at in range(6):
            for cancel_at in range(6):
                await trial(commit_at, cancel_at)

    asyncio.run(main())


def test_asyncio_has_select_timers_and_closing_blocks():
    async def produce(inlet):
        async with inlet:
            await inlet.send("x")

    async def main():
        quiet, busy, timer = open_channel(), open_channel(), after(0.001)
        assert await atomically(lambda tx: tx.or_else(quiet.outlet.read, timer.wait)) is None
        chosen, _ = await asyncio.gather(
            atomically(select, quiet.outlet, busy.outlet), produce(busy.inlet)
        )
        assert (chosen, [value async for value in busy.outlet]) == ((1, "x"), [])

    asyncio.run(main())


def test_asyncio_is_told_that_a_pipe_needs_trio():
    async def main():
        async with pipe(open_channel(), lambda outlet: outlet):
            pass

    with pytest.raises(RuntimeError, match="needs trio"):
        asyncio.run(main())
