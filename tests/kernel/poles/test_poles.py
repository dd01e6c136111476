from collections import deque

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from kernel import (
    Poles,
    SingleSlot,
    atomically,
    atomically_nowait,
    open_channel,
    open_halt_channel,
    pipe,
    prefix,
    select,
    suffix,
    until_halt,
)
from kernel.agents import unbatch
from tests.kernel.poles.cancelling import at_every_checkpoint, cancel_after, run


def functions():
    held = deque()

    async def send(value):
        await trio.sleep(1)
        held.append(value)

    async def receive():
        await trio.sleep(1)
        return held.popleft()

    return Poles.from_functions(send, receive)


STAGES = {
    "channel": open_channel,
    "double": lambda: open_channel().suffix(lambda n: n * 2),
    "functions": lambda: functions().codec(lambda n: n + 1, lambda n: -n),
    "twice": lambda: unbatch().prefix(lambda n: [n, n + 10]),
}
stages = st.sampled_from(list(STAGES)).map(STAGES.get)
numbers = st.lists(st.integers(0, 9), max_size=4)


async def fill(poles, values):
    async with poles.inlet:
        for value in values:
            await poles.inlet.send(value)


async def through(poles, values):
    await fill(poles, values)
    return [value async for value in poles.outlet]


@given(stages, stages, stages, numbers)
def test_composition_is_associative_to_the_end_of_the_stream(p, q, r, values):
    left = run(through, ((open_channel() >> p()) >> q()) >> r(), values)
    assert left == run(through, open_channel() >> (p() >> (q() >> r())), values)
    assert left == run(through, open_channel() >> ((p() >> q()) >> r()), values)


@given(stages, numbers)
def test_a_channel_is_the_unit_of_composition(p, values):
    async def exchange(poles):
        return [await poles.exchange(value) for value in values]

    alone = run(exchange, p())
    assert run(exchange, open_channel() >> p()) == alone == run(exchange, p() >> open_channel())


@given(numbers, st.integers(), st.integers())
def test_prefixes_and_suffixes_compose(values, a, b):
    f, g = (lambda n: n + a), (lambda n: n * b)
    for poles in (
        open_channel().prefix(g).prefix(f),
        open_channel().suffix(f).suffix(g),
        open_channel().codec(f, g),
    ):
        assert run(through, poles, values) == [g(f(value)) for value in values]


@pytest.mark.parametrize("middle", [functions, lambda: open_channel(SingleSlot())])
def test_a_cancelled_composition_keeps_its_place_and_value(middle):
    async def trial(steps):
        poles, got = open_channel() >> (middle() >> functions()) >> open_channel(), []
        await fill(poles, [None, 1])
        with cancel_after(steps) as scope:
            async for value in poles.outlet:
                got.append(value)
        assert got + [value async for value in poles.outlet] == [None, 1]
        return scope

    at_every_checkpoint(trial)


async def test_a_value_that_fails_in_a_composition_fails_once():
    poles = open_channel() >> open_channel().prefix(lambda n: 6 // n)
    with pytest.raises(ZeroDivisionError):
        await poles.exchange(0)
    assert await poles.exchange(2) == 3


@given(st.sampled_from(["channel", "double", "twice"]).map(STAGES.get), numbers)
def test_a_composition_reads_in_a_transaction_what_it_would_receive(p, values):
    async def read_all(poles):
        await fill(poles, values)
        got = []
        with pytest.raises(trio.EndOfChannel):
            while True:
                with pytest.raises(trio.WouldBlock):
                    atomically_nowait(lambda tx: (poles.outlet.read(tx), tx.retry()))
                got.append((await atomically(select, poles.outlet))[1])
        return got

    assert run(read_all, open_channel() >> p() >> p()) == run(
        through, open_channel() >> p() >> p(), values
    )


def test_a_read_goes_on_from_where_a_cancelled_receive_stopped():
    async def trial(steps):
        poles, got = open_channel() >> open_channel() >> open_channel(), []
        await fill(poles, [0, 1])
        with cancel_after(steps) as scope:
            got.append(await poles.outlet.receive())
        got += [poles.outlet.receive_nowait() for _ in range(2 - len(got))]
        assert got == [0, 1]
        return scope

    at_every_checkpoint(trial)


async def slowly_double(n):
    await trio.sleep(1)
    return 2 * n


@pytest.mark.parametrize("f", [slowly_double, lambda n: slowly_double(n)])
def test_an_async_adapter_is_awaited_and_a_cancelled_one_keeps_its_value(f):
    async def trial(steps):
        poles, got = open_channel().codec(f, f), []
        await fill(poles, [1, 2])
        with cancel_after(steps) as scope:
            async for value in poles.outlet:
                got.append(value)
        assert got + [value async for value in poles.outlet] == [4, 8]
        return scope

    at_every_checkpoint(trial)


async def test_a_waiting_receive_gets_the_value_of_one_cancelled_in_its_suffix(autojump_clock):
    poles = open_channel().suffix(slowly_double)

    async def give_up():
        with trio.move_on_after(0.5):
            await poles.exchange(1)

    async with trio.open_nursery() as nursery:
        nursery.start_soon(give_up)
        await trio.sleep(0.1)
        with trio.fail_after(5):
            assert await poles.outlet.receive() == 2


def test_an_async_function_keeps_its_end_out_of_transactions():
    channel = open_channel()
    assert not hasattr(channel.inlet.prefix(slowly_double), "write")
    assert not hasattr((channel.suffix(slowly_double) >> open_channel()).outlet, "read")
    with pytest.raises(TypeError, match="async function"):
        channel.inlet.prefix(lambda n: slowly_double(n)).send_nowait(1)
    channel.inlet.send_nowait(1)
    outlet = channel.outlet.suffix(lambda n: slowly_double(n))
    with pytest.raises(TypeError, match="async function"):
        atomically_nowait(outlet.read)
    assert channel.outlet.receive_nowait() == 1


async def test_a_lone_end_is_adapted():
    inlet, outlet = trio.open_memory_channel(1)
    await prefix(inlet, int).prefix(str.strip).send(" 7 ")
    assert await suffix(outlet, str).suffix(list).receive() == ["7"]
    channel = open_channel()
    await atomically(channel.inlet.prefix(int).write, "8")
    assert await atomically(channel.outlet.suffix(str).read) == "8"


async def test_a_coroutine_travels_as_a_value(autojump_clock):
    poles = open_channel().codec(lambda job: job, lambda job: job) >> open_channel()
    assert await (await poles.exchange(slowly_double(1))) == 2


async def test_closed_function_ends_refuse_use():
    poles = functions()
    async with poles.inlet, poles.outlet:
        pass
    with pytest.raises(trio.ClosedResourceError):
        await poles.inlet.send(1)
    with pytest.raises(trio.ClosedResourceError):
        await poles.outlet.receive()


def in_pairs(outlet):
    async def receive():
        return await outlet.receive(), await outlet.receive()

    return Poles.from_functions(trio.sleep, receive).outlet


async def test_a_pipe_reads_many_for_one_and_drains_when_closed():
    async with pipe(open_channel(), in_pairs) as poles:
        assert await through(poles, range(4)) == [(0, 1), (2, 3)]


async def test_a_pumps_error_is_raised_unwrapped():
    with pytest.raises(ZeroDivisionError):
        async with pipe(open_channel().suffix(lambda n: 1 // n), in_pairs) as poles:
            await poles.exchange(0)


def test_a_cancelled_pipe_stops_its_pump_and_ends_its_outlet():
    async def trial(steps):
        left, got = open_channel(), []
        await fill(left, range(3))
        with cancel_after(steps) as scope:
            async with pipe(left, lambda outlet: outlet) as poles:
                async for value in poles.outlet:
                    got.append(value)
        got += [value async for value in poles.outlet]
        rest = [value async for value in left.outlet]
        assert got == list(range(len(got)))
        assert rest == list(range(3))[3 - len(rest) :]
        assert len(got) + len(rest) in (2, 3)  # the value in the pump's hands is abandoned
        return scope

    at_every_checkpoint(trial)


def test_a_receive_cancelled_inside_a_pipe_loses_nothing():
    async def trial(steps):
        got = []
        async with pipe(open_channel(), lambda outlet: outlet) as poles:
            await fill(poles, range(3))
            with cancel_after(steps) as scope:
                async for value in poles.outlet:
                    got.append(value)
            assert got + [value async for value in poles.outlet] == [0, 1, 2]
        return scope

    at_every_checkpoint(trial)


async def test_reading_until_a_halt_mark_leaves_what_follows():
    channel = open_halt_channel()
    await fill(channel, [1, None, 2])
    assert [value async for value in until_halt(channel, lambda v: v is None)] == [1]
    rest = until_halt(channel, lambda v: v is None)
    assert await rest.receive() == 2
    with pytest.raises(trio.BrokenResourceError, match="before its halt mark"):
        await rest.receive()
    with pytest.raises(TypeError, match="open_halt_channel"):
        until_halt(open_channel(), bool)
