"""Whole programs against the strict server, which refuses any history that a real one would."""

import json
from collections import deque

import pytest
import trio

import frontend
from kernel._providers import Providers
from tests.frontend.runtime.stages.playing import perform
from tests.support.server import Say

MODEL = "claude-sonnet-5-6"


@pytest.fixture
def options(provider, server):
    return {"provider": provider, "endpoint": server.url, "model": MODEL}


async def test_a_tool_loop_cancelled_at_any_point_leaves_a_history_that_is_accepted(
    server, options, monkeypatch
):
    program = frontend.compile("""
    let work : !int -> !int = python { call: "bound:work" }
    let rival : !string -> !string = python { call: "bound:rival" }
    let own : int -> int = tool { process: work }
    let wired : int -> int = tool { description: "Wired." }
    let a : !string -> !int = agent { tools: [own, wired] }
    let looping : !string -> !int = plumb(i, o) {
      i ; a ; o
      a@tool_out ; map({id, n: 1}) ; with(content: outer) ; a@tool_in
    }
    let outer : !{n: int} -> !int = plumb(i, o) { i.n ; work ; o }
    let main : !string -> !(int | string) = race(looping, rival)""")
    both = ("own", {"value": 1}), ("wired", {"value": 2})
    turn = [
        Say(calls=both, thinking="Both."),
        Say(calls=[("own", "{broken")], thinking="Oops."),
        Say(calls=both[:1], thinking="One more."),
        Say('{"value": 7}', thinking="Done."),
    ]
    points = 2 * len(turn) + 3  # before and after each reply, and in each tool
    left, won, real_call = None, trio.Event(), Providers.call

    async def point():
        nonlocal left
        left -= 1
        if left == -1:
            won.set()
            await trio.sleep_forever()

    async def call(self, request, site):
        await point()
        reply = await real_call(self, request)
        await point()
        return reply

    async def work(n):
        await point()
        return n

    async def rival(text):
        await won.wait()
        return "cancelled"

    monkeypatch.setattr(Providers, "call", call)
    async with program.open(bind={"work": work, "rival": rival}, **options) as run:
        for stop in range(points):
            for passes, text, output in (stop, "lost", "cancelled"), (points, "kept", 7):
                left, won, server.answers = passes, trio.Event(), deque(turn)
                await run.inlet.send(text)
                assert await run.outlet.receive() == output
    assert server.refusals == []
    history = json.dumps(server.requests[-1].body["messages"])
    assert (history.count('"kept"'), history.count('"lost"')) == (points, 0)
    assert history.count("cannot be used") == 1  # in the turn that was under way
    assert options["provider"] == "openai" or history.count('"signature"') > points


async def test_each_control_message_reaches_the_next_request(server, options, provider):
    program = frontend.compile("""
    type Control = {set_temp?: number, set_model?: string, set_effort?: string,
                    set_memory?: [Message], get_memory?: bool}
    let a : (!string, !Control) -> (!string, !{ok: bool, memory?: [Message]}) = agent { ... }
    let main : !Control -> !json = plumb(i, o) { i ; (map("go") ; a ⊗ a@ctrl_in)   a@ctrl_out ; o }
    """)
    memory = [{"role": "user", "content": "Who?"}, {"role": "assistant", "content": "Ada."}]
    controls = [{}, {"set_temp": 0.5}, {"set_model": "claude-opus-5-6"}, {"set_effort": "low"}]
    controls += [{"set_memory": memory}, {"get_memory": True}]
    server.respond = lambda request: Say("gone", thinking="Hm.")
    run = await perform(program, controls, **options)
    assert [answer["ok"] for answer in run.values] == [True, provider == "openai", *[True] * 4]
    turn = [{"role": "user", "content": "go"}, {"role": "assistant", "content": "gone"}]
    assert [answer.get("memory") for answer in run.values] == [None] * 5 + [memory + turn]
    bodies = [request.body for request in server.requests]
    assert [body["model"] for body in bodies] == [MODEL] * 2 + ["claude-opus-5-6"] * 4
    assert bodies[1].get("temperature") == (0.5 if provider == "openai" else None)
    assert ['"low"' in json.dumps(body) for body in bodies] == [False] * 3 + [True] * 3
    assert ([len(body["messages"]) for body in bodies], server.refusals) == ([1, 3, 5, 7, 3, 5], [])


@pytest.mark.parametrize("roles", ["a", "u", "au", "uua", "uaa"])
async def test_any_memory_makes_a_conversation_that_is_accepted(server, options, roles):
    program = frontend.compile("""
    let a : !string -> !string = agent { ... }
    let main : ![Message] -> !string = plumb(i, o) {
      i ; (map("go") ; a ⊗ map({set_memory: .}) ; a@ctrl_in)   a ; o
    }""")
    names = {"u": "user", "a": "assistant"}
    memories = [[{"role": names[r], "content": text} for r in roles] for text in ("words", " ", "")]
    server.respond = lambda request: "ok"
    assert (await perform(program, memories, **options)).values == ["ok"] * 3


async def test_telemetry_has_each_calls_usage_and_thinking(server, options):
    program = frontend.compile("""
    let same : !int -> !int = id
    let t : int -> int = tool { process: same }
    let a : !string -> !string = agent { tools: [t] }
    let main : !string -> !json = plumb(i, o) { i ; a   a@telemetry ; o }""")
    server.answers += [Say(calls=[("t", {"value": 1})], thinking="Try it."), "done"]
    first, second = (await perform(program, ["x"], **options)).values
    assert min(first.pop("seconds"), second.pop("seconds")) >= 0
    usage = {"input_tokens": 60, "output_tokens": 5, "cached_tokens": 20}
    assert first == {"agent": "a", "model": MODEL, **usage, "last": False, "thinking": "Try it."}
    assert second == {"agent": "a", "model": MODEL, **usage, "last": True}
