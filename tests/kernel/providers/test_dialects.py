"""What other people's servers refuse, attach and get wrong."""

import json
import re

import attrs
import httpx2
import msgspec
import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

import frontend
from kernel._providers import Prices, Providers, require, split_thinking
from kernel._providers.speech import Splitter
from kernel._providers.tools import portable
from kernel._types import INT, JSON, STRING, Field, List, Record
from kernel.door import Charge, Model, ModelCall, Reply, Site, Tool, ToolResult, Usage
from kernel.errors import RunError, SettingsError
from tests.support.wire import URL, chat, messages, refusal, responses, use, wired

SCORE = Record((Field("score", INT),))
BOOK = Tool("book", "Books.", Record((Field("slot", SCORE), Field("note", STRING))))


@attrs.define
class Talk:
    providers: Providers
    answers: list = attrs.Factory(list)
    paths: list = attrs.Factory(list)
    bodies: list = attrs.Factory(list)
    heard: list = attrs.Factory(list)

    async def respond(self, path, body):
        self.paths.append(path)
        self.bodies.append(body)
        return self.answers.pop(0)

    async def hear(self, kind, text):
        self.heard.append((kind, text))

    def retract(self):
        self.heard.append("retracted")

    async def __call__(self, *answers, turn=("hi",), output=STRING, tools=(), **model):
        self.answers += answers
        model = Model(**{"provider": "openai", "model": "m", "endpoint": URL, **model})
        site = Site("a", "a", 0)
        site.record.voice = self
        with wired(self.respond):
            return await self.providers.call(ModelCall(model, None, turn, (), output, tools), site)


@pytest.fixture
def talk(providers, autojump_clock):
    return Talk(providers)


async def test_a_refused_schema_becomes_json_mode_and_then_nothing_and_is_remembered(talk):
    no = refusal("This response_format type is unavailable now")
    await talk(no, no, chat('{"score": 1}'), output=SCORE)
    await talk(chat('{"score": 1}'), output=SCORE)
    await talk(chat('{"score": 1}'), output=SCORE, model="other")
    formats = [body.get("response_format", {}).get("type") for body in talk.bodies]
    assert formats == ["json_schema", "json_object", None, None, "json_schema"]


async def test_one_refused_schema_leaves_the_others_enforced(talk):
    await talk(refusal("Invalid schema for response_format"), chat("{}"), output=SCORE)
    await talk(chat("1"), output=INT)
    assert talk.bodies[-1]["response_format"]["type"] == "json_schema"


async def test_what_did_not_help_is_not_remembered(talk):
    with pytest.raises(RunError, match="no credit"):
        await talk(refusal("json_schema is not supported"), refusal("no credit", 402), output=INT)
    await talk(chat("1"), output=INT)
    assert talk.bodies[-1]["response_format"]["type"] == "json_schema"


@pytest.mark.parametrize(
    ("message", "first", "later"),
    [
        ("max_tokens is too large: 8192. This model supports at most 4096 tokens", 4096, 4096),
        ("Invalid max_tokens value, the valid range of max_tokens is [1, 2048]", 2048, 2048),
        ("max_tokens: 8192 > 4096, which is the maximum for claude-3-haiku-20240307", 4096, 4096),
        (
            "maximum context length is 4096 tokens (20 in the messages, 8192 in the completion)",
            4076,
            4027,
        ),
        (
            "'max_tokens' or 'max_completion_tokens' is too large: 8192. This model's maximum "
            "context length is 8192 tokens and your request has 6000 input tokens",
            2192,
            8123,
        ),
    ],
)
async def test_the_default_length_yields_to_the_server(talk, message, first, later):
    await talk(refusal(message, code=400), chat("ok"))
    await talk(chat("ok"))
    assert [body["max_tokens"] for body in talk.bodies] == [8192, first, later]


@pytest.mark.parametrize(
    "setting",
    [{"max_tokens": 9000}, {"is_length_given": True}, {"temperature": 0.5}, {"api": "chat"}],
)
async def test_the_users_own_setting_is_never_changed(talk, setting):
    words = {"temperature": "temperature is not supported", "api": "use /v1/responses"}
    message = words.get(*setting, "max_tokens is too large: at most 4096")
    with pytest.raises(RunError, match=message):
        await talk(refusal(message), **setting)


async def test_the_limit_changes_its_name_once_and_not_back_and_forth(talk):
    no = refusal("'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
    with pytest.raises(RunError, match="not supported"):
        await talk(no, no, max_tokens=50)
    assert [body.get("max_completion_tokens") for body in talk.bodies] == [None, 50]


async def test_a_refusal_can_ask_for_responses_whose_reasoning_goes_back(talk):
    thought = {
        "type": "reasoning",
        "id": "rs",
        "summary": [{"text": "hm"}],
        "encrypted_content": "x",
    }
    call = {"type": "function_call", "id": "fc", "call_id": "c", "name": "book", "arguments": "{}"}
    no = refusal("To use function tools, use /v1/responses")
    reply = await talk(no, responses(thought, call), tools=(BOOK,), prompt="Be brief.")
    assert (reply.thinking, reply.usage, reply.stop) == ("hm", Usage(20, 8, 0, 5), "tools")
    turn = "hi", reply, (ToolResult("c", 3),)
    assert (await talk(responses("done"), turn=turn, tools=(BOOK,))).text == "done"
    assert talk.paths == ["/chat/completions", "/responses", "/responses"]
    assert (talk.bodies[1]["instructions"], talk.bodies[1]["store"]) == ("Be brief.", False)
    result = {"type": "function_call_output", "call_id": "c", "output": "3"}
    assert talk.bodies[2]["input"][1:] == [thought, call, result]


@pytest.mark.parametrize(
    "words", ["only supported in v1/responses", "not supported in the v1/chat/completions endpoint"]
)
async def test_a_model_that_chat_completions_cannot_find_is_asked_through_responses(talk, words):
    no = refusal(f"This model is {words}.", 404)
    assert (await talk(no, responses("done"))).text == "done"
    with pytest.raises(RunError, match="404: no such model"):
        await talk(refusal("no such model", 404), model="other")
    assert talk.paths == ["/chat/completions", "/responses", "/chat/completions"]


async def test_a_response_can_be_cut_or_fail(talk):
    cut = responses("ha", status="incomplete", incomplete_details={"reason": "max_output_tokens"})
    failed = responses(status="failed", error={"code": "server_error", "message": "oops"})
    reply = await talk(failed, cut, api="responses")
    assert (reply.stop, reply.usage.output_tokens) == ("cut", 10)


@pytest.mark.parametrize("first", [{}, {"api": "responses"}, {"provider": "anthropic"}])
@pytest.mark.parametrize("second", [{}, {"api": "responses"}, {"provider": "anthropic"}])
async def test_a_conversation_can_change_its_protocol(talk, first, second):
    def answer(model):
        return (messages if "provider" in model else responses if model else chat)("earlier")

    reply = await talk(answer(first), **first)
    await talk(answer(second), turn=("hi", reply, "more"), **second)
    body = talk.bodies[-1]
    sent = body.get("messages") or body["input"]
    assert [message["role"] for message in sent] == ["user", "assistant", "user"]
    assert "earlier" in str(sent[1]["content"])


async def test_what_a_server_attached_goes_back_until_it_refuses_that(talk):
    parts = {"text": "a"}, {"text": "b"}, {"signature": "s"}
    details = [{"reasoning_details": [{"type": "t", "index": 0, **part}]} for part in parts]
    reply = await talk(chat(*details, use("book", {}, extra_content={"sign": 1})), tools=(BOOK,))
    no = refusal("property 'reasoning_details' is unsupported")
    await talk(no, chat("ok"), turn=("hi", reply, (ToolResult("one", 1),)), tools=(BOOK,))
    refused, taken = (body["messages"][1] for body in talk.bodies[1:])
    assert refused["reasoning_details"] == [
        {"type": "t", "index": 0, "text": "ab", "signature": "s"}
    ]
    assert "reasoning_details" not in taken
    assert taken["tool_calls"][0]["extra_content"] == {"sign": 1}


@pytest.mark.parametrize("index", [0, 1])
@pytest.mark.parametrize("id", ["same", "", None])
async def test_ids_are_unique_in_a_reply_and_in_its_conversation(talk, id, index):
    answer = chat(use("book", {"n": 1}, id), use("book", {"n": 2}, id, index))
    first = await talk(answer, tools=(BOOK,))
    second = await talk(answer, turn=("hi", first, ()), tools=(BOOK,))
    calls = first.tool_calls + second.tool_calls
    assert [call.input["n"] for call in calls] == [1, 2, 1, 2]
    assert len({call.id for call in calls} - {""}) == 4
    assert [c["id"] for c in second.native["tool_calls"]] == [call.id for call in calls[2:]]


async def test_a_string_of_json_is_decoded_only_where_the_type_asks(talk):
    given = {"slot": json.dumps({"score": "7"}), "note": "[1]"}
    reply = await talk(
        messages(("book", given), stop="tool_use"), tools=(BOOK,), provider="anthropic"
    )
    assert reply.tool_calls[0].input == {"slot": {"score": 7}, "note": "[1]"}


async def test_the_cache_is_marked_after_the_tools_and_the_prompt(talk):
    await talk(messages("ok"), provider="anthropic", prompt="Rules.", tools=(BOOK, BOOK))
    [body] = talk.bodies
    marked = ["cache_control" in part for part in (*body["tools"], *body["system"], body)]
    assert marked == [False, True, True, True]


def marks(body):
    return re.findall(
        r'"cache_control": {"type": "ephemeral"(?:, "ttl": "(\w+)")?', json.dumps(body)
    )


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
async def test_all_marks_last_as_long_as_extra_says_and_cost_accordingly(talk, provider):
    counts = {"prompt_tokens": 10**6, "cache_creation_input_tokens": 10**6}
    start = {"type": "message_start", "message": {"usage": counts}}
    answer = chat("ok", usage=counts) if provider == "openai" else [start, *messages("ok")[1:]]
    settings = {"provider": provider, "model": "anthropic/claude-sonnet-5.6", "prompt": "Rules."}
    reply = await talk(answer, extra={"cache_control": {"ttl": "1h"}}, **settings)
    await talk(answer, extra={"cache_control": None}, **settings)
    assert [*map(marks, talk.bodies)] == [["1h", "1h"], []]
    charge = Charge(settings["model"], attrs.evolve(reply.usage, output_tokens=0), False)
    assert Prices.load(None).cost(charge) == 4
    assert Prices.load(None).cost(attrs.evolve(charge, model="claude-haiku-4-5")) == 2


async def test_a_mark_that_the_body_cannot_take_goes_on_the_last_block(talk):
    no = refusal("cache_control: Extra inputs are not permitted")
    await talk(no, messages("ok"), provider="anthropic")
    assert marks(talk.bodies[1]) == marks(talk.bodies[1]["messages"]) == [""]


@pytest.mark.parametrize(
    ("settings", "inputs", "each", "marked"),
    [
        ("", "a", False, [False]),
        ("", "ab", True, [False, False]),
        ("", "abc", False, [True, True, True]),
        ("amnesiac: true", "ab", False, [False, False]),
        ("max_history: 1", "abcd", False, [True, True, False, False]),
    ],
)
async def test_a_conversation_is_cached_only_if_a_request_can_read_it(
    server, settings, inputs, each, marked
):
    server.respond = lambda _: "ok"
    program = frontend.compile(f"let main : !string -> !string = agent {{ {settings} }}")
    if len(inputs) == 1:
        await program.call(inputs, endpoint=server.url)
    else:
        async with program.open(endpoint=server.url, each=each) as run:
            await run.inlet.send_batch(inputs)
            for _ in inputs:
                await run.outlet.receive()
    assert [bool(marks(request.body)) for request in server.requests] == marked


async def test_a_providers_tools_join_the_agents_and_their_blocks_go_back_whole(talk):
    search, cited = {"type": "web_search_20250305", "name": "web_search"}, {"url": "u"}
    start, opening, *rest = messages(("web_search", {"q": "x"}), '{"score"', ": 1}")
    opening["content_block"]["type"] = "server_tool_use"
    rest.insert(3, {"type": "content_block_delta", "index": 1, "delta": {"citation": cited}})
    rest[-2]["usage"]["server_tool_use"] = {"web_search_requests": 3}
    settings = {"provider": "anthropic", "extra": {"tools": [search]}, "tools": (BOOK,)}
    reply = await talk([start, opening, *rest], output=SCORE, **settings)
    assert json.loads(reply.text) == {"score": 1}
    await talk(messages("ok"), turn=("hi", reply, "more"), **settings)
    assert [tool["name"] for tool in talk.bodies[1]["tools"]] == ["book", "web_search"]
    used, said, _ = talk.bodies[1]["messages"][1]["content"]
    assert (used["input"], said["citations"]) == ({"q": "x"}, [cited])
    prices = Prices.load({"m": {"input": 0, "output": 0}})
    assert prices.cost(Charge("m", reply.usage, False)) == 0.03


async def test_responses_report_their_searches(talk):
    answer = responses("ok", tool_usage={"web_search": {"num_requests": 2}})
    assert (await talk(answer, api="responses")).usage.searches == 2


@pytest.mark.parametrize(
    ("settings", "length"),
    [
        ({"effort": "low"}, 8192),
        ({"effort": "max"}, 64_000),
        ({"effort": "max", "is_length_given": True}, 8192),
        ({"thinking_budget": 10_000}, 18_192),
    ],
)
async def test_the_default_length_leaves_room_to_think(talk, settings, length):
    await talk(messages("ok"), provider="anthropic", **settings)
    assert talk.bodies[0]["max_tokens"] == length


async def test_a_lesson_is_logged_once_and_forgotten_after_some_minutes(
    talk, caplog, autojump_clock
):
    await talk(refusal("response_format is off"), chat('{"score": 1}'), output=SCORE)
    for _ in range(2):
        await trio.sleep(200)
        await talk(chat('{"score": 1}'), output=SCORE)
    formats = [body["response_format"]["type"] for body in talk.bodies]
    assert formats == ["json_schema", "json_object", "json_object", "json_schema"]
    [message] = caplog.messages
    assert "response_format is off" in message and "json_object" in message


async def test_extra_is_merged_and_null_removes(talk):
    await talk(
        chat("ok"),
        extra={"top_p": 0.5, "stream_options": {"x": 1}, "temperature": None},
        temperature=1,
    )
    [body] = talk.bodies
    assert (body["top_p"], body["stream_options"]) == (0.5, {"include_usage": True, "x": 1})
    assert "temperature" not in body


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"extra": {"max_tokens": 9}}, "use the setting max_tokens"),
        ({"api_key_env": "NOT_SET_ANYWHERE"}, "NOT_SET_ANYWHERE, which is not set"),
        ({"api_key_env": "sk-the-key"}, "variable, not a key$"),
        ({"api": "chat"}, "goes with the provider"),
    ],
)
def test_a_setting_that_cannot_work_is_refused_before_the_run(fields, words):
    with pytest.raises(SettingsError, match=words):
        require(Model(endpoint=URL, **fields))


async def test_each_agent_sends_its_own_key(ask, server, monkeypatch):
    monkeypatch.setenv("OTHER", "other-dummy")
    server.respond = lambda request: "ok"
    await ask(settings={"api_key_env": "OTHER"})
    await ask()
    keys = [request.headers["authorization"] for request in server.requests]
    assert keys == ["Bearer other-dummy", "Bearer sk-dummy-key"]


@pytest.mark.parametrize(
    ("text", "type", "value"),
    [
        ('Sure! {"score": 7} Anything else?', SCORE, {"score": 7}),
        ('As [1] says: {"score": 7}, that is\n```json\n{"score":7}\n```', SCORE, {"score": 7}),
        ('<think>{"score": 1}</think>{"score": 7}', SCORE, {"score": 7}),
        ('Oh :-{ here: {"value": [1]}', List(INT), [1]),
        ('{"score": 1} or {"score": 2}', SCORE, None),
        ('{"all": [oops, {"score": 1}]}', SCORE, None),
        ('{"draft": {"score": 1}, "final": ', SCORE, None),
        ('<think>{"score": 1}', SCORE, None),
        ("I cannot answer question 3", INT, None),
    ],
)
async def test_a_reply_counts_if_exactly_one_value_in_it_fits(talk, text, type, value):
    reply = await talk(chat(*text), output=type)
    try:
        assert (None if reply.fault else json.loads(reply.text)) == value
    except ValueError:
        assert value is None


@given(st.lists(st.sampled_from([*"<> a\n", "<think>", "</think>", "</th", "ink>", "<th"])))
def test_the_pieces_add_up_to_the_whole_however_they_are_cut(pieces):
    splitter = Splitter()
    told = [*splitter.feed(("text", piece) for piece in pieces), *splitter.flush()]
    thinking, text = ("".join(t for k, t in told if k == kind) for kind in ("thinking", "text"))
    assert (thinking.strip(), text) == split_thinking("".join(pieces))


async def test_pieces_are_heard_as_they_come_and_a_discarded_attempt_is_retracted(talk):
    async def check():
        assert talk.heard == [("thinking", "hm"), ("text", "lo")]

    broken = [*chat({"reasoning": "hm"}, "lo")[:2], check, httpx2.ReadError("reset")]
    reply = await talk(broken, chat("a\ud83d", "\ude00"))
    assert talk.heard[2:] == ["retracted", ("text", "a"), ("text", "😀")]
    assert reply.text == "a😀"


@pytest.mark.parametrize(
    ("counts", "usage"),
    [
        ({"prompt_tokens": 10.0, "completion_tokens": "5"}, Usage(10, 0, 0, 5)),
        ({"prompt_tokens": 10, "completion_tokens": 2, "total_tokens": 99}, Usage(10, 0, 0, 89)),
        ({"prompt_tokens": 1, "prompt_tokens_details": {"cached_tokens": 9}}, Usage(10, 9)),
        ({"prompt_tokens": 9, "prompt_tokens_details": {"cache_write_tokens": 7}}, Usage(9, 0, 7)),
        ({"prompt_tokens": -4, "completion_tokens": 10**400}, Usage()),
        ({"prompt_tokens": True, "completion_tokens": float("nan")}, Usage()),
        ("none", Usage()),
    ],
)
async def test_counts_are_checked(talk, counts, usage):
    assert (await talk(chat("ok", usage=counts))).usage == usage


async def test_a_server_that_does_not_stream_is_understood(talk):
    whole = {"choices": [{"message": {"content": "ok"}, "finish_reason": "stop"}]}
    assert (await talk((200, whole))).text == "ok"


@pytest.mark.parametrize(
    "body",
    [
        [{"error": {"message": "the cause"}}],
        {"error": "the cause"},
        {"detail": [{"msg": "the cause"}]},
        {"error": {"message": "Provider error", "metadata": {"raw": '{"message": "the cause"}'}}},
    ],
)
async def test_an_error_gives_the_servers_cause(talk, body):
    with pytest.raises(RunError, match=r"400: .*the cause"):
        await talk((400, body))


def test_a_foreign_schema_gets_a_plain_root():
    pair = {"type": "array", "items": [{"type": "string"}]}
    schema = {
        "$schema": "draft-07",
        "$ref": "#/$defs/base",
        "$defs": {"base": {"properties": {"a": {"type": "array"}}, "required": ["a"]}},
        "oneOf": [{"properties": {"b": pair}, "required": ["b"]}, {"properties": {"c": True}}],
    }
    root = portable(schema)
    assert root.keys() == {"type", "properties", "required", "description", "$defs"}
    assert root["required"] == ["a"]
    assert root["properties"] == {
        "a": {"type": "array", "items": {}},
        "b": {"type": "array", "items": {}, "prefixItems": [{"type": "string"}]},
        "c": {},
    }


async def test_an_argument_with_an_odd_name_travels_under_a_plain_one(talk):
    tool = Tool(
        "find", "Finds.", {"properties": {"$top": {"type": "integer"}}, "required": ["$top"]}
    )
    reply = await talk(chat(use("find", {"_top": 3})), tools=(tool,))
    assert talk.bodies[0]["tools"][0]["function"]["parameters"]["required"] == ["_top"]
    assert reply.tool_calls[0].input == {"$top": 3}


CALL = {"type": "function_call", "call_id": "c", "name": "book", "arguments": '{"note": "x"}'}
THOUGHT = {"type": "reasoning", "summary": [{"text": "hm"}], "encrypted_content": "x"}
STREAMS = [
    ({}, chat({"reasoning_details": [{"text": "a"}]}, "1", use("book", {"note": "x"}))),
    ({"api": "responses"}, responses(THOUGHT, "1", CALL)),
    ({"provider": "anthropic"}, messages("1", ("book", {"note": "x"}), stop="tool_use")),
    ({"provider": "anthropic"}, messages("1", stop="pause_turn")),
]
DEEP = json.loads("[" * 300 + "]" * 300)
JUNK = [None, True, -1, 1.5, float("nan"), 10**400, "", "x", "\ud800", [], [[]], [1], {}, DEEP]
JUNK += [{"type": "error"}, {"error": {"code": []}}, [{"type": "thinking", "thinking": DEEP}]]


def mangled(value, chance):
    if isinstance(value, dict) and value and chance.random() < 0.8:
        name = chance.choice([*value, *value, "error", "extra"])
        return {**value, name: mangled(value.get(name), chance)}
    if isinstance(value, list) and value and chance.random() < 0.8:
        place = chance.randrange(len(value))
        return [*value[:place], mangled(value[place], chance), *value[place + 1 :]]
    return chance.choice(JUNK)


@settings(max_examples=400)
@given(st.sampled_from(STREAMS), st.randoms(use_true_random=True), st.sampled_from([STRING, JSON]))
def test_no_reply_however_broken_gives_more_than_a_run_error(stream, chance, output):
    model, events = stream[0], [*stream[1]]
    for place in chance.sample(range(len(events)), chance.randrange(3)):
        events[place] = mangled(events[place], chance)
    data = b"".join(
        e if isinstance(e, bytes) else f"data: {json.dumps(e)}\n\n".encode() for e in events
    )
    answer = [data]
    if chance.random() < 0.3:
        answer = [
            data[: chance.randrange(len(data))],
            *[httpx2.ReadError("cut")] * chance.randrange(2),
        ]
    elif chance.random() < 0.1:
        answer = 400, mangled(refusal("no")[1], chance)

    async def main():
        async with Providers() as providers:
            talk = Talk(providers, [answer] * 100)
            reply = await talk(tools=(BOOK,), output=output, **model)
            assert msgspec.json.decode(msgspec.json.encode(reply), type=Reply).text == reply.text
            assert all(0 <= count < 2**63 for count in attrs.astuple(reply.usage))
            await talk(turn=("hi", reply, "again"), tools=(BOOK,), **model)

    try:
        trio.run(main, clock=trio.testing.MockClock(autojump_threshold=0))
    except RunError as error:
        assert str(error).isprintable()
