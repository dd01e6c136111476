import json
import re

import attrs
import pytest

from kernel._providers import DEFAULT_MODEL, exchange
from kernel._providers.habits import habits
from kernel._types.model import INT, STRING, Field, Record, Tuple
from kernel.door import Reply, Tool, ToolCall, ToolResult
from kernel.errors import RunError
from tests.support.server import Say

anthropic_only = pytest.mark.parametrize("provider", ["anthropic"])
openai_only = pytest.mark.parametrize("provider", ["openai"])
TOOLS = (
    Tool("math.add", "Adds.", Record((Field("a", INT),))),
    Tool("math/add", "Adds a pair.", Tuple((INT, INT))),
    Tool("foreign", "Has its own schema.", {"properties": {"q": {"maxLength": 3}}}),
)


async def test_a_string_agent_gets_plain_text_and_its_usage(ask, server):
    server.answers.append(Say("```héllo```", thinking="hmm"))
    reply = await ask(settings={"prompt": "Be brief."})
    assert (reply.text, reply.stop, reply.thinking, reply.fault) == (
        "```héllo```",
        "end",
        "hmm",
        "",
    )
    usage = reply.usage
    assert (usage.input_tokens, usage.cached_tokens, usage.output_tokens) == (60, 20, 5)
    [request] = server.requests
    assert request.schema is None
    assert "Be brief." in str(request.body)
    assert request.headers["authorization"] == "Bearer sk-dummy-key"


async def test_a_local_server_needs_no_key(ask, server, provider, monkeypatch):
    monkeypatch.delenv(f"{provider.upper()}_API_KEY")
    server.answers.append("hi")
    assert (await ask()).text == "hi"


async def test_a_type_goes_as_a_schema_and_in_the_prompt_and_comes_back_plain(ask, server):
    server.answers.append('{"value": {"item1": 1, "item2": "a"}}')
    assert json.loads((await ask(output=Tuple((INT, STRING)))).text) == [1, "a"]
    [request] = server.requests
    first = (request.body.get("system") or request.body["messages"])[0]
    prompt = first.get("text") or first["content"][0]["text"]
    assert json.loads(prompt.splitlines()[-1]) == request.schema


async def test_only_openai_is_sent_a_temperature(ask, server, provider):
    server.answers.append("hi")
    await ask(settings={"temperature": 0})
    assert server.requests[0].body.get("temperature") == (0 if provider == "openai" else None)


async def test_history_only_grows_and_survives_being_stored_as_json(ask, server):
    server.respond = lambda request: Say("yes", thinking="hmm")
    history = []
    for question in "one", "two", "three":
        reply = await ask(question, history=history)
        stored = attrs.evolve(reply, native=json.loads(json.dumps(reply.native)))
        history.insert(0, (question, stored))
    _, second, third = (request.body["messages"] for request in server.requests)
    assert third[:3] == second
    assert [message["content"] for message in third[::2]] == ["one", "two", "three"]


@anthropic_only
async def test_a_reply_that_has_lost_its_past_is_accepted_only_when_detached(ask, server):
    server.respond = lambda request: Say("yes", thinking="hmm")
    reply = await ask("one", Reply("bad"), "try again")
    refusal = await ask("one", reply, "two")
    assert refusal.stop == "stale"
    assert "bound to a different conversation" in refusal.fault
    assert (await ask("one", attrs.evolve(reply, detached=True), "two")).text == "yes"


async def test_blank_text_is_a_fault_and_is_never_sent(ask, server):
    server.answers += [" \n", "fine"]
    empty = await ask("")
    assert empty.fault == "the reply was empty"
    assert (await ask(" ", empty, "again", history=[("", Reply(""))])).text == "fine"


@pytest.mark.parametrize(("stop", "why"), [("refused", "cannot help"), ("cut", "max_tokens")])
async def test_a_refused_or_cut_reply_is_paid_for_and_calls_no_tool(ask, server, stop, why):
    server.answers.append(Say("par", calls=[("math_add", '{"a"')], stop=stop))
    reply = await ask(tools=TOOLS)
    assert (reply.stop, reply.tool_calls, reply.usage.output_tokens) == (stop, (), 5)
    assert why in reply.fault


async def test_an_unknown_stop_reason_is_a_failure(ask, server):
    server.answers.append(Say("hi", stop="bored"))
    with pytest.raises(RunError, match="bored"):
        await ask()


@pytest.mark.parametrize("native", [True, False])
async def test_tools_keep_their_own_names_and_inputs_through_a_round(ask, server, native):
    calls = [("math_add", {"a": 1}), ("math_add_2", {"value": [1, 2]}), ("nope", "")]
    server.answers += [Say(calls=calls, thinking=""), "done"]
    reply = await ask(tools=TOOLS)
    assert reply.stop == "tools"
    made = [(call.name, call.input) for call in reply.tool_calls]
    assert made == [("math.add", {"a": 1}), ("math/add", [1, 2]), ("nope", {})]
    results = tuple(ToolResult(call.id, "", call.name == "nope") for call in reply.tool_calls)
    reply = reply if native else attrs.evolve(reply, native=None)
    assert (await ask("hello", reply, results, tools=TOOLS)).text == "done"
    assert re.search(r"math_add_2.*value.*1, ?2", str(server.requests[1].body["messages"]))


@pytest.mark.parametrize("arguments", ['{"a": ', "[1]"])
async def test_broken_arguments_are_a_fault_that_a_complaint_can_follow(ask, server, arguments):
    server.answers += [Say(calls=[("math_add", arguments)], thinking="hmm"), "sorry"]
    reply = await ask(tools=TOOLS)
    assert (reply.stop, reply.tool_calls) == ("end", ())
    assert "arguments" in reply.fault
    assert (await ask("hello", reply, reply.fault, tools=TOOLS)).text == "sorry"


@openai_only
async def test_a_local_server_never_gets_a_schema_and_tools_together(ask, server):
    server.answers += ['{"value": 2}', "It is three.", '{"value": 3}']
    assert (await ask(tools=TOOLS, output=INT)).text == "2"
    reply = await ask(tools=TOOLS, output=INT)
    assert (reply.text, reply.usage.output_tokens) == ("3", 10)
    sent = [("tools" in request.body, bool(request.schema)) for request in server.requests]
    assert sent == [(True, False), (True, False), (False, True)]


@openai_only
async def test_openai_itself_gets_both_and_its_own_name_for_the_limit(ask, server, monkeypatch):
    itself = habits("openai", "https://api.openai.com/v1", "m")
    monkeypatch.setattr("kernel._providers.endpoint.habits", lambda *_: itself)
    monkeypatch.setattr(exchange, "habits_of", lambda _: itself)
    server.answers.append("1")
    await ask(tools=TOOLS, output=INT, settings={"api": "chat"})
    assert server.requests[0].body.keys() >= {"tools", "response_format", "max_completion_tokens"}
    assert "max_tokens" not in server.requests[0].body


@openai_only
async def test_tool_calls_that_use_up_the_limit_count_as_cut(ask, server):
    server.answers.append(Say(calls=[("math_add", {"a": 1})]))
    assert (await ask(tools=TOOLS, settings={"max_tokens": 5})).stop == "cut"


@openai_only
async def test_a_call_without_its_result_fails_with_the_servers_message(ask):
    with pytest.raises(RunError, match="400: each tool call needs"):
        await ask("hello", Reply("", "tools", (ToolCall("1", "foreign", {}),)), "well?")


@anthropic_only
@pytest.mark.parametrize(
    ("model", "budget", "thinking", "effort"),
    [
        (None, None, "adaptive", None),
        (None, 2000, "adaptive", "low"),
        ("claude-opus-4-7", None, None, None),
        ("claude-opus-4-7", 20000, "adaptive", "high"),
        ("claude-haiku-4-5-20251001", 2000, "enabled", None),
        ("local", None, None, None),
    ],
)
async def test_a_budget_becomes_what_the_model_takes(ask, server, model, budget, thinking, effort):
    server.answers.append("hi")
    await ask(settings={"model": model, "thinking_budget": budget})
    body = server.requests[0].body
    assert (body["model"], body["cache_control"]) == (model or DEFAULT_MODEL, {"type": "ephemeral"})
    assert body.get("thinking", {}).get("type") == thinking
    assert body.get("output_config", {}).get("effort") == effort


@anthropic_only
async def test_a_paused_turn_is_resumed_but_not_for_ever(ask, server):
    server.answers += [Say("one ", stop="pause_turn"), "two"]
    reply = await ask()
    assert (reply.text, reply.usage.output_tokens) == ("one two", 10)
    assert server.requests[1].body["messages"][-1]["role"] == "assistant"
    server.respond = lambda request: Say("more", stop="pause_turn")
    with pytest.raises(RunError, match="paused 8 times"):
        await ask()


@anthropic_only
async def test_a_full_context_window_asks_for_a_shorter_history(ask, server):
    server.answers.append(Say("a", stop="model_context_window_exceeded"))
    reply = await ask()
    assert reply.stop == "cut"
    assert "history" in reply.fault


async def test_half_a_surrogate_pair_becomes_a_replacement_character(ask, server):
    server.answers.append("a\ud83d b")
    assert (await ask()).text == "a\ufffd b"
