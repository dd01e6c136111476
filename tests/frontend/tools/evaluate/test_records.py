import asyncio
import json
from pathlib import Path

import pytest

import frontend
from tests.frontend.cli.harness import plumb

SOURCE = """
let a : !string -> !string = agent { prompt: "A" }
let main : !int -> !string = plumb(i, o) { i ; filter(. != 2) ; map(f"{6 / .}") ; a ; o }"""
SCRIPT = {"a": [{"$repeat": "$echo"}]}


def test_each_input_has_one_line_whatever_came_of_it(model):
    Path("p.plumb").write_text(SOURCE)
    result, _ = model.plumb("run", "p.plumb", "--each", "--records", stdin="1\n\n2\n0\n")
    good, filtered, failed = result.values
    counts = ["calls", "input_tokens", "output_tokens", "cost", "seconds"]
    assert [*good] == ["line", "input", "outputs", "error", *counts]
    assert [(r["line"], r["input"], r["outputs"], r["calls"]) for r in result.values] == [
        (1, 1, ["A(6)"], 1),
        (3, 2, [], 0),
        (4, 0, [], 0),
    ]
    assert good["cost"] == pytest.approx((good["input_tokens"] + good["output_tokens"]) / 1000)
    assert (good["cost"] > 0, good["error"], filtered["error"]) == (True, None, None)
    assert (failed["error"]["reason"], result.code) == ("error", 3)
    assert "division by zero" in failed["error"]["message"]


def test_a_resume_repeats_the_records_of_finished_inputs(model):
    flags = "--each", "--records", "--journal", "j"
    first, again = (model.run(SOURCE, [1, 3], *flags)[0].values for _ in range(2))
    assert [record | {"seconds": 0} for record in again] == [r | {"seconds": 0} for r in first]
    assert len(model.server.requests) == 2


def test_a_record_names_the_file_of_its_input():
    Path("p.plumb").write_text("let main : !{ n: int } -> !int = map(n)")
    Path("a.csv").write_text("n\n5\n")
    Path("b.jsonl").write_text('{"n": 6}')
    inputs = "--inputs", "a.csv", "--inputs", "b.jsonl"
    records = plumb("run", "p.plumb", "--each", "--records", *inputs).values
    assert [(r["file"], r["line"]) for r in records] == [("a.csv", 2), ("b.jsonl", 1)]


async def test_map_raises_for_no_input_of_its_own():
    records = await frontend.compile(SOURCE).map(iter([3, "x", 0, 2]), script=SCRIPT)
    assert [(r.line, r.input, r.outputs, r.error and r.error.reason) for r in records] == [
        (1, 3, ["2"], None),
        (2, "x", [], "invalid"),
        (3, 0, [], "error"),
        (4, 2, [], None),
    ]


def test_map_works_from_asyncio_and_under_a_seed():
    program = frontend.compile(SOURCE)
    assert asyncio.run(program.map([1], script=SCRIPT))[0].outputs == ["6"]
    late = {"a": [{"$after": 60, "reply": "ok"}]}
    assert program.map_sync([1], script=late, seed=0)[0].seconds == 60
    assert program.map_sync([], script=SCRIPT) == []


def test_a_spent_budget_is_raised_with_the_records_so_far():
    with pytest.raises(frontend.BudgetSpent) as caught:
        frontend.compile(SOURCE).map_sync([1, 3, 6], script=SCRIPT, max_calls=1, jobs=1)
    summary = [(r.outputs, r.error and r.error.reason, r.calls) for r in caught.value.outputs]
    assert summary == [(["6"], None, 1), ([], "limit", 0)]


@pytest.mark.parametrize(
    ("setting", "rows", "flags", "hints"),
    [
        ("", 50, (), 1),
        ("", 5, (), 0),
        ("", 50, ("--each",), 0),
        ("amnesiac: true", 50, (), 0),
        ("max_history: 20", 50, (), 0),
    ],
)
def test_many_inputs_to_one_memory_get_one_hint(setting, rows, flags, hints):
    Path("p.plumb").write_text(f"let main : !int -> !int = agent {{ {setting} }}")
    Path("s.json").write_text(json.dumps({"main": [{"$repeat": "$echo"}]}))
    result = plumb("run", "p.plumb", "--script", "s.json", *flags, stdin="1\n" * rows)
    assert (result.code, result.err.count("--each")) == (0, hints)
