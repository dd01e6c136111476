"""The providers, with the real SDK clients, against a simulated server that fails."""

import random
from collections import Counter
from functools import partial

import pytest
import trio

from benchmarks.bugs import together
from kernel._doors.stack import open_door
from kernel.door import Model, ModelCall, Site
from kernel.errors import BudgetSpent, RunError
from kernel.sim import explore, open_host
from kernel.sim._network import current
from tests.support.simulated_server import FAULTS, SimulatedServer, answer_to

PRICES = {"m": {"input": 1_000_000, "output": 3_000_000}}  # $1 and $3 for a token
PROTOCOLS = [("anthropic", None), ("openai", "chat"), ("openai", "responses")]
LIMITS = [{"max_calls": 3}, {"max_tokens": 500}, {"max_cost": 1300}]


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in "http_proxy", "HTTP_PROXY", "all_proxy", "ALL_PROXY":
        monkeypatch.delenv(name, raising=False)


class Heard(list):
    async def hear(self, kind, text):
        self.append(text)
        await trio.lowlevel.checkpoint()

    def retract(self):
        self.clear()


async def ask_a_failing_server(provider, api, seen):
    model = Model(provider, "m", "http://models", max_tokens=200, timeout=10, api=api)
    server = SimulatedServer((None, None, *random.sample(FAULTS, random.randint(1, 3))))
    limits = random.choice(LIMITS)

    async def ask(door, *numbers):
        for number in numbers:
            question, site, end = f"question {number}", Site("a", "a", number), "cancelled"
            site.record.voice = heard = random.choice([None, Heard()])
            with trio.move_on_after(random.choice([0.01, 1, 99, 99, 99, 99])):
                try:
                    reply = await door.call(site, ModelCall(model, 0, (question,)))
                except (BudgetSpent, RunError) as error:
                    end = type(error).__name__
                else:
                    assert (reply.stop, reply.text) == ("end", answer_to(question))
                    assert heard is None or "".join(heard) == reply.text
                    end = "answered"
            seen[end] += 1

    async with open_host("models", server.serve) as server.host:
        async with open_door(prices=PRICES, max_in_flight=2, **limits) as door:
            await together(*(partial(ask, door, n, n + 1) for n in (0, 2, 4)))
        network = current().network
        assert not [s for s in network.sockets if s.machine is network.home and s.fileno() != -1]
    served = {
        "max_calls": len(server.questions),
        "max_tokens": server.input_tokens + server.output_tokens,
        "max_cost": server.input_tokens + 3 * server.output_tokens,
    }
    for name, most in limits.items():
        assert served[name] <= most
    account = door._account.value
    assert not account.holds
    for flag, charged in account.spent.items():
        assert served[flag[2:].replace("-", "_")] <= charged + 1e-6


@pytest.mark.parametrize(("provider", "api"), PROTOCOLS)
def test_no_failure_passes_a_budget_or_gives_part_of_an_answer(provider, api):
    seen = Counter()
    explore(partial(ask_a_failing_server, provider, api, seen), runs=8)
    assert seen.keys() == {"answered", "cancelled", "BudgetSpent", "RunError"}


@pytest.mark.explore(runs=2, shrink=0)
async def test_a_stream_that_breaks_just_before_its_usage_is_charged_for_unseen_thinking():
    request = ModelCall(Model("openai", "m", "http://models", max_tokens=900), 0, ("question 0",))
    server = SimulatedServer(("late",), thinking=(800,))
    async with open_host("models", server.serve), open_door(max_tokens=2000) as door:
        with pytest.raises(BudgetSpent):
            for number in range(9):
                await door.call(Site("a", "a", number), request)
    assert 0 < server.input_tokens + server.output_tokens <= 2000
