import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from kernel import open_channel
from kernel.agents import Agent, AsyncAgent, STMAgent
from kernel.race import product, race, race_first
from kernel.sim import outcomes
from tests.poles.cancelling import at_every_checkpoint, cancel_after, run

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

    assert outcomes(main) == {((1, 0), "a", 0, 1), ((0, 1), "b", 1, 0)}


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
