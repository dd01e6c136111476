"""A provider's web search under a budget."""

import pytest

import frontend
from tests.support.wire import URL, messages, responses, wired

SEARCH = 'extra: { tools: [{ type: "web_search_20250305", name: "web_search", %s }] }'
OPENAI = 'provider: "openai", model: "gpt-4o", extra: { tools: [{ type: "web_search" }] }'


async def call(settings, **limits):
    program = frontend.compile(f"let main : !string -> !string = agent {{ {settings} }}")
    return await program.call("x", endpoint=URL, **limits)


@pytest.mark.parametrize("stated", ["", "max_uses: 100", "max_uses: 1"])
@pytest.mark.parametrize("most", [0.1, 1, 10])
async def test_a_model_that_searches_all_it_may_keeps_within_the_cost(stated, most):
    costs, allowed = [], set()

    async def respond(path, body):
        allowed.add(uses := body["tools"][0].get("max_uses", 1000))
        read = sum(20 + 15_000 * step for step in range(uses + 1))
        costs.append(uses * 0.01 + read * 2e-6 + 5 * 10e-6)
        events = messages("ok", usage=(read, 5))
        events[-2]["usage"]["server_tool_use"] = {"web_search_requests": uses}
        return events

    agent = f"agent {{ amnesiac: true, {SEARCH % stated} }}"
    program = frontend.compile(f"let main : !string -> !string = {agent}")
    with wired(respond), pytest.raises(frontend.BudgetSpent, match="could pass it"):
        async with program.open(endpoint=URL, max_cost=most) as run:
            await run.inlet.send_batch(["x"] * 300)
            await run.inlet.aclose()
            async for output in run.outlet:
                assert output == "ok"
    assert 0 < sum(costs) <= most
    assert len(allowed) == 1
    assert stated != "max_uses: 1" or allowed == {1}


async def test_only_a_budget_limits_searches_and_it_refuses_those_that_it_cannot():
    sent = []

    async def respond(path, body):
        sent.append(body.get("max_tool_calls"))
        return responses("ok")

    with wired(respond):
        await call(OPENAI + ', api: "responses"')
        await call(OPENAI + ', api: "responses"', max_tokens=100_000)
        with pytest.raises(frontend.BudgetSpent, match="cannot limit"):
            await call(OPENAI, max_tokens=100_000)
    assert sent == [None, 2]
