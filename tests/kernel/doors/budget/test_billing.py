"""What a server bills never passes the limit, whatever fails, and however often the run dies."""

import random
from contextlib import suppress
from functools import partial

import attrs
import httpx2
import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

import frontend
from frontend._runtime import DurableRunner, RunSettings, open_doors
from frontend._runtime.journal.usage import go_on_spending
from kernel.errors import BudgetSpent, RunError
from kernel.journal import open_mirrored_store
from kernel.net import run_all
from kernel.sim import simulate
from tests.support.wire import URL, chat, messages, refusal, responses, use, wired

HEAD = f"""
let same : !int -> !int = map(.)
let t : int -> int = tool {{ process: same, description: "d" }}
let p0 : !int -> !int = agent {{
  provider: "anthropic", model: "m", endpoint: "{URL}", max_tokens: 300, timeout: 20 }}
let p1 : !int -> !int = agent {{
  provider: "openai", model: "m", endpoint: "{URL}", max_tokens: 200, timeout: 20, tools: [t] }}
"""
SHAPES = [
    "plumb(i, o) { i ; try(A) ; (id * map(0)) ; merge ; o }",
    "plumb(i, o) { i ; race(A, B) ; o }",
    "plumb(i, o) { i ; map([., ., .]) ; each(A) ; map(1) ; o }",
    "plumb(i, o) { i ; A ; o\n i ; B ; o }",
]
FATES = [*["ok"] * 3, "prose", "400", "429", "500", "cut", "hang", "again", "silent", "tool"]
PRICES = {"m": {"input": 2, "output": 10, "cache_write": 1}}


def random_program(chance):
    source, count = HEAD, chance.randint(3, 6)
    for n in range(2, count):
        shape = chance.choice(SHAPES).replace("A", f"p{n - 1}")
        body = shape.replace("B", f"p{chance.randrange(n - 1)}")
        source += f"let {'main' if n == count - 1 else f'p{n}'} : !int -> !int = {body}\n"
    return frontend.compile(source)._compiled


@attrs.define
class Service:
    """Bills a request in full as soon as it arrives."""

    chance: random.Random
    tokens: int = 0
    dollars: float = 0

    async def respond(self, path, body):
        chance = self.chance
        fate = chance.choice(FATES)
        if fate.isdigit():
            await trio.sleep(chance.random())
            return refusal("no", int(fate))
        usage = 40, chance.choice([1, body["max_tokens"]])
        text = "prose" if fate == "prose" else '{"value": 1}'
        if fate == "silent":
            usage = 40, min(len(text), body["max_tokens"])
        self.tokens += sum(usage)
        self.dollars += (2 * usage[0] + 10 * usage[1]) / 1e6
        await trio.sleep(100 if fate == "hang" else chance.random())
        if path.endswith("/messages"):
            stops = ["pause_turn", "schema_enforcement_failed"] if fate == "again" else ["end_turn"]
            events = messages(text, stop=chance.choice(stops), usage=usage)
        else:
            delta = use("t", {"value": 1}) if fate == "tool" else text
            events = chat(delta, usage=None if fate == "silent" else usage)
        if fate == "cut":
            return [*events[: chance.randrange(len(events))], httpx2.ReadError("reset")]
        return events


async def live(program, options, changes, seconds):
    """Run for `seconds`. What is not on the disk by then is lost, as after SIGKILL."""
    flushed, life = [], trio.move_on_after(seconds)

    async def flush(batch):
        await trio.sleep(0.01)
        if not life.cancel_called:
            flushed.extend(batch)

    async with (
        open_mirrored_store(changes, flush) as store,
        open_doors(options, has_servers=False) as budget,
    ):
        await go_on_spending(budget, store, options)
        runner = DurableRunner(program.prepare(options).plan, budget, options, store=store)
        with life, suppress(RunError):
            async with runner.start() as running:
                await run_all(running, range(12))
    return flushed


async def charged(changes):
    async with open_mirrored_store(changes) as store:
        return sum(c.usage.input_tokens + c.usage.output_tokens for _, c in store.charges())


@settings(max_examples=15)
@given(
    seed=st.integers(0),
    each=st.booleans(),
    limit=st.sampled_from([{"max_tokens": 3000}, {"max_tokens": 9000}, {"max_cost": 0.02}]),
)
def test_the_server_never_bills_more_than_the_limit_or_than_the_journal_knows(seed, each, limit):
    chance = random.Random(seed)
    program, service, changes = random_program(chance), Service(chance), []
    options = RunSettings(each=each, prices=PRICES, max_in_flight=3, **limit)
    with wired(service.respond):
        for seconds in *(chance.uniform(0, 6) for _ in range(3)), 10_000, 10_000:
            changes += simulate(partial(live, program, options, changes, seconds), seed)
            assert service.tokens <= limit.get("max_tokens", service.tokens)
            assert service.dollars <= limit.get("max_cost", service.dollars)
            assert service.tokens <= trio.run(charged, changes)
    assert service.tokens > 0


async def test_a_server_that_adds_to_every_prompt_is_allowed_for(autojump_clock):
    billed = []

    async def respond(path, body):
        billed.append(700 + body["max_tokens"])
        return chat("ok", usage=(700, body["max_tokens"]))

    source = "let main : !string -> !string = agent { amnesiac: true, max_tokens: 100 }"
    options = {"provider": "openai", "model": "m", "endpoint": URL, "max_tokens": 3000}
    with wired(respond), pytest.raises(BudgetSpent):
        async with frontend.compile(source).open(**options) as run:
            await run.inlet.send_batch(["x"] * 9)
            async for _ in run.outlet:
                pass
    assert billed == [800] * 3


ON_THE_WIRE = {"provider": "openai", "model": "m", "endpoint": URL}
LIMITED = {"code": "rate_limit_exceeded", "message": "Please try again in 1s."}


@pytest.mark.parametrize(
    "last",
    [{"type": "error", "error": LIMITED}, *responses(status="failed", error=LIMITED, usage=None)],
)
async def test_a_rate_limit_in_a_stream_that_has_said_nothing_is_free(autojump_clock, last):
    answers = [*[[{"type": "response.created"}, last]] * 5, responses("ok")]

    async def respond(path, body):
        return answers.pop(0)

    program = frontend.compile('let main : !string -> !string = agent { api: "responses" }')
    with wired(respond):
        assert await program.call("x", max_tokens=9000, **ON_THE_WIRE) == ["ok"]


@pytest.mark.parametrize("is_refused", [True, False])
def test_a_crash_costs_a_request_in_flight_and_not_one_that_was_turned_away(is_refused):
    async def respond(path, body):
        await trio.sleep(1 if is_refused else 100)
        return refusal("slow down", 429)  # the crash falls in the pause that follows

    program = frontend.compile("let main : !int -> !int = agent { ... }")._compiled
    options = RunSettings(max_tokens=90_000, **ON_THE_WIRE)
    with wired(respond):
        changes = simulate(partial(live, program, options, [], 1.2))
    assert (trio.run(charged, changes) == 0) == is_refused


async def test_what_extra_adds_to_a_request_is_reserved(autojump_clock):
    extra = f'extra: {{ documents: ["{"word " * 400}"] }}'
    program = frontend.compile(f"let main : !string -> !string = agent {{ {extra} }}")
    with wired(None), pytest.raises(BudgetSpent, match="could pass it"):
        await program.call("x", max_tokens=300, **ON_THE_WIRE)


LOOP = """
let a : !string -> !string = agent { ... }
let inner : ![string] -> ![string] = each(a)
let fan : ![[string]] -> ![[string]] = each(inner)
let main : ![[string]] -> ![[string]] = plumb(i, o) {
  i ; fan
  fan ; filter(length(.) > 0) ; fan
  fan ; filter(length(.) == 0) ; o
}"""
ECHO = {"a": [{"$repeat": "$echo"}]}


def test_a_loop_through_nested_lists_gets_their_allowance_once():
    [record] = frontend.compile(LOOP).map_sync([[["x", "y"], ["z"]]], script=ECHO)
    assert record.error.reason == "limit"
    assert record.calls == 600  # for the input, two lists and three items


def test_each_inner_list_has_its_own_allowance(monkeypatch):
    monkeypatch.setattr("kernel._allowance.CALLS_PER_INPUT", 1)
    source = LOOP.partition("let main")[0].replace("fan", "main")
    lists = [["x"] * 6] * 6
    assert frontend.compile(source).call_sync(lists, script=ECHO) == [lists]
