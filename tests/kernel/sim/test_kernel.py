"""The kernel's own parts, under many schedules.

The small cases are searched whole. The networks get 60 runs: each fault that was planted to try
these tests out shows in more than one run in ten, so 60 miss it less than once in 500.
"""

from functools import partial

import pytest
import trio

from benchmarks.bugs import together
from frontend import compile
from kernel import Bounded, Linear, SingleSlot, TVar, atomically, open_channel, pipe
from kernel.agents import AsyncAgent
from kernel.errors import Stuck
from kernel.net import Barrier, Buffer, Filter, Function, Map, Network, Pass
from kernel.race import race_first
from kernel.sim import outcomes
from tests.kernel.agents.llm.watching import ECHO, watch
from tests.kernel.net.running import chain, count_tasks, drive, worker

explored = pytest.mark.explore(runs=60)


async def cancel(scope, delay=0):
    for _ in range(delay + 1):
        await trio.lowlevel.checkpoint()
    scope.cancel()


async def within(scope, fn):
    with scope:
        await fn()


@pytest.mark.parametrize("policy", [Linear(), Bounded(2), SingleSlot()])
def test_a_channel_keeps_each_writers_order_and_loses_nothing(policy):
    async def main():
        channel = open_channel(policy)

        async def write(values):
            for value in values:
                await channel.inlet.send(value)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(write, "ab")
            nursery.start_soon(write, "X")
            return "".join([await channel.outlet.receive() for _ in range(3)])

    assert outcomes(main, reduce=True) == {"Xab", "aXb", "abX"}


def test_a_cancelled_reader_takes_nothing_and_passes_its_wake_up_on():
    async def main():
        channel, scope, got = open_channel(), trio.CancelScope(), []

        async def read(name):
            async for _ in channel.outlet:
                got.append(name)

        async def write():
            await trio.sleep(1)
            scope.cancel()
            channel.inlet.send_nowait(1)  # no checkpoint: the reader has not yet left its place
            await trio.sleep(1)
            await channel.inlet.aclose()

        await together(partial(within, scope, partial(read, "a")), partial(read, "b"), write)
        return "".join(got)

    assert outcomes(main, reduce=True) == {"b"}


def test_a_cancelled_send_did_not_happen():
    async def main():
        channel, scope = open_channel(SingleSlot()), trio.CancelScope()
        await channel.inlet.send("old")
        send = partial(within, scope, partial(channel.inlet.send, "new"))
        await together(send, channel.outlet.receive, partial(cancel, scope))
        return scope.cancelled_caught, *await atomically(channel.outlet.drain)

    assert outcomes(main, reduce=True) == {(True,), (False, "new")}


def test_closing_a_pipe_drains_through():
    async def main():
        async with pipe(open_channel(SingleSlot()), lambda outlet: outlet) as piped:
            for value in "ab":
                await piped.inlet.send(value)
            await piped.inlet.aclose()
            return "".join([value async for value in piped.outlet])

    assert outcomes(main, reduce=True) == {"ab"}


def test_a_cancelled_pipe_gives_a_prefix_and_leaves_no_task():
    async def main():
        scope, got = trio.CancelScope(), []

        async def use():
            async with pipe(open_channel(), lambda outlet: outlet) as piped:
                for value in "ab":
                    got.append(await piped.exchange(value))

        await together(partial(within, scope, use), partial(cancel, scope))
        return "".join(got), count_tasks()

    assert outcomes(main, reduce=True) == {("", 1), ("a", 1), ("ab", 1)}


def racer(outputs):
    async def step(state, _):
        await atomically(TVar(0).get)
        return state + 1, outputs

    return AsyncAgent(step)


@pytest.mark.parametrize(
    ("left", "right", "expected"),
    [
        (["l"], ["r"], {((1, 0), "l"), ((0, 1), "r")}),
        (["l"], [], {((1, 0), "l")}),
        ([], [], {((0, 1),)}),
    ],
)
def test_only_the_winner_of_a_race_moves_on_even_under_cancellation(left, right, expected):
    async def main():
        scope, result = trio.CancelScope(), []

        async def race():
            state, outputs = await race_first(racer(left), racer(right)).step((0, 0), None)
            result.extend([state, *outputs])

        await together(partial(within, scope, race), partial(cancel, scope))
        assert count_tasks() == 1
        return tuple(result)

    assert outcomes(main, reduce=True) == {(), *expected}


@explored
async def test_a_loop_is_not_quiet_until_its_last_value_is_out():
    network = Network()
    step = network.add(worker(function=lambda n: n - 1))
    network.wire(network.input, step, network.add(Filter(bool)), step)
    network.wire(step, network.add(worker()), network.output)
    result = await drive(network, [2, 2], overlap=True)
    assert (sorted(result.outputs), result.error) == ([0, 0, 1, 1], None)


@explored
async def test_a_full_buffer_is_not_taken_for_quiet():
    result = await drive(chain(worker(), Buffer(SingleSlot()), worker()), range(3))
    assert (result.outputs, result.error) == ([0, 1, 2], None)


@explored
async def test_what_is_stuck_is_reported_after_every_output():
    network = Network()
    join = network.add(Barrier())
    network.wire(network.input, network.add(worker()), join, network.output)
    network.wire(network.input, network.add(worker()), network.add(Filter(bool)), join["in1"])
    result = await drive(network, [0, 1])
    assert (result.outputs, type(result.error)) == ([[1, 1]], Stuck)


@pytest.mark.parametrize("delay", [3, 12])
@explored
async def test_a_cancelled_network_gives_a_prefix_and_leaves_no_task(delay):
    scope, got = trio.CancelScope(), []

    async def use():
        async with chain(worker(), worker()).open() as run:
            for value in range(2):
                got.append(await run.exchange(value))

    await together(partial(within, scope, use), partial(cancel, scope, delay))
    assert (got, count_tasks()) == ([0, 1][: len(got)], 1)


@explored
async def test_two_workers_fed_by_one_copy_see_the_same_order():
    network, seen = Network(), ([], [])
    merged = network.add(Pass())
    for sign in 1, -1:
        scale = network.add(Map(lambda n, sign=sign: n * sign))
        network.wire(network.input, scale, network.add(Function(int)), merged)
    for side in seen:
        network.wire(merged, network.add(worker(seen=side)), network.output)
    await drive(network, [1, 2])
    assert seen[0] == seen[1]
    assert sorted(seen[0]) == [-2, -1, 1, 2]


TUNED = compile("""
let source : !int -> !int = agent { ... }
let a : !int -> !int = agent { ... }
let main : !int -> !int = plumb(input, output) {
  input ; source ; a ; output
  source ; map({set_temp: . / 10}) ; a@ctrl_in
}""")


@explored
async def test_a_setting_sent_with_a_message_applies_to_that_message(tmp_path):
    seen = await watch(TUNED, [1, 2], {"source": ECHO, "a": ECHO}, tmp_path)
    calls = seen.calls("agent", "input", "temperature")
    assert [call[1:] for call in calls if call[0] == "a"] == [(1, 0.1), (2, 0.2)]
