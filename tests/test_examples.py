import json
import shlex
from collections import Counter
from pathlib import Path

import pytest
import trio.testing

import frontend
from kernel import sim
from tests.frontend.cli.harness import plumb

EXAMPLES = Path(__file__).parent.parent / "examples"

# For each folder: how its output ends, and how many calls each agent makes.
EXPECTED = {
    "review": (
        "the ferry that takes me to work.\n\nMina Okafor\n",
        {"writer": 3, "auditor": 3, "recruiter": 2},
    ),
    "debate": ("and it shuts nobody out.\n", {"proposer": 2, "opposer": 2, "chair": 2}),
    "orders": (
        '{"order":1,"cents":1600,"total":1600}\n{"order":3,"cents":275,"total":1875}\n',
        {},
    ),
    "triage": (
        '{"id":4102,"team":"engineering","urgent":true}\n'
        '{"id":4107,"team":"sales","urgent":false}\n',
        {"sorter": 3},
    ),
    "extract": (
        '{"file":"taxi.png","seller":"Harbour Cabs","day":"2026-03-04","total":18.4}\n',
        {"reader": 3},
    ),
    "research": ("[gazette-1964].\n", {"planner": 1, "worker": 4, "writer": 1}),
    "fix": (
        '{"rounds":4,"code":"def leap(year): return year % 4 == 0",'
        '"failures":["assert not leap(1900): AssertionError"]}\n',
        {"coder": 4},
    ),
    "approval": (
        '{"order":72,"refund":180,"approved":true}\n{"order":73,"refund":950,"approved":false}\n',
        {"clerk": 3},
    ),
    "vote": (
        '"votes":[false,true,true],"publish":true}\n{"comment":"Buy my watches, you miserable '
        'weeds.","votes":[false,true,false],"publish":false}\n',
        {"judge": 6},
    ),
    "fallback": ("Bonjour.\nLe train est en retard.\nMerci.\n", {"first": 3, "second": 1}),
    "screen": (
        "your own banking.\nOpen Cards in the app, and choose Freeze.\n",
        {"guard": 2, "assistant": 2},
    ),
    "compaction": ("near the train to Cascais.\n", {"guide": 4, "summariser": 1}),
}
WARNINGS = {"screen": "warning: barrier (screen.plumb:21) dropped values that had no partner: 1\n"}


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    """Runs the command in an example's opening comment, and gives its result and its calls."""

    def run(name):
        monkeypatch.chdir(EXAMPLES / name)
        source = Path(f"{name}.plumb").read_text("utf-8")
        command, _, redirect = source.partition("#   plumb ")[2].partition("\n")[0].partition(" < ")
        stdin = Path(redirect).read_bytes() if redirect else b""
        result = plumb(*shlex.split(command), "--trace", tmp_path / "trace", stdin=stdin)
        assert (result.code, result.err) == (0, WARNINGS.get(name, ""))
        events = map(json.loads, (tmp_path / "trace").read_bytes().splitlines())
        return result, [event for event in events if event["event"] == "call"]

    return run


def test_every_example_is_in_the_table():
    served = {"support"}  # tests/frontend/api/embedding/test_support.py runs it
    assert {path.parent.name for path in EXAMPLES.glob("*/*.plumb")} == EXPECTED.keys() | served


@pytest.mark.parametrize("name", EXPECTED)
def test_an_example_runs_as_its_comment_says(name, run_example):
    ending, counts = EXPECTED[name]
    result, calls = run_example(name)
    assert result.out.endswith(ending)
    assert Counter(call["agent"] for call in calls) == counts


def test_the_auditor_always_sees_the_notes_and_the_recruiter_never(run_example):
    _, calls = run_example("review")
    notes = Path("input.txt").read_text("utf-8")
    assert [c["input"]["brief"] for c in calls if c["agent"] == "auditor"] == [notes] * 3
    assert [[*c["input"]] for c in calls if c["agent"] == "recruiter"] == [["letter"]] * 2


def test_the_chair_sets_the_temperature_of_the_next_round(run_example):
    _, calls = run_example("debate")
    assert [c["temperature"] for c in calls if c["agent"] == "opposer"] == [None, 0.3]


@pytest.mark.parametrize("name", EXPECTED)
def test_an_example_has_no_warning(name):
    assert frontend.load(EXAMPLES / name / f"{name}.plumb").warnings == ()


def test_the_sorter_never_sees_an_id(run_example):
    _, calls = run_example("triage")
    assert [[*call["input"]] for call in calls] == [["text"]] * 3


def test_each_worker_gets_the_pages_that_it_searched_for(run_example):
    _, calls = run_example("research")
    found = {c["input"]: c["tool_results"][0][0]["source"] for c in calls if c["tool_results"]}
    assert found == {
        "When and why did the ferry stop?": "minutes-1961",
        "When did the bridge open?": "gazette-1964",
    }


def test_the_fix_loop_stops_as_soon_as_the_tests_pass():
    outputs = frontend.load(EXAMPLES / "fix/fix.plumb").call_sync(
        {"code": "x = 0", "tests": ["assert x == 2"]},
        script={"coder": [{"code": "x = 1"}, {"code": "x = 2"}]},
    )
    assert outputs == [{"rounds": 2, "code": "x = 2", "failures": []}]


def chat_with_compaction(source):
    """A run that fails unless the last summary holds every turn, once and in order."""
    program = frontend.compile(source)
    messages = [f"<{n}>" + "long " * 80 for n in range(3)]  # so each turn asks for a summary
    summaries = []

    async def summarise(memory):
        summaries.append(" ".join(m["content"] for m in memory if m["role"] == "user"))
        return summaries[-1]

    async def chat():
        summaries.clear()
        options = {"script": {"guide": [{"$repeat": "ok"}]}, "bind": {"summariser": summarise}}
        async with program.open(**options, overlap=True) as run:
            for message in messages:
                await run.inlet.send(message)
            await trio.testing.wait_all_tasks_blocked()  # when replies are read changes no turn
            await run.inlet.aclose()
            assert [reply async for reply in run.outlet] == ["ok"] * 3
        assert all(message in summaries[-1] for message in messages), "a turn is lost"
        assert summaries[-1].replace("Our conversation so far: ", "") == " ".join(messages)
        assert len(summaries) == 3

    return chat


COMPACTION = (EXAMPLES / "compaction/compaction.plumb").read_text("utf-8")


def test_compaction_loses_no_turn_under_any_schedule():
    search = sim.explore(
        chat_with_compaction(COMPACTION), 5000, strategy=sim.Exhaustive(reduce=True)
    )
    assert search.complete


def test_compaction_that_does_not_pause_loses_a_turn():
    chat = chat_with_compaction(COMPACTION.replace("pause: true", "pause: false"))
    with pytest.raises(sim.ScheduleFailure, match="a turn is lost"):
        sim.explore(chat, shrink=0)
