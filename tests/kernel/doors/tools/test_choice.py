import pytest

import frontend
from kernel._providers import Providers
from kernel.door import Model, ModelCall, Tool
from tests.support.server import Say

CALL = Say(calls=(("b", {"n": 1}),))


def run(server, provider, settings):
    return frontend.compile(f"""
    let same : !{{n: int}} -> !int = map(n)
    let a : {{n: int}} -> int = tool {{ process: same }}
    let b : {{n: int}} -> int = tool {{ process: same }}
    let main : !string -> !string = agent {{
      provider: "{provider}", model: "m", endpoint: "{server.url}", tools: [a, b], {settings} }}
    """).call_sync("go")


def choices(server):
    return [request.body.get("tool_choice") for request in server.requests]


@pytest.mark.parametrize(
    ("setting", "sent"),
    [
        ('tool_choice: "required"', "required"),
        ('tool_choice: "b"', {"type": "function", "function": {"name": "b"}}),
        ('extra: { tool_choice: "required" }', "required"),
    ],
)
def test_only_the_first_call_is_forced(server, setting, sent):
    server.answers += [CALL, "done"]
    assert run(server, "openai", setting) == ["done"]
    assert choices(server) == [sent, None]


def test_a_model_that_refuses_to_be_forced_is_told_until_it_calls_the_tool(server):
    server.answers += ["no need", Say(calls=(("a", {"n": 1}),)), CALL, "done"]
    assert run(server, "anthropic", 'tool_choice: "b"') == ["done"]
    assert choices(server) == [{"type": "tool", "name": "b"}, None, None, None, None]
    for request in server.requests[2:4]:
        assert "must first call the tool b" in str(request.body["messages"][-1])


@pytest.mark.parametrize(
    ("settings", "choice"), [('tools: ["m:f"]', "g"), ('tools: ["m:f"]', "m:f"), ("", "required")]
)
def test_a_choice_that_names_no_tool_does_not_compile(settings, choice):
    source = 'let main : !string -> !string = agent {{ tool_choice: "{}", {} }}'.format
    with pytest.raises(frontend.CompileError, match="matches nothing in `tools`"):
        frontend.compile(source(choice, settings))
    frontend.compile(source("f", 'tools: ["m:f"]'))
    frontend.compile(source("ask_operator", "operator: true"))
    frontend.compile(source(choice, 'mcp: [{command: "server"}]'))


async def test_a_choice_that_only_a_run_can_judge_sends_nothing(server, provider):
    model = Model(provider, "m", server.url, tool_choice="c")
    async with Providers() as providers:
        with pytest.raises(frontend.RunError, match='"c", but the agent\'s tools are a'):
            await providers.call(ModelCall(model, "go", ("go",), tools=(Tool("a", "", {}),)))
    assert server.requests == []
