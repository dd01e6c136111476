import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

import frontend
from kernel._doors.cache import Cache
from tests.frontend.tools.evaluate.test_cache import CACHE, ONE, TWO, VOTERS, numbered

# Every input comes to the same request, and its reply to a request of that input's own.
MEETING = """
let a : !string -> !string = agent { prompt: "A", message: "same" }
let b : !json -> !string = agent { prompt: "B" }
let main : !string -> !string = plumb(i, o) { i ; (a ⊗ id) ; barrier ; b ; o }"""


@pytest.mark.parametrize(("source", "calls"), [(ONE, 1), (TWO, 2), (VOTERS, 5)])
def test_equal_inputs_are_samples_and_each_gets_its_own_again(model, source, calls):
    numbered(model)
    first, asked = model.run(source, ["q"] * 6, "--each", *CACHE)
    assert (len(asked), len({*map(str, first.values)})) == (6 * calls, 6)
    more, asked = model.run(source, ["q"] * 7, "--each", *CACHE)
    assert (more.values[:6], len(asked)) == (first.values, calls)


def test_inputs_that_come_to_one_request_keep_their_samples_in_any_order(model):
    numbered(model)
    first, asked = model.run(MEETING, "abcdef", "--each", "--jobs", 1, *CACHE)  # stored in order
    assert len(asked) == 12
    again, asked = model.run(MEETING, "fedcba", "--each", *CACHE)
    assert (again.values[::-1], asked) == (first.values, [])
    _, asked = model.run(MEETING, "zabcdef", "--each", "--jobs", 1, *CACHE)
    assert len(asked) <= 3  # the new input, and at most one that it has displaced


def test_a_batch_draws_on_a_plain_run_and_each_voter_on_its_own(model):
    numbered(model)
    first, _ = model.run(VOTERS, ["q"], *CACHE)
    batch, asked = model.run(VOTERS, ["q"], "--each", *CACHE)
    assert (batch.values, asked) == (first.values, [])


@pytest.mark.parametrize("flags", [(), ("--records",)])
@pytest.mark.parametrize("inputs", ["qqqqqqqq", "abcdefgh"])
def test_a_resume_gives_away_no_sample_of_a_finished_input(model, flags, inputs):
    numbered(model)
    source = ONE.replace("}", ', message: "same" }')
    model.run(source, "z", *CACHE)
    flags = "--each", *CACHE, "--journal", "j", *flags
    assert model.run(source, inputs, *flags, "--max-calls", 3)[0].code == 4
    result, asked = model.run(source, inputs, *flags)
    outputs = [v["outputs"][0] if "--records" in flags else v for v in result.values]
    assert (sorted(outputs), len(asked)) == (list("01234567"), 4)


def test_variants_share_the_samples_of_an_agent_that_did_not_change(model):
    numbered(model)
    Path("p.plumb").write_text('const last = "B"' + TWO.replace('"B"', "last"))
    Path("c.jsonl").write_text('{"input": "q", "expected": "5"}\n' * 5)
    command = "eval", "p.plumb", "--cases", "c.jsonl", "--vary", "last=C", "--format", "json"
    runs = []
    for calls in "AAAAABBBBBCCCCC", "":
        result, asked = model.plumb(*command, *CACHE)
        assert sorted(prompt for prompt, _ in asked) == list(calls)
        runs.append(
            [[c["outputs"] for c in v["cases"]] for v in json.loads(result.out)["variants"]]
        )
    assert runs[0] == runs[1]


def test_a_variant_takes_no_sample_from_a_later_case(model):
    numbered(model)
    Path("p.plumb").write_text(
        'const all = false let main : !string -> !string = agent { prompt: "A", '
        'message: if all or . = "b" then "same" else . }'
    )
    Path("c.csv").write_text("input,expected\na,x\nb,x\n")
    command = "eval", "p.plumb", "--cases", "c.csv", "--vary", "all=true", "--format", "json"
    result, _ = model.plumb(*command, "--jobs", 1, *CACHE)
    outputs = [[c["outputs"] for c in v["cases"]] for v in result.values[0]["variants"]]
    assert outputs == [[["0"], ["1"]], [["2"], ["1"]]]


def test_the_rows_read_grow_only_as_the_equal_inputs_do(monkeypatch):
    read, samples = [], Cache.samples

    def counting(*args):
        read.extend(rows := samples(*args))
        return rows

    monkeypatch.setattr(Cache, "samples", counting)
    for calls in 1, 0:
        records = frontend.compile(ONE).map_sync(["q"] * 200, provider="random", cache="c.db")
        assert {record.calls for record in records} == {calls}
    assert len(read) < 3 * 200
    with closing(sqlite3.connect("c.db")) as connection:
        assert connection.execute("SELECT count(*) FROM replies").fetchone() == (200,)
