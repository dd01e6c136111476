import json
import os
import re
from itertools import combinations, pairwise
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from frontend import Journal
from frontend._tools.report import fold, stack
from tests.frontend.cli.harness import plumb, spawn
from tests.frontend.tools.report.runs import alter, record, write_page

spans = st.lists(st.tuples(st.integers(0, 1000), st.integers(0, 30))).map(
    lambda pairs: sorted((start, start + length) for start, length in pairs)
)


def steps():
    story = re.search(r'type="application/json">(.*?)</script>', Journal("run.db").html())
    return json.loads(story[1])["steps"]


def test_the_command_writes_what_the_method_returns_and_leaves_the_journal_alone():
    record("input ; a ; output", ["é"])
    before = Path("run.db").read_bytes()
    assert write_page().read_text("utf-8") == Journal("run.db").html()
    assert Path("run.db").read_bytes() == before


@pytest.mark.parametrize("link", [None, os.link, os.symlink])
def test_the_page_never_overwrites_the_journal(link):
    record("input ; a ; output", ["x"])
    before = Path("run.db").read_bytes()
    if link:
        link("run.db", "other")
    result = plumb("show", "run.db", "--html", "other" if link else "./run.db")
    assert result.code == 2
    assert "would overwrite a journal" in result.err
    assert Path("run.db").read_bytes() == before


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run.db", "--html", "missing/run.html"], "cannot write the page missing/run.html"),
        (["run.db", "--html", "run.html", "--why", "1"], "not both"),
        (["run.db", "--html", "p.plumb"], "would overwrite"),
        (["p.plumb", "--html", "run.db"], "not a journal"),
    ],
)
def test_a_mistaken_command_is_refused_and_changes_no_file(arguments, message):
    record("input ; a ; output", ["x"])
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = plumb("show", *arguments)
    assert result.code == 2
    assert message in result.err
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_an_input_that_had_to_wait_is_listed_once():
    record("input ; a ; b ; output", ["x"] * 20)
    paths = [step["path"] for step in steps() if step["kind"] == "input"]
    assert paths == [f"input {number}" for number in range(1, 21)]


def test_an_open_question_is_why_a_run_waits():
    Path("p.plumb").write_text('let main : !int -> !bool = human { prompt: "Pay?" }')
    with spawn(
        "run", "p.plumb", "--input", 2**53 + 1, "--journal", "run.db", start_new_session=True
    ) as run:
        assert run.wait() == 5
    question, *_, ending = steps()
    assert question["text"] == {"Question": "Pay?", "Input": {"json": str(2**53 + 1)}}
    assert question["status"] == ending["status"] == "waiting"
    assert 0 in ending["parents"]


def test_calls_that_a_kill_interrupted_do_not_hide_each_other():
    record("input ; a ; output", ["x", "y"], "--each")
    alter("UPDATE calls SET status = 'started', seconds = NULL, result = NULL, started = id / 1e3")
    alter("DELETE FROM commits")
    assert [step["row"] for step in steps() if step["kind"] == "model"] == [0, 1]


def test_the_page_grows_with_the_calls_and_not_with_their_square():
    forty = ", ".join("." * 40)
    record(f"input ; map([{forty}]) ; each(a) ; each(b) ; map(.[0]) ; output", ["x"])
    assert sum(len(step["parents"]) for step in steps()) < 40 * 40 / 4


@given(spans)
def test_calls_that_overlap_never_share_a_row(spans):
    rows = stack(["a"] * len(spans), spans)
    for (one, row), (other, other_row) in combinations(zip(spans, rows, strict=True), 2):
        assert row != other_row or one[1] <= other[0]


@given(spans)
def test_folding_keeps_the_order_of_calls_and_cuts_through_none(spans):
    stretches, places = fold(spans)
    assert places == sorted(places)
    assert all(one.x + one.end - one.start < other.x for one, other in pairwise(stretches))
    for start, end in spans:
        assert any(stretch.start <= start and end <= stretch.end for stretch in stretches)


def test_a_day_between_two_calls_takes_less_room_than_either():
    _, (first, second) = fold([(0, 1), (86400, 86401)])
    assert 1 < second - first < 2
