import pytest

import frontend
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


def test_a_choice_that_names_no_tool_sends_nothing(server, provider):
    with pytest.raises(frontend.RunError, match='"c", but the agent\'s tools are a, b'):
        run(server, provider, 'tool_choice: "c"')
    assert server.requests == []
