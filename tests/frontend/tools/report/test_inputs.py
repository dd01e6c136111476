"""Which outcome each input is given, and what a call is said to cost."""

import gzip
import json
import re
from pathlib import Path

import pytest

from frontend import Journal
from tests.frontend.cli.harness import plumb
from tests.frontend.tools.report.runs import AGENTS, record

JOURNALS = Path(__file__).parents[3] / "kernel/journal"
MODES = pytest.mark.parametrize("flags", [[], ["--each"]], ids=["run", "batch"])
PRICES = {"claude-sonnet-5-6": {"input": 1e6, "output": 0}}


def story(prices=None):
    found = re.search(r'type="application/json">(.*?)</script>', Journal("run.db").html(prices))
    return json.loads(found[1])["steps"]


def outcomes():
    """Each input's status, and the names of its calls and the values of its outputs."""
    steps = story()
    return [
        (
            input["status"],
            [s["name"] for s in steps if s.get("input") == place and "started" in s],
            [s["text"]["Output"] for s in steps if s["kind"] == "output" and s["input"] == place],
        )
        for place, input in enumerate(steps)
        if input["kind"] == "input"
    ]


def converse(source, stdin, *flags):
    Path("p.plumb").write_text(source)
    return plumb("run", "p.plumb", "--session", "run.db", *flags, stdin=stdin)


@MODES
def test_an_output_belongs_to_its_own_input_whatever_was_filtered_before_it(flags):
    record('input ; filter(. != "x") ; a ; filter(. != "y") ; output', "xyz", *flags)
    assert outcomes() == [("no output", [], []), ("no output", ["a"], []), ("done", ["a"], ["z"])]


@MODES
@pytest.mark.parametrize(
    "stage", ["some", "map([.]) ; each(some) ; filter(length(.) > 0) ; map(.[0])"]
)
def test_an_input_with_no_output_has_the_filters_that_stopped_it(flags, stage):
    lets = AGENTS + 'let some : !string -> !string = filter(. != "y")\n'
    record(f'input ; filter(. != "x") ; a ; {stage} ; output', "xyz", *flags, lets=lets)
    x, y, z = (step.get("filters") for step in story() if step["kind"] == "input")
    assert (x, y[-1], z) == (
        ['filter(. != "x"), at p.plumb:6'],
        'filter(. != "y"), at p.plumb:4',
        None,
    )


def test_the_reply_that_an_agent_gave_up_on_is_no_good_one_either():
    lets = 'let a : !string -> !int = agent { prompt: "Answer.", max_retries: 1 }\n'
    record('input ; a ; map("x") ; output', "x", lets=lets, a=[{"$raw": "no"}] * 2, code=3)
    assert [step["status"] for step in story()[:2]] == ["sent back", "unusable"]


@MODES
@pytest.mark.parametrize("stage", ["share", "shares", "race(share, share)"])
def test_a_failed_expression_belongs_to_its_input_and_descends_from_its_calls(flags, stage):
    lets = f"""{AGENTS}
    let share : !string -> !string = plumb(i, o) {{ i ; filter(1 / length(.) > 0) ; o }}
    let shares : !string -> !string = plumb(i, o) {{ i ; map([.]) ; each(share) ; map("x") ; o }}
    """
    record(f"input ; a ; {stage} ; output", ["x", ""], *flags, lets=lets, code=3)
    assert outcomes() == [("done", ["a"], ["x"]), ("failed", ["a"], [])]
    *steps, ending = story()
    assert [steps[parent].get("name") for parent in ending["parents"]] == ["a"]


def test_a_failure_cancels_the_later_inputs_of_a_single_run():
    replies = ["$echo", {"$after": 1, "reply": {"$fail": "refused"}}]
    record("input ; a ; output", "xyz", "--seed", 0, a=replies, code=3)
    assert [status for status, *_ in outcomes()] == ["done", "failed", "cancelled"]


def test_a_limit_leaves_unfinished_only_the_inputs_with_work_left():
    wiring = 'input ; filter(. != "-") ; a ; output'
    replies = [{"$repeat": {"$after": 1, "reply": "$echo"}}]
    record(wiring, "xy-z", "--max-calls", 1, "--seed", 0, a=replies, code=4)
    statuses = [status for status, *_ in outcomes()]
    assert statuses == ["done", "at a limit", "no output", "unfinished"]


def test_an_input_of_a_batch_has_the_place_that_the_command_printed():
    Path("p.plumb").write_text("let main : !{ n: int } -> !number = map(6 / n)")
    files = {"a.csv": "n\n1\n0\n", "b.jsonl": '\n{"n": 0}\n', "c.json": '[{"n": 2}, {"n": 0}]'}
    for name, text in files.items():
        Path(name).write_text(text)
    flags = [flag for name in files for flag in ("--inputs", name)]
    ran = plumb("run", "p.plumb", "--each", "--journal", "run.db", *flags)
    Path("other.csv").write_text("n\n7\n")
    assert plumb("run", "p.plumb", "--journal", "run.db", *["--inputs", "other.csv"] * 4).code == 2
    failed = [s["place"] for s in story() if s["kind"] == "input" and s["status"] == "failed"]
    assert failed == ["a.csv: line 3", "b.jsonl: line 2", "c.json: item 2"]
    assert all(f"{place}: main" in ran.err for place in failed)


def test_each_turn_of_a_session_is_an_input():
    source = "let main : !int -> !int = plumb(i, o) { i ; filter(4 / . > 1) ; o }"
    assert converse(source, "1\n9\n0\n").code == 3
    assert [status for status, *_ in outcomes()] == ["done", "no output", "failed"]


def test_a_session_has_stopped_at_a_bad_line_until_its_next_turn():
    source = "let main : !int -> !int = map(.)"
    assert converse(source, "1\nx\n").code == plumb("replay", "run.db").code == 2
    assert story()[-1]["status"] == "bad input"
    assert converse(source, "2\n").code == plumb("replay", "run.db").code == 0
    assert "ending" not in [step["kind"] for step in story()]


def test_a_failed_input_of_a_batch_does_not_hide_a_bad_line():
    Path("p.plumb").write_text("let main : !int -> !number = map(6 / .)")
    ran = plumb("run", "p.plumb", "--each", "--journal", "run.db", stdin="3\n0\nx\n")
    assert (ran.code, ran.values) == (2, [2])
    assert all(part in ran.err for part in ("line 2: main", "line 3: expected", "2 of 3 inputs"))
    replayed = plumb("replay", "run.db")
    assert (replayed.code, replayed.out) == (ran.code, ran.out)
    assert sorted(replayed.err.splitlines()) == sorted(ran.err.splitlines())
    assert [s["status"] for s in story() if s["kind"] == "ending"] == ["failed", "bad input"]


@pytest.mark.parametrize(
    "name",
    ["fixtures/format-1.journal", "fixtures/format-1-batch.journal", "released/*.journal.gz"],
)
def test_every_output_of_a_journal_of_format_1_has_its_input(name):
    for path in sorted(JOURNALS.glob(name))[::3]:
        with (gzip.open if path.suffix == ".gz" else open)(path, "rb") as file:
            Path("run.db").write_bytes(file.read())
        steps = story()
        owners = [steps[step["input"]] for step in steps if step["kind"] == "output"]
        done = [step for step in steps if step["kind"] == "input" and step["status"] == "done"]
        assert all(input in owners for input in done), path
    assert steps


@pytest.mark.parametrize("keep", ["--journal", "--session"])
def test_show_has_the_prices_of_the_run_unless_it_is_given_others(keep):
    Path("p.plumb").write_text("let main : !string -> !string = agent { ... }")
    Path("script.json").write_text('{"main": [{"$repeat": "$echo"}]}')
    Path("prices.json").write_text(json.dumps(PRICES))
    command = "run", "p.plumb", "--script", "script.json", keep, "run.db"
    assert plumb(*command, "--prices", "prices.json", stdin='"x"\n').code == 0
    Path("prices.json").unlink()
    assert plumb(*command, stdin='"x"\n').code == 0
    usage = Journal("run.db").usage()["main"]
    assert usage["cost"] == pytest.approx(usage["input_tokens"])
    assert f"${usage['cost']:.4f}" in plumb("show", "run.db").out
    assert sum(step.get("cost", 0) for step in story()) == usage["cost"]
    free = {"claude-sonnet-5-6": {"input": 0, "output": 0}}
    assert Journal("run.db").usage(free)["main"]["cost"] == story(free)[0]["cost"] == 0
