"""Limits on what is sent to a server."""

from pathlib import Path

import pytest
import trio

from kernel._doors.budget import Budget
from kernel._providers.prices import Prices
from kernel.door import Charge, Door, Model, ModelCall, Reply, Site, Usage
from kernel.errors import BudgetSpent, RunError
from tests.frontend.cli.harness import plumb
from tests.support.server import Say, Status

ONE = "let main : !string -> !string = agent { amnesiac: true }"
MANY = """
let a : !string -> !string = agent { ... }
let main : ![string] -> ![string] = each(a)"""


@pytest.fixture
def run(tmp_path, monkeypatch, server, provider):
    monkeypatch.chdir(tmp_path)
    server.respond = lambda request: "ok"

    def run(source, stdin, *flags, model="mine"):
        Path("p.plumb").write_text(source)
        where = "--provider", provider, "--endpoint", server.url, "--model", model
        return plumb("run", "p.plumb", *where, *flags, stdin=stdin)

    return run


def lengths(server):
    bodies = [request.body for request in server.requests]
    return [body.get("max_tokens") or body["max_completion_tokens"] for body in bodies]


def test_the_last_calls_may_write_only_what_is_left(run, server):
    result = run(ONE, '"x"\n' * 9, "--max-tokens", 300)  # each call takes 60 + 5
    assert (result.code, result.values) == (4, ["ok"] * 4)
    assert "--max-tokens 300" in result.err
    assert lengths(server) == [lengths(server)[0] - 65 * n for n in range(4)]


def test_a_reply_that_the_budget_cut_short_blames_the_budget(run, server):
    server.answers.append(Say("half", stop="cut"))
    result = run(ONE, '"x"', "--max-tokens", 300)
    assert (result.code, result.out) == (4, "")
    assert "--max-tokens 300" in result.err


def test_the_users_prices_set_what_a_call_costs(run):
    Path("prices.json").write_text('{"mine": {"input": 1000, "output": 2000}}\r\n', "utf-8-sig")
    result = run(ONE, '"x"\n' * 9, "--max-cost", 0.25, "--prices", "prices.json")
    assert (result.code, result.values) == (4, ["ok"] * 3)
    assert "--max-cost 0.25" in result.err
    assert "0.21 used" in result.err


@pytest.mark.parametrize(
    ("prices", "words"),
    [
        ("{}", "price of mine"),
        ("{", "the prices"),
        ('{"mine": 2}', "the prices"),
        ('{"mine": {"input": 1}}', "output"),
        ('{"mine": {"input": -1, "output": 1}}', "input"),
        ('{"mine": {"input": 1, "output": 1, "cache_read": -1}}', "cache_read"),
        ('{"mine": {"input": 1, "output": 1, "cache_wrote": 9}}', "cache_wrote"),
    ],
)
@pytest.mark.parametrize("provider", ["openai"])
def test_a_missing_or_bad_price_is_refused_before_the_run(run, server, prices, words):
    Path("prices.json").write_text(prices)
    result = run(ONE, '"x"', "--max-cost", 1, "--prices", "prices.json")
    assert (result.code, server.requests) == (2, [])
    assert words in result.err


@pytest.mark.parametrize(
    ("model", "cost"), [("claude-sonnet-5-6", 0.0272), ("claude-haiku-5-5", 0.00137)]
)
def test_known_models_are_priced_with_their_cache(model, cost):
    usage = Usage(10_000, cached_tokens=2000, cache_write_tokens=2000, output_tokens=1000)
    assert Prices.load(None).cost(Charge(model, usage, False)) == pytest.approx(cost)


class Stub(Door):
    def __init__(self, answer):
        self.answer = answer

    async def call(self, site, request):
        return await self.answer()


async def time_out():
    raise RunError("timeout", "timeout")


async def say_no_usage():
    return Reply("word " * 200)


@pytest.mark.parametrize("answer", [trio.sleep_forever, time_out, say_no_usage])
async def test_a_call_whose_usage_is_unknown_is_not_free(answer, autojump_clock):
    budget = Budget(Stub(answer), None, 1000, None, Prices.load(None))
    request = ModelCall(Model("openai", "m", max_tokens=600), "x", ("x",))
    with pytest.raises(BudgetSpent, match="--max-tokens"):
        for _ in range(5):
            with trio.move_on_after(1):
                try:
                    await budget.call(Site("a", "a", 0), request)
                except RunError as error:
                    if error.reason != "timeout":
                        raise


def test_max_in_flight_caps_the_requests_of_all_instances(run, server):
    def respond(request):
        server.wait_until(lambda: server.peak >= 2)
        return "ok"

    server.respond = respond
    result = run(MANY, '["a", "b", "c", "d", "e", "f"]', "--max-in-flight", 2)
    assert result.values == [["ok"] * 6]
    assert server.peak == 2


def test_a_request_that_is_sent_again_is_no_new_call(run, server):
    server.answers.append(Status(429, headers={"retry-after-ms": "1"}))
    result = run(MANY, '["a", "b"]', "--max-calls", 2)
    assert (result.code, result.values, len(server.requests)) == (0, [["ok", "ok"]], 3)
