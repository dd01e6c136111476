"""`stream` gives no word of an agent whose reply may not reach the output."""

import json
from pathlib import Path

import pytest

import frontend
from frontend import Output, SettingsError, Text
from tests.frontend.cli.harness import plumb

PARTS = """
type Both = { public: string, secret: string }
let a : !string -> !string = agent {}
let b : !string -> !string = agent {}
let both : !string -> !Both = agent {}
let picky : !string -> !{ public: string where length(.) < 3 } = agent {}
let check : !string -> !string = id
let brief : !string -> !{ public: string } = plumb(i, o) { i ; both ; o }
let pair : !string -> !string = plumb(i, o) { i ; a ; b ; o }
let beside : !string -> !string = plumb(i, o) { i ; a ; o  i ; b ; discard }
let field : !{ q: string } -> !string = plumb(i, o) { i ; map(q) ; a ; o }
let many : !string -> ![string] = plumb(i, o) { i ; map([., .]) ; each(a) ; o }
let ask : { q: string } -> string = tool { process: field, description: "" }
let boss : !string -> !string = agent { tools: [ask] }
"""
SCRIPT = {
    "a": [{"$repeat": "A"}],
    "b": [{"$repeat": "B"}],
    "both": [{"public": "p", "secret": "s"}],
    "picky": [{"public": "too long"}, {"public": "ok"}],
    "boss": [{"$tools": [{"name": "ask", "input": {"q": "?"}}]}, "done"],
}


def program(wiring):
    main = f"let main : !string -> !json = plumb(input, output) {{ input ; {wiring} ; output }}"
    return frontend.compile(PARTS + main)


def speakers(events):
    assert isinstance(events[-1], Output)
    return " ".join(sorted({event.agent for event in events if not isinstance(event, Output)}))


async def heard(wiring, **options):
    async with program(wiring).stream("hi", script=SCRIPT, **options) as events:
        return speakers([event async for event in events])


@pytest.mark.parametrize(
    ("wiring", "expected"),
    [
        ("a ; check ; buffer(bounded: 2)", "a"),
        ("(a * b) ; merge", "a b"),
        ("beside", "a"),
        ("both", "both"),
        ("pair", "b"),
        ("many", "a"),
        ("boss", "boss"),
        ("map({ q: . }) ; with(answer: field)", "a"),
        ("try(pair) ; (id * map(reason)) ; merge", "b"),
        ('a ; filter(. != "")', ""),
        ("(a * b) ; barrier", ""),
        ("both ; map(public)", ""),
        ("brief", ""),
        ("picky", ""),
        ("a ; buffer(newest: 1)", ""),
        ("a ; buffer(swap)", ""),
        ("race(a, b)", ""),
        ("map({ q: . }) ; with(answer: field) ; map(q)", ""),
        ("try(beside) ; (id * map(reason)) ; merge", ""),
        ("try(many) ; (id * map([message])) ; merge", ""),
    ],
)
async def test_only_an_agent_whose_reply_must_reach_the_output_is_heard(wiring, expected):
    assert await heard(wiring) == expected


async def test_a_bound_function_may_be_a_guard():
    assert await heard("a ; check", bind={"check": lambda text: "No."}) == ""


async def test_an_input_of_a_batch_is_heard_as_a_lone_run_is():
    assert await heard("pair", each=True) == "b"


@pytest.mark.parametrize("agents", [["a"], "all"])
async def test_more_agents_are_heard_on_request(agents):
    assert await heard("pair", agents=agents) == "a b"
    assert await heard("boss", agents=agents) == "a boss"


@pytest.mark.parametrize(("agents", "message"), [(["bos"], "no agent 'bos'.*boss"), ("a", "list")])
async def test_an_unknown_agent_is_refused(agents, message):
    with pytest.raises(SettingsError, match=message):
        await heard("boss", agents=agents)


def test_a_chat_hears_the_same_agents(tmp_path):
    script = {"a": ["A", "A"], "b": ["B", "B"]}
    with program("pair").session_sync(tmp_path / "chat.db", script=script) as chat:
        with chat.stream("hi") as events:
            assert [*events] == [Text("b", "pair/b", "B"), Output("B")]
        with chat.stream("hi", agents=["a"]) as events:
            assert speakers([*events]) == "a b"


@pytest.mark.parametrize(
    ("flags", "expected"),
    [((), {"b"}), (("--agents", "a"), {"a", "b"}), (("--session", "s"), {"b"})],
)
def test_the_commands_events_follow_the_same_rule(tmp_path, monkeypatch, flags, expected):
    monkeypatch.chdir(tmp_path)
    Path("p.plumb").write_text(PARTS)
    Path("s.json").write_text(json.dumps(SCRIPT))
    run = "run", "p.plumb", "--main", "pair", "--script", "s.json", "--input", "hi", "--events"
    *events, output = plumb(*run, *flags).values
    assert ({event["agent"] for event in events}, output["value"]) == (expected, "B")
