"""The events of a run."""

import json
import subprocess
import sys

import pytest
import trio
import trio.testing

import frontend
from frontend import (
    InputError,
    Output,
    Retracted,
    RunError,
    Text,
    Thinking,
    ToolResult,
    ToolUse,
    Usage,
)
from tests.support.server import Say, Server
from tests.support.wire import URL, wired

ONE = "let main : !string -> !string = agent {}"


@pytest.fixture(autouse=True)
def keys(monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")


async def events_of(source, **options):
    async with frontend.compile(source).stream("hi", **options) as events:
        return [event async for event in events]


def text(piece):
    return Text("main", "main", piece)


@pytest.mark.parametrize(("provider", "thinking"), [("anthropic", "hm"), ("openai", "")])
async def test_text_comes_in_pieces_and_again_in_one_from_a_journal(provider, thinking, tmp_path):
    with Server(Say("hello!", thinking=thinking or None)) as server:
        options = {"provider": provider, "model": "claude-sonnet-5-6", "journal": tmp_path / "j.db"}
        options["endpoint"] = server.url + "/v1" * (provider == "openai")
        live, recorded = await events_of(ONE, **options), await events_of(ONE, **options)
    assert live[-4:] == [text("hel"), text("lo!"), live[-2], Output("hello!")]
    assert [type(event) for event in live + recorded].count(Usage) == 1
    assert recorded[-2:] == [text("hello!"), Output("hello!")]
    for events in live, recorded:
        thought = "".join(event.text for event in events if isinstance(event, Thinking))
        assert thought == thinking


async def test_a_repair_retracts():
    events = await events_of(ONE.replace("-> !string", "-> !int"), script={"main": ["no", 4]})
    assert events == [text('"no"'), Retracted("main", "main"), text("4"), Output(4)]


def chunk(content, finish=None):
    return {"choices": [{"index": 0, "delta": {"content": content}, "finish_reason": finish}]}


WIRED = {"provider": "openai", "model": "m", "endpoint": URL}


async def test_a_retry_retracts(autojump_clock):
    answers = iter([[chunk("dra")], [chunk("final"), chunk("", "stop")]])

    async def respond(path, body):
        return next(answers)

    with wired(respond):
        events = await events_of(ONE, **WIRED)
    assert isinstance(events.pop(-2), Usage)
    assert events == [text("dra"), Retracted("main", "main"), text("final"), Output("final")]


async def test_all_that_a_losing_racer_said_is_retracted(autojump_clock):
    source = """
    let a : !string -> !string = agent {}
    let b : !string -> !string = agent {}
    let c : !string -> !string = agent {}
    let both : !string -> !string = plumb(input, output) { input ; a ; b ; output }
    let main : !string -> !string = race(both, c)"""
    script = {"a": ["draft"], "b": [{"$after": 9, "reply": ""}], "c": [{"$after": 1, "reply": "c"}]}
    events = await events_of(source, script=script, agents="all")
    assert [(type(event), getattr(event, "agent", None)) for event in events] == [
        (Text, "a"),
        (Text, "c"),
        (Retracted, "a"),
        (Output, None),
    ]


async def test_a_tool_call_is_an_event():
    source = """
    let twice : !{n: int} -> !int = map(n * 2)
    let double : {n: int} -> int = tool { process: twice, description: "" }
    let main : !string -> !string = agent { tools: [double] }"""
    script = {"main": [{"$tools": [{"name": "double", "input": {"n": 2}}]}, "4"]}
    events = await events_of(source, script=script)
    assert events == [
        ToolUse("main", "main", "double", {"n": 2}, id := events[0].id),
        ToolResult("main", "main", "double", 4, id),
        text("4"),
        Output("4"),
    ]


async def test_a_failure_is_raised_after_the_events_and_a_bad_input_at_once():
    program, seen = frontend.compile(ONE.replace("-> !string", "-> !int")), []
    with pytest.raises(InputError):
        async with program.stream(1, script={}):
            pass
    with pytest.raises(RunError, match="gave up"):
        async with program.stream("hi", script={"main": [{"$repeat": "no"}]}) as events:
            async for event in events:
                seen.append(type(event))
    assert seen == [Text, Retracted] * 4


async def test_a_slow_reader_holds_the_stream_back_and_leaving_cancels_it(autojump_clock):
    sent = 0

    async def count():
        nonlocal sent
        sent += 1
        await trio.lowlevel.checkpoint()

    async def respond(path, body):
        return [chunk("word "), count] * 5000

    with wired(respond):
        async with frontend.compile(ONE).stream("hi", **WIRED) as events:
            await anext(events)
            await trio.sleep(10_000)  # far past the agent's timeout
            await anext(events)
        assert 0 < (at_exit := sent) < 600
        await trio.sleep(10)
    assert sent == at_exit


async def test_a_slow_reader_of_a_resumed_run_is_no_divergence(tmp_path, autojump_clock):
    source = """
    let one : !int -> !int = agent {}
    let main : !string -> ![int] = plumb(input, output) { input ; map(LIST) ; each(one) ; output }
    """.replace("LIST", str([*range(300)]))
    options = {"script": {"one": ["$echo"]}, "journal": tmp_path / "j.db"}
    await events_of(source, **options)
    async with frontend.compile(source).stream("hi", **options) as events:
        await trio.sleep(1)
        assert len([event async for event in events]) == 301


async def test_a_turn_is_saved_before_its_output_is_shown(tmp_path):
    script = {"main": ["one", "two"]}
    async with frontend.compile(ONE).session(tmp_path / "chat.db", script=script) as chat:
        async with chat.stream("a") as events:
            async for event in events:
                if isinstance(event, Output):
                    break
        assert await chat.send("a") == ["two"]


def test_the_command_prints_events_and_keeps_a_session(tmp_path):
    (tmp_path / "p.plumb").write_text(ONE)
    (tmp_path / "s.json").write_text('{"main": ["one", "two", "three"]}')

    def run(*flags, input):
        command = [sys.executable, "-m", "frontend", "run", "p.plumb", "--script", "s.json", *flags]
        return subprocess.check_output(command, input=input, text=True, cwd=tmp_path)

    assert run("--session", "c.db", "--text", input="a\nb\n") == "one\ntwo\n"
    assert [*map(json.loads, run("--session", "c.db", "--events", input='"c"').splitlines())] == [
        {"event": "text", "agent": "main", "path": "main", "text": "three"},
        {"event": "output", "value": "three"},
    ]
