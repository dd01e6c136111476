"""The packaged module `patterns`."""

import json
import shutil

import pytest
import trio

import frontend
from frontend._compiler import files

REFINE = """use patterns
let writer : !string -> !string = agent { ... }
let critic : !string -> !patterns.Grade = agent { ... }
let main : !{ topic: string } -> !string = patterns.refine(writer, critic, 80, 3)"""

GUARD = """use patterns
let allow : !string -> !bool = agent { ... }
let chat : !string -> !string = agent { ... }
let main : !string -> !string = patterns.guard(allow, chat, map("No."))"""


def grades(*scores):
    return [{"score": score, "advice": f"beat {score}"} for score in scores]


@pytest.mark.parametrize("scores", [[10, 90], [10, 20, 30]])
def test_refine_gives_the_brief_and_the_draft_until_a_good_draft_or_the_last_round(scores):
    program, asked = frontend.compile(REFINE), []

    def writer(text):
        asked.append(text)
        return f"draft {len(asked)}"

    script = {"critic": grades(*scores)}
    outputs = program.call_sync({"topic": "tea"}, script=script, bind={"writer": writer})
    assert (outputs, program.warnings) == ([f"draft {len(scores)}"], ())
    assert asked[0] == '{"topic":"tea"}'
    for number, text in enumerate(asked[1:], 1):
        assert all(p in text for p in (asked[0], f"draft {number}", f"beat {scores[number - 1]}"))


def after(seconds, reply):
    return {"$after": seconds, "reply": reply}


@pytest.mark.parametrize(
    ("verdict", "reply", "output"),
    [
        (True, after(2, "secret"), "secret"),
        (False, "secret", "No."),
        (False, after(60, "secret"), "No."),
        (False, {"$fail": "refused"}, "No."),
    ],
)
async def test_a_guard_runs_beside_its_agent_and_streams_nothing(
    verdict, reply, output, autojump_clock
):
    program, script = frontend.compile(GUARD), {"allow": [after(2, verdict)], "chat": [reply]}
    async with program.stream("Hi", script=script) as events:
        assert [event async for event in events] == [frontend.Output(output)]
    assert (trio.current_time(), program.warnings) == (2, ())


async def test_a_refused_exchange_is_forgotten(autojump_clock, tmp_path):
    script = {"allow": [after(1, v) for v in (True, False, True)], "chat": ["a", "b", "c"]}
    trace = tmp_path / "trace"
    async with frontend.compile(GUARD).open_agent(script=script, trace=trace) as agent:
        assert (await agent.run(None, ["1", "2", "3"]))[1] == ["a", "No.", "c"]
    calls = [e for e in map(json.loads, trace.read_text().splitlines()) if e["event"] == "call"]
    assert [call["history"] for call in calls if call["agent"] == "chat"] == [0, 1, 1]


@pytest.mark.parametrize("name", ["allow", "chat"])
def test_a_failure_behind_a_guard_is_no_refusal(name):
    script = {"allow": [True], "chat": ["a"], name: [{"$fail": "error"}]}
    with pytest.raises(frontend.RunError, match=rf"{name} \(.*\): the script fails"):
        frontend.compile(GUARD).call_sync("Hi", script=script)


def test_a_users_own_module_wins_unless_it_is_the_program(tmp_path):
    (tmp_path / "patterns.plumb").write_text(REFINE + "\nconst own = 7")
    (tmp_path / "p.plumb").write_text("use patterns let main : !int -> !int = map(patterns.own)")
    assert frontend.load(tmp_path / "p.plumb").call_sync(0) == [7]


def test_a_journal_resumes_with_the_module_that_it_began_with(tmp_path, monkeypatch):
    options = {"script": {"writer": ["a", "b"], "critic": grades(0, 90)}, "journal": tmp_path / "j"}
    with pytest.raises(frontend.BudgetSpent):
        frontend.compile(REFINE).call_sync({"topic": "tea"}, max_calls=2, **options)
    monkeypatch.setattr(files, "PACKAGED", shutil.copytree(files.PACKAGED, tmp_path / "upgraded"))
    module = files.PACKAGED / "patterns.plumb"
    module.write_text(module.read_text("utf-8").replace("done).draft", "false).draft"), "utf-8")
    assert frontend.compile(REFINE).call_sync({"topic": "tea"}, **options) == ["b"]
