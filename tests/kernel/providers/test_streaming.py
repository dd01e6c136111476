"""When a reply is streamed, and that either form is read, whichever was asked for."""

import json
from itertools import pairwise

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

import frontend
from kernel._providers import Providers
from kernel._providers.endpoint import Body
from kernel.door import Model, ModelCall
from kernel.errors import BudgetSpent
from tests.support.server import Say
from tests.support.wire import URL, chat, refusal, wired

AGENT = 'let one : !string -> !string = agent { prompt: "x" }\n'
WHERE = {"provider": "openai", "model": "m", "endpoint": URL}
WHOLE = {"choices": [{"message": {"content": "hi"}, "finish_reason": "stop"}]}


async def streamed(answer, calls=1, task="hello", **settings):
    """Whether each request asked for a stream."""
    asked = []

    async def respond(path, body):
        asked.append(body.get("stream", False))
        return await answer(asked[-1])

    with wired(respond):
        async with Providers() as providers:
            for _ in range(calls):
                call = ModelCall(Model("openai", "m", URL, **settings), None, (task,))
                assert (await providers.call(call)).text == "hi"
    return asked


async def obliging(streams):
    return chat("hi") if streams else (200, WHOLE)


async def gateway(streams):
    if streams:
        return chat("hi")
    await trio.sleep(5)
    return 504, "Gateway Timeout"


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, False),
        ({"effort": "medium"}, False),
        ({"max_tokens": 4000}, False),
        ({"effort": "high"}, True),
        ({"max_tokens": 12_000}, True),
        ({"task": "Translate: " + "word " * 2000}, True),
    ],
)
async def test_only_a_reply_that_may_be_long_is_streamed_to_nobody(settings, expected):
    assert await streamed(obliging, **settings) == [expected]


async def test_a_model_that_was_slow_is_streamed(autojump_clock):
    async def slow(streams):
        await trio.sleep(25)
        return await obliging(streams)

    assert await streamed(slow, calls=3) == [False, True, True]


async def test_a_gateway_gives_up_only_once(autojump_clock):
    assert await streamed(gateway, calls=2) == [False, True, True]


async def test_a_reply_that_a_gateway_lost_is_charged(autojump_clock):
    program = frontend.compile(AGENT.replace("one", "main"))
    with wired(lambda path, body: gateway(body.get("stream"))), pytest.raises(BudgetSpent):
        await program.call("x", max_tokens=2000, **WHERE)


async def test_a_server_that_asks_for_streams_gets_them():
    async def answer(streams):
        return chat("hi") if streams else refusal("This model only support stream mode")

    assert await streamed(answer, calls=2) == [False, True, True]


async def test_a_server_that_refuses_streams_gets_none():
    async def answer(streams):
        words = "Your organization must be verified to stream this model."
        return refusal(words) if streams else (200, WHOLE)

    assert await streamed(answer, calls=2, max_tokens=32_000) == [True, False, False]


@pytest.mark.parametrize("length", [100, 32_000])
@pytest.mark.parametrize("reply", [chat("hi"), [json.dumps(WHOLE).encode()]])
async def test_either_form_is_read_with_no_content_type(reply, length):
    async def answer(streams):
        return reply

    assert len(await streamed(answer, max_tokens=length)) == 1


async def test_racers_stream_and_the_agent_after_them_does_not():
    program = frontend.compile(
        AGENT + "let main : !string -> !string = plumb(input, output) {\n"
        "input ; race(one, one) ; one ; output }"
    )
    asked = []

    async def respond(path, body):
        asked.append(body.get("stream", False))
        return chat("hi")

    with wired(respond):
        assert await program.call("x", **WHERE) == ["hi"]
    assert asked[0] and all(asked[:-1]) and not asked[-1]


async def test_jobs_alone_opens_that_many_requests():
    waiting, all_open = [], trio.Event()

    async def respond(path, body):
        waiting.append(body)
        if len(waiting) == 40:
            all_open.set()
        await all_open.wait()
        return 200, WHOLE

    program = frontend.compile(AGENT.replace("one", "main"))
    with wired(respond), trio.fail_after(30):
        async with program.open(each=True, jobs=40, **WHERE) as run:
            await run.inlet.send_batch(["x"] * 40)
            assert [await run.outlet.receive() for _ in range(40)] == ["hi"] * 40


@pytest.mark.parametrize(("limit", "most"), [(None, 40), (5, 5)])
async def test_an_each_opens_as_many_requests_as_it_has_jobs(limit, most, autojump_clock):
    started = []

    async def respond(path, body):
        started.append(trio.current_time())
        await trio.sleep(1)
        return 200, WHOLE

    program = frontend.compile(AGENT + "let main : ![string] -> ![string] = each(one, jobs: 40)")
    with wired(respond):
        assert await program.call(["x"] * 50, max_in_flight=limit, **WHERE) == [["hi"] * 50]
    assert started.count(started[0]) == most


async def test_the_room_for_an_effort_yields_to_the_server_under_a_budget_too():
    async def respond(path, body):
        is_long = body["max_tokens"] > 4096
        return refusal("max_tokens is too large: at most 4096") if is_long else (200, WHOLE)

    program = frontend.compile('let main : !string -> !string = agent { effort: "medium" }')
    with wired(respond):
        assert await program.call("x", max_calls=5, **WHERE) == ["hi"]


async def test_a_whole_reply_is_the_same_as_its_stream(ask, server):
    server.respond = lambda request: Say("hello there", thinking="hm")
    whole, stream = [await ask(settings={"max_tokens": n}) for n in (100, 32_000)]
    assert [bool(request.body.get("stream")) for request in server.requests] == [False, True]
    for field in "text", "thinking", "usage", "native", "stop", "model":
        assert getattr(whole, field) == getattr(stream, field)


@given(st.sampled_from(["\n", "\r\n", "\r"]), st.sets(st.integers(0, 70)))
def test_events_do_not_depend_on_how_their_bytes_are_cut(end, cuts):
    lines = ["\ufeff: hello", "", "event: a", "data: é\u2028", "data:2", "", "data: 3", "", ""]
    data, body = end.join(lines).encode(), Body("application/json")
    edges = [0, *sorted(cuts), len(data) + 70]
    events = [e for a, b in pairwise(edges) for e in body.feed(data[a:b])]
    assert [*events, *body.end()] == [("a", "é\u2028\n2"), ("", "3")]
