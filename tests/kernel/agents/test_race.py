import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from kernel import open_channel
from kernel.agents import Agent, AsyncAgent, STMAgent, branch
from kernel.race import product, race, race_first
from kernel.sim import outcomes
from tests.kernel.poles.cancelling import at_every_checkpoint, cancel_after, run

SILENT = Agent(lambda state, input: (state, []))
KINDS = [Agent, STMAgent, AsyncAgent]
inputs = st.lists(st.integers(0, 5), max_size=4)


@st.composite
def agents(draw):
    a, b = draw(st.tuples(st.integers(0, 3), st.integers(0, 3)))
    agent = Agent(lambda s, n: (s * a + n, [s + b] * ((n + b) % 3)))
    return draw(st.sampled_from([agent, agent.to_stm(), agent.to_async()]))


def behave(agent, state, values):
    return run(agent.to_async().run, state, values)


def slow(seconds, outputs):
    async def step(state, input):
        await trio.sleep(seconds)
        return state + 1, outputs

    return AsyncAgent(step)


def reader(channel):
    return STMAgent(lambda tx, state, input: (state + 1, [channel.outlet.read(tx)]))


@pytest.mark.parametrize("join", [product, race])
@given(agents(), agents(), agents(), inputs)
def test_joining_is_associative(join, a, b, c, values):
    ((s, t), u), outputs = behave(join(join(a, b), c), ((0, 1), 2), values)
    assert behave(join(a, join(b, c)), (0, (1, 2)), values) == ((s, (t, u)), outputs)


@pytest.mark.parametrize("join", [product, race])
@given(agents(), inputs)
def test_silence_is_the_unit(join, a, values):
    state, outputs = behave(a, 0, values)
    assert behave(join(a, SILENT), (0, ()), values) == ((state, ()), outputs)
    assert behave(join(SILENT, a), ((), 0), values) == (((), state), outputs)


@given(agents(), agents(), st.integers(0, 5))
def test_race_is_left_biased_and_product_keeps_both(a, b, value):
    (s, left), (t, right) = behave(a, 1, [value]), behave(b, 2, [value])
    assert behave(race(a, b), (1, 2), [value]) == ((s, t), left or right)
    assert behave(product(a, b), (1, 2), [value]) == ((s, t), left + right)
    assert type(race(a, b)) is max(type(a), type(b), key=KINDS.index)


@pytest.mark.parametrize(
    ("agent", "result", "seconds"),
    [
        (product(slow(3, ["a"]), slow(2, ["b"])), ((1, 1), ["a", "b"]), 3),
        (race_first(slow(1, ["a"]), slow(2, ["b"])), ((1, 0), ["a"]), 1),
        (race_first(slow(3, ["a"]), slow(2, ["b"])), ((0, 1), ["b"]), 2),
        (race_first(slow(1, []), slow(2, ["b"])), ((0, 1), ["b"]), 2),
        (race_first(slow(2, []), slow(1, [])), ((0, 1), []), 2),
    ],
)
async def test_async_agents_run_at_once(agent, result, seconds, autojump_clock):
    assert await agent.step((0, 0), None) == result
    assert trio.current_time() == seconds


async def test_a_racers_error_is_raised_unwrapped():
    with pytest.raises(ZeroDivisionError):
        await race_first(slow(1000, ["a"]), Agent(lambda s, n: 1 // n)).step((0, 0), 0)


def test_a_race_between_transactions_takes_one_value_in_every_schedule():
    async def main():
        a, b = open_channel(), open_channel()
        a.inlet.send_nowait("a")
        b.inlet.send_nowait("b")
        state, [value] = await race_first(reader(a), reader(b)).step((0, 0), None)
        return state, value, a.statistics().size, b.statistics().size

    assert outcomes(main, reduce=True) == {((1, 0), "a", 0, 1), ((0, 1), "b", 1, 0)}


@pytest.mark.parametrize("rival", [slow(5, ["late"]), slow(0, [])])
def test_a_cancelled_race_has_taken_nothing(rival):
    async def trial(steps):
        channel, result = open_channel(), None
        channel.inlet.send_nowait("value")
        with cancel_after(steps) as scope:
            result = await race_first(rival, reader(channel)).step((0, 0), None)
        assert (result, channel.statistics().size) in [(None, 1), (((0, 1), ["value"]), 0)]
        return scope

    at_every_checkpoint(trial)


def test_a_cancelled_race_of_async_agents_gives_the_winner_or_nothing():
    async def trial(steps):
        result = None
        with cancel_after(steps) as scope:
            result = await race_first(slow(2, ["a"]), slow(1, ["b"])).step((0, 0), None)
        assert result == (None if scope.cancelled_caught else ((0, 1), ["b"]))
        return scope

    at_every_checkpoint(trial)


def swallower(channel):
    return STMAgent(lambda tx, state, input: (channel.outlet.read(tx), []))


def holding(value):
    channel = open_channel()
    channel.inlet.send_nowait(value)
    return channel


@pytest.mark.parametrize("order", [1, -1])
async def test_a_silent_transaction_takes_nothing_if_another_agent_wins(order, autojump_clock):
    channel = holding("value")
    agent = race_first(*[swallower(channel), slow(1, ["won"])][::order])
    assert await agent.step((0, 0), None) == ((0, 1)[::order], ["won"])
    assert channel.outlet.receive_nowait() == "value"


def test_when_all_are_silent_only_the_last_transaction_commits():
    async def main():
        a, b = holding("a"), holding("b")
        agent = race_first(swallower(a), slow(1, []), swallower(b))
        state, outputs = await agent.step((0, 0, 0), None)
        return state, len(outputs), a.statistics().size, b.statistics().size

    assert outcomes(main, reduce=True) == {((0, 0, "b"), 0, 1, 0)}


def test_a_cancelled_silent_race_keeps_effects_and_state_together():
    async def trial(steps):
        channel, result = holding("value"), None
        with cancel_after(steps) as scope:
            result = await race_first(slow(1, []), swallower(channel)).step((0, 0), None)
        assert (result, channel.statistics().size) in [(None, 1), (((0, "value"), []), 0)]
        return scope

    at_every_checkpoint(trial)


@pytest.mark.parametrize(
    ("wrap", "before", "after"),
    [
        (STMAgent.to_async, 0, 1),
        (lambda agent: branch(bool, slow(9, []), agent), 0, 1),
        (lambda agent: race_first(slow(9, []), agent), (0, 0), (0, 1)),
    ],
)
def test_a_wrapped_transaction_commits_only_if_it_wins(wrap, before, after):
    async def main():
        a, b = holding("a"), holding("b")
        agent = race_first(wrap(reader(a)), wrap(reader(b)))
        state, [value] = await agent.step((before, before), None)
        return state, value, a.statistics().size, b.statistics().size

    assert outcomes(main, reduce=True) == {
        ((after, before), "a", 0, 1),
        ((before, after), "b", 1, 0),
    }


@pytest.mark.parametrize("lift", [Agent.to_async, Agent.to_stm])
def test_a_race_that_raises_has_taken_nothing(lift):
    failing = lift(Agent(lambda state, n: 1 // n))

    async def trial():
        channel = holding("value")
        try:
            _, [result] = await race_first(failing, reader(channel)).step((0, 0), 0)
        except ZeroDivisionError:
            result = "error"
        return result, channel.statistics().size

    expected = {("error", 1), ("value", 0)}
    assert outcomes(trial, reduce=False) == expected
    assert {run(trial) for _ in range(40)} <= expected  # trio runs each batch in either order
