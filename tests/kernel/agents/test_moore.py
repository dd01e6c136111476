import tracemalloc

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from kernel import Bounded, Latest, Priority, TVar, atomically_nowait, open_channel
from kernel.agents import (
    Agent,
    STMAgent,
    batch,
    branch,
    port,
    seat,
    selfrec,
    settle,
    settle_frames,
    tape,
    unbatch,
)
from tests.kernel.poles.cancelling import at_every_checkpoint, cancel_after, run

SUMS = Agent(lambda total, n: (total + n, [total + n] * n))
COUNTDOWN = Agent(lambda steps, n: (steps + 1, [n - 1] if n > 1 else []))
LIFTS = [SUMS, SUMS.to_stm(), SUMS.to_async(), SUMS.to_stm().to_async()]


def test_settling_a_priority_channel_into_itself_keeps_its_order():
    channel = open_channel(Priority())
    for n in 2, 9:
        channel.inlet.send_nowait(n)
    agent = Agent(lambda seen, n: ((*seen, n), [1] if n == 2 else []))
    assert atomically_nowait(settle, agent, (), channel, channel) == (2, 1, 9)


def holding(*values):
    channel = open_channel()
    for value in values:
        channel.inlet.send_nowait(value)
    return channel


def test_a_tape_is_newest_first_and_its_past_can_have_two_futures():
    agent = tape(lambda history: [history[0]])
    past, outputs = agent.run((), [1, 2])
    (one, _), (other, _) = agent.step(past, 3), agent.step(past, 4)
    assert (outputs, past, one, other) == ([1, 2], [2, 1], [3, 2, 1], [4, 2, 1])
    assert (one[-1], one[:2], list(reversed(one))) == (1, [3, 2], [1, 2, 3])


def test_selfrec_records_its_own_outputs():
    assert selfrec(lambda h: [len(h) * 10]).run((), [1, 2]) == ([30, 2, 10, 1], [10, 30])


def test_branch_picks_by_the_state_before_the_input():
    a, b = (Agent(lambda state, n, name=name: (n, [name])) for name in "ab")
    assert branch(bool, a, b).run(0, [1, 0, 0]) == (0, ["b", "a", "b"])


def test_a_bare_output_is_refused():
    with pytest.raises(TypeError, match="in a list"):
        Agent(lambda state, n: (state, "text")).run(0, [1])


async def test_a_bundle_is_one_transaction():
    last = TVar(None)
    with pytest.raises(ZeroDivisionError):
        await STMAgent(lambda tx, s, n: (last.set(tx, n), [1 // n])).run(None, [1, 0])
    assert last.value is None


@pytest.mark.parametrize("lift", [lambda agent: agent, Agent.to_stm])
def test_a_self_loop_keeps_its_values_when_the_agents_error_is_caught(lift):
    loop, agent = holding(1, 0, 2), lift(Agent(lambda s, n: (1 // n, [])))

    def settle_and_catch(tx):
        with pytest.raises(ZeroDivisionError):
            settle(tx, agent, None, loop, loop)

    atomically_nowait(settle_and_catch)
    assert atomically_nowait(loop.outlet.drain) == [1, 0, 2]


def test_a_million_step_self_loop_settles():
    loop = holding(10**6)
    assert atomically_nowait(settle, COUNTDOWN, 0, loop, loop) == 10**6
    assert loop.statistics().size == 0


def test_a_pure_self_loop_settles_in_constant_memory():
    loop = holding(20_000)
    tracemalloc.start()
    try:
        atomically_nowait(settle, COUNTDOWN, 0, loop, loop)
        assert tracemalloc.get_traced_memory()[1] < 100_000
    finally:
        tracemalloc.stop()


@given(st.lists(st.integers(0, 4), max_size=3))
def test_every_way_to_settle_visits_values_in_the_same_order(values):
    agent = Agent(lambda seen, n: ((*seen, n), list(range(n))))
    a, b, c = (holding(*values) for _ in range(3))
    seen = atomically_nowait(settle, agent, (), a, a)
    assert seen == atomically_nowait(settle, agent.to_stm(), (), b, b)
    assert seen == run(settle_frames, agent, (), c, c)


def test_settling_that_cannot_finish_takes_nothing():
    inbox = holding(1, 2)
    outbox = open_channel(Bounded(3))
    outbox.inlet.send_nowait(0)
    with pytest.raises(trio.WouldBlock):  # a reader can make room
        atomically_nowait(settle, SUMS, 0, inbox, outbox)

    def refused(tx):
        with pytest.raises(ValueError, match="never fit an outbox of 2"):
            settle(tx, SUMS, 0, inbox, open_channel(Bounded(2)))

    atomically_nowait(refused)
    with pytest.raises(ValueError, match="never empty"):
        atomically_nowait(settle, SUMS, 0, open_channel(Latest(1)), inbox)
    assert atomically_nowait(inbox.outlet.drain) == [1, 2]


def test_a_loop_that_outgrows_its_own_channel_is_refused():
    loop = open_channel(Bounded(2))
    loop.inlet.send_nowait(1)
    with pytest.raises(ValueError, match="never fit an outbox of 2"):
        atomically_nowait(settle, Agent(lambda state, n: (state, [n, n])), 0, loop, loop)
    assert atomically_nowait(loop.outlet.drain) == [1]


@given(st.sampled_from(LIFTS), st.lists(st.tuples(st.lists(st.integers(0, 3)), st.booleans())))
def test_a_seat_behaves_as_its_agent_however_inputs_are_batched(agent, batches):
    async def main():
        shard, outputs = seat(agent, 0), []
        for values, flush in batches:
            await shard.inlet.send(values)
            outputs += await shard.outlet.receive() if flush else []
        await shard.inlet.aclose()
        return shard.state, outputs + [n async for values in shard.outlet for n in values]

    assert run(main) == SUMS.run(0, [n for values, _ in batches for n in values])


@pytest.mark.parametrize("agent", LIFTS)
def test_a_cancelled_send_feeds_a_seat_all_or_nothing(agent):
    async def trial(steps):
        shard = seat(agent, 0)
        await trio.lowlevel.checkpoint()
        with cancel_after(steps) as scope:
            await shard.inlet.send([1, 2])
        expected = (0, []) if scope.cancelled_caught else (3, [1, 3, 3])
        assert (shard.state, await shard.outlet.receive()) == expected
        return scope

    at_every_checkpoint(trial)


async def test_an_empty_batch_is_quiet_and_an_empty_unbatch_blocks(autojump_clock):
    assert await batch().outlet.receive() == []
    assert await batch().exchange(1) == [1]
    assert await unbatch().exchange([1, 2]) == 1
    with pytest.raises(trio.TooSlowError), trio.fail_after(1):
        await unbatch().exchange([])


@pytest.mark.parametrize("make", [lambda: seat(SUMS, 0), lambda: open_channel() >> seat(SUMS, 0)])
def test_a_port_reads_past_silence_whenever_it_is_cancelled(make):
    async def trial(steps):
        poles, got = port(make()), []
        for value in (0, 0, 2):
            await poles.inlet.send(value)
        with cancel_after(steps) as scope:
            got.append(await poles.outlet.receive())
        await poles.inlet.aclose()
        assert got + [value async for value in poles.outlet] == [2, 2]
        return scope

    at_every_checkpoint(trial)


async def test_a_quiet_port_wakes_for_a_send_and_for_a_close(autojump_clock):
    poles = port(seat(SUMS, 0))

    async def later():
        await trio.sleep(1)
        await poles.inlet.send(1)
        await trio.sleep(1)
        await poles.outlet.aclose()

    with trio.fail_after(10):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(later)
            assert await poles.outlet.receive() == 1
            with pytest.raises(trio.ClosedResourceError):
                await poles.outlet.receive()


@pytest.mark.parametrize("agent", LIFTS[:2])
def test_a_seat_steps_in_a_transaction_and_is_undone_with_it(agent):
    shard = seat(agent, 0)
    with pytest.raises(trio.WouldBlock):
        atomically_nowait(lambda tx: shard.inlet.write(tx, [1]) or tx.retry())
    assert (shard.state, atomically_nowait(shard.outlet.read)) == (0, [])
    poles = shard.codec(lambda n: [n], tuple)
    assert atomically_nowait(lambda tx: poles.inlet.write(tx, 2) or poles.outlet.read(tx)) == (2, 2)

    def write_too_late(tx):
        shard.inlet.close(tx)
        with pytest.raises(trio.ClosedResourceError):
            shard.inlet.write(tx, [1])
        return shard.inlet.is_closed(tx), shard.outlet.is_closed(tx)

    assert (atomically_nowait(write_too_late), shard.state) == ((True, True), 2)


def test_an_async_agents_seat_refuses_a_transaction():
    with pytest.raises(TypeError, match=r"await inlet\.send"):
        atomically_nowait(seat(SUMS.to_async(), 0).inlet.write, [1])


def test_batches_work_in_a_transaction():
    one, many = unbatch(), batch()

    def through(tx):
        one.inlet.write(tx, [1, 2])
        many.inlet.write(tx, one.outlet.read(tx))
        return many.outlet.read(tx)

    assert atomically_nowait(through) == [1]
