"""`--format csv`."""

import csv
import io
import json

import pytest

from tests.frontend.cli.harness import plumb


@pytest.fixture
def table(tmp_path):
    def run(values, *flags, body="!json -> !json = id", code=0):
        (tmp_path / "p.plumb").write_text(f"let main : {body}")
        lines = "".join(json.dumps(value) + "\n" for value in values)
        result = plumb("run", tmp_path / "p.plumb", "--format", "csv", *flags, stdin=lines)
        text = result.out.removeprefix("\ufeff")
        assert (result.code, text == result.out) == (code, text.isascii())
        return [*csv.reader(io.StringIO(text, newline=""))]

    return run


def test_rows_of_any_shape_lose_nothing(table):
    values = [
        {"a": {"b": 'é, "茶"\r\n'}, "n": -1.5, "z": None},
        {"a": {"c": [1, "x"]}, "a.b": True, "z": {"y": 10**30}},
        {"a": 3, "value": {}},
        "plain",
    ]
    assert table(values) == [
        ["value", "a", "a.b", "a.c", "n", "z.y", "a.b (2)", "value (2)"],
        ["", "", 'é, "茶"\r\n', "", "-1.5", "", "", ""],
        ["", "", "", '[1,"x"]', "", str(10**30), "true", ""],
        ["", "3", "", "", "", "", "", "{}"],
        ["plain", "", "", "", "", "", "", ""],
    ]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@A1", "\tx", "\r=1", " =1", "\uff1d1"])
def test_a_formula_stays_text_in_a_cell_and_in_the_header(table, text):
    assert table([{text: text}]) == [[f"'{text}"]] * 2


def test_a_run_that_fails_writes_the_rows_that_it_has(table):
    assert table([2, 0], body="!int -> !number = map(1 / .)", code=3) == [["value"], ["0.5"]]


def test_a_record_is_one_row(table):
    body = "!{ n: int } -> !json = map({ part: 1 / n })"
    header, bad, good = table([{"n": 0}, {"n": 2}], "--each", "--records", body=body, code=3)
    assert header[:5] == ["line", "input.n", "outputs.0.part", "error.reason", "error.message"]
    assert (bad[:4], good[:5]) == (["1", "0", "", "error"], ["2", "2", "0.5", "", ""])


def test_a_replay_writes_the_table_that_the_run_did(table, tmp_path):
    rows = table([{"a": {"b": 1}}, {"c": "=x"}], "--journal", tmp_path / "j")
    again = plumb("replay", tmp_path / "j", "--format", "csv")
    assert [*csv.reader(io.StringIO(again.out))] == rows == [["a.b", "c"], ["1", ""], ["", "'=x"]]
