"""`--inputs` makes a batch, in which a bad row, line or file fails alone."""

import json
from pathlib import Path

import pytest

import frontend
from frontend._runtime import Compiled, Inputs
from tests.frontend.cli.harness import plumb
from tests.kernel.journal.commands import ECHO, asked, run

AGENT = "let main : !int -> !int = agent { ... }"
TOTAL = """let total : !int -> !int = id
let main : !int -> !int = plumb(input, output) {
  (input * total ; initial(0)) ; barrier ; map(.[0] + .[1]) ; total ; output
}"""


def test_a_program_that_carries_values_must_say_how_it_runs_unless_its_journal_does(program):
    Path("a.json").write_text("[1, 2, 3]")
    command = "run", program(TOTAL), "--inputs", "a.json", "--journal", "j"
    refused = plumb(*command)
    assert (refused.code, refused.out, Path("j").exists()) == (2, "", False)
    assert all(part in refused.err for part in ("p.plumb:3", "--each", "--no-each"))
    assert plumb(*command, "--no-each").values == plumb(*command).values == [1, 3, 6]
    assert "recorded without --each" in plumb(*command, "--each").err
    assert plumb(*command[:4], "--each").values == [1, 2, 3]
    assert plumb(*command[:4], "--session", "s").values == [1, 3, 6]


@pytest.mark.parametrize(
    ("replies", "flags", "values", "warns"),
    [
        ([7, 8], [], [7, 7], True),
        ([7, 8], ["--each"], [7, 7], False),
        ([7, 8], ["--no-each"], [7, 8], False),
        ([{"$repeat": 7}], [], [7, 7], False),
    ],
)
def test_a_script_does_not_start_again_in_silence(program, replies, flags, values, warns):
    Path("a.json").write_text("[1, 2]")
    Path("s.json").write_text(json.dumps({"main": replies}))
    source = program("let main : !int -> !int = agent { ... }")
    result = plumb("run", source, "--inputs", "a.json", "--script", "s.json", *flags)
    assert (result.values, "--no-each" in result.err) == (values, warns)


def test_each_bad_input_is_named_counted_and_has_its_record(program):
    files = {
        "a.csv": 'n\n1\nmany\n"open\n2\n',
        "b.csv": "other\n9\n",
        "c.json": '[{"n": "x"}, {"n": 3} oops, {"n": 9}]',
        "d.jsonl": '{\n{"n": 4}\n',
    }
    for name, text in files.items():
        Path(name).write_text(text)
    source = program("let main : !{ n: int } -> !int = map(n)")
    inputs = [part for name in files for part in ("--inputs", name)]
    result = plumb("run", source, "--records", *inputs)
    found = [
        (r["file"][0], r["line"], *(r["outputs"] or [r["error"]["reason"]])) for r in result.values
    ]
    bad = "invalid"
    assert found == [
        *[("a", 2, 1), ("a", 3, bad), ("a", 4, bad), ("a", 5, 2), ("b", 1, bad)],
        *[("c", 1, bad), ("c", 2, 3), ("c", 3, bad), ("d", 1, bad), ("d", 2, 4)],
    ]
    assert all(r["error"]["message"] in result.err for r in result.values if r["error"])
    assert (result.code, "6 of 10 inputs failed" in result.err) == (2, True)
    assert Inputs([*files], Compiled.load(source).graph.input_type).count() == 10
    stream = plumb("run", source, "--no-each", *inputs)
    assert (stream.code, stream.values) == (2, [1])


@pytest.mark.parametrize("flags", [[], ["--records"]])
@pytest.mark.parametrize(
    ("first", "second", "calls"),
    [
        ([1, "x", 3, 4], [1, 2, 3, 4], [2]),
        ([1, "x", 3, 4], [1, 3, 3, 4], [3]),
        ([1, "x", 3, 4], [1, 3, 4], []),
        (["x", "y", 3, "z"], [2, 3], [2]),
    ],
)
def test_a_resume_runs_only_what_was_mended(program, first, second, calls, flags):
    program(AGENT)
    failed = run({"main": [ECHO]}, "--each", inputs=first)
    assert (failed.code, failed.values) == (2, [n for n in first if isinstance(n, int)])
    for again in plumb("replay", "j"), run({}, "--each", inputs=first):
        assert (again.code, again.out) == (2, failed.out)
        assert sorted(again.err.splitlines()) == sorted(failed.err.splitlines())
    assert 'found "x"' in plumb("show", "j").out
    assert '"status":"unfinished"' not in frontend.Journal("j").html()

    mended = run({"main": [ECHO]}, "--each", *flags, inputs=second)
    assert (mended.code, mended.err, asked()) == (0, "", calls)
    assert [r["outputs"][0] if flags else r for r in mended.values] == second
    assert frontend.Journal("j").replay() == run({}, "--each", inputs=second).values == second


def test_a_gap_does_not_let_a_changed_input_through(program):
    program(AGENT)
    run({"main": [ECHO]}, "--each", inputs=[1, "x", 3])
    assert "input 3 has changed" in run({"main": [ECHO]}, "--each", inputs=[1, "x", 5]).err
    assert asked() == []


def test_a_misfit_of_map_can_be_mended_too(program):
    seen = []
    options = {"bind": {"main": lambda n: seen.append(n) or n}, "journal": "j", "jobs": 1}
    echo = frontend.compile('let main : !int -> !int = python { call: "m:f" }')
    assert [r.outputs for r in echo.map_sync([1, "x", 3], **options)] == [[1], [], [3]]
    assert [r.outputs for r in echo.map_sync([1, 2, 3], **options)] == [[1], [2], [3]]
    assert seen == [1, 3, 2]
