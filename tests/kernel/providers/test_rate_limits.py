"""A 429 slows a run down. All of this is in virtual time."""

import math
import random
from functools import partial

import pytest
import trio

from kernel._providers import Providers
from kernel._providers.failures import classify
from kernel.door import Model, ModelCall
from kernel.errors import RunError
from tests.support.wire import URL, chat, refusal, wired

# The target is 0.9. These buckets fill up during a pause, so each 429 wastes some of the limit.
LOWER_SHARES = {(10, 2, "seconds"): 0.8, (5, 1, "seconds"): 0.8, (5, 1, "nothing"): 0.84}
# With no burst and no stated wait, only refusals show how short a pause can be.
MORE_REFUSALS = {(1, 1, "nothing"): 460}


async def run_jobs(respond, inputs, timeout=600):
    """The time at which each input ended, or its error."""
    ends = {}

    async def job(place, text):
        model = Model("openai", "m", URL, timeout=timeout)
        try:
            await providers.call(ModelCall(model, text, (text,)))
            ends[place] = trio.current_time()
        except RunError as error:
            ends[place] = error

    with wired(respond):
        async with Providers() as providers, trio.open_nursery() as nursery:
            for place, text in enumerate(inputs):
                nursery.start_soon(job, place, text)
    return [ends[place] for place in range(len(inputs))]


async def drain_bucket(rate, burst, latency, says, travel=lambda: 0.002):
    """The share of a token bucket's rate that 200 jobs reach, and the number of refusals."""
    tokens, filled, refusals = burst, 0, 0

    async def respond(path, body):
        nonlocal tokens, filled, refusals
        await trio.sleep(travel())
        now = trio.current_time()
        tokens, filled = min(burst, tokens + (now - filled) * rate), now
        if tokens < 1:
            refusals += 1
            wait = (1 - tokens) / rate
            headers = {
                "seconds": {"retry-after": str(math.ceil(wait))},
                "milliseconds": {"retry-after-ms": str(math.ceil(wait * 1000))},
            }
            return *refusal("slow down", 429), headers.get(says, {})
        tokens -= 1
        await trio.sleep(latency)
        return chat("ok")

    ends = await run_jobs(respond, ["x"] * 200)
    return (200 - burst) / rate / (max(ends) - latency), refusals


@pytest.mark.parametrize("says", ["seconds", "milliseconds", "nothing"])
@pytest.mark.parametrize(
    ("rate", "burst", "latency"),
    [(1, 1, 0.01), (5, 5, 1), (20, 20, 0.05), (10, 2, 0.05), (5, 1, 0.05)],
)
async def test_jobs_lose_nothing_and_use_most_of_a_token_bucket(
    autojump_clock, rate, burst, latency, says
):
    share, refusals = await drain_bucket(rate, burst, latency, says)
    assert share >= LOWER_SHARES.get((rate, burst, says), 0.9)
    assert refusals <= MORE_REFUSALS.get((rate, burst, says), 220)


@pytest.mark.parametrize("seed", range(8))
async def test_a_pace_that_jitter_sets_too_low_recovers_soon_after_a_short_pause(
    autojump_clock, seed
):
    travel = partial(random.Random(seed).uniform, 0.001, 0.03)
    share, refusals = await drain_bucket(50, 10, 0.1, "milliseconds", travel)
    assert share >= 0.95
    assert refusals <= 50


async def test_a_limit_on_requests_at_once_is_found(autojump_clock):
    open = 0

    async def respond(path, body):
        nonlocal open
        await trio.sleep(0.002)
        if open == 4:
            return refusal("too many at once", 429)
        open += 1
        await trio.sleep(3)
        open -= 1
        return chat("ok")

    assert max(await run_jobs(respond, ["x"] * 200)) < 200 * 3 / 4 / 0.85


async def test_refusals_that_no_pace_can_avoid_cost_little_more_than_their_waits(autojump_clock):
    chance, refusals = random.Random(0), 0

    async def respond(path, body):
        nonlocal refusals
        await trio.sleep(0.05)
        refusals += (refused := chance.random() < 0.1)
        return (*refusal("busy", 429), {"retry-after": "1"}) if refused else chat("ok")

    assert max(await run_jobs(respond, ["x"] * 200)) < 2 * refusals


async def test_a_limit_that_never_lifts_ends_at_the_timeout_with_its_message(autojump_clock):
    async def respond(path, body):
        return refusal("slow down", 429)

    [error] = await run_jobs(respond, ["x"], timeout=300)
    assert (error.reason, trio.current_time()) == ("timeout", 300)
    assert "429: slow down" in str(error)


async def test_inputs_that_get_a_500_hold_no_slot_while_they_wait(autojump_clock):
    async def respond(path, body):
        return refusal("oops", 500) if body["messages"][0]["content"] == "bad" else chat("ok")

    ends = await run_jobs(respond, ["bad"] * 40 + ["good"] * 40)
    assert ends[40:] == [0] * 40


async def test_calls_that_wait_for_a_slot_send_what_the_others_have_learnt(autojump_clock):
    refusals = 0

    async def respond(path, body):
        nonlocal refusals
        await trio.sleep(1)
        refusals += (refused := "max_tokens" in body)
        return refusal("Unsupported parameter: 'max_tokens'") if refused else chat("ok")

    assert max(await run_jobs(respond, ["x"] * 200)) == 14
    assert refusals == 16


async def test_rate_limits_inside_streams_use_up_no_attempts(autojump_clock):
    cut = [*chat("so")[:1], {"error": {"code": 429, "message": "slow down"}}]
    answers = [*[cut] * 6, refusal("oops", 500), chat("ok")]

    async def respond(path, body):
        return answers.pop(0)

    [end] = await run_jobs(respond, ["x"])
    assert not isinstance(end, RunError)


@pytest.mark.parametrize(
    ("error", "wait"),
    [
        ({"message": "Please try again in 1m2.5s. Visit"}, 62.5),
        ({"message": "Please try again in 250ms."}, 0.25),
        ({"message": "Please retry after 6 seconds."}, 6),
        ({"message": "Try again in 2 minutes"}, 120),
        ({"message": "retry in 18.2s", "details": [{"retryDelay": "19s"}]}, 19),
        ({"retry_after": 3}, 3),
        ({"retry_after_ms": 1500}, 1.5),
        ({"message": "Rate limit of 15 per 60s exceeded. Please wait 20 seconds."}, 20),
        ({"message": "Wait for 1.5s, or try 20 fewer"}, 1.5),
        ({"message": "You are in the queue: wait 20 places"}, 0),
        ({"message": "Try again later"}, 0),
    ],
)
def test_a_wait_in_the_body_is_read(error, wait):
    assert classify(URL, 429, {}, {"error": error}).retry_after == wait
