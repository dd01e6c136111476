"""`plumb eval` on data sets in the shapes in which they are published."""

import pytest

from tests.frontend.cli.harness import plumb

QUESTION = "!{ q: string } -> !int = map(length(q))"
ALPACA = "!{ q: string, input: string } -> !int = map(length(q + input))"
OPEN = "!{[string]: json} -> !int = map(length(keys(.)))"


@pytest.fixture
def evaluate(tmp_path, monkeypatch):
    def run(body, name, text, *flags):
        (tmp_path / "p.plumb").write_text(f"let main : {body}")
        (tmp_path / name).write_text(text)
        return plumb("eval", "p.plumb", "--cases", name, *flags)

    monkeypatch.chdir(tmp_path)
    return run


@pytest.mark.parametrize(
    ("body", "name", "text", "input"),
    [
        (QUESTION, "c.jsonl", '{"q": "x", "a": 1}', {"q": "x"}),
        (QUESTION, "c.json", '[\n{"q": "x", "a": 1}\n]', {"q": "x"}),
        (QUESTION, "c.json", '{"canary": "", "examples": [{"q": "x", "a": 1}]}', {"q": "x"}),
        (QUESTION, "c.csv", "A,id,Q\n1,7,x", {"q": "x"}),
        (QUESTION, "c.csv", "input.q,a\nx,1", {"q": "x"}),
        (ALPACA, "c.jsonl", '{"q": "x", "input": "", "a": 1}', {"q": "x", "input": ""}),
        (ALPACA, "c.tsv", "q\tinput\ta\nx\t\t1", {"q": "x", "input": ""}),
        (OPEN, "c.jsonl", '{"q": "x", "a": 1}', {"q": "x"}),
        (OPEN, "c.csv", "q,a\nx,1", {"q": "x"}),
        ("!string -> !int = map(length(.))", "c.csv", "input,a\nx,1", "x"),
    ],
)
def test_the_answer_is_named_and_is_no_part_of_the_input(evaluate, body, name, text, input):
    (report,) = evaluate(body, name, text, "--expected", "a", "--format", "json").values
    (case,) = report["variants"][0]["cases"]
    assert (case["input"], case["expected"], case["score"]) == (input, 1, 1)


def test_a_missing_answer_names_the_flag_and_the_fields(evaluate):
    result = evaluate(QUESTION, "c.jsonl", '{"q": "x", "a": 1}')
    assert result.code == 2
    assert '--expected: one of ["q","a"]' in result.err.replace('", "', '","')


def test_cases_are_written_as_a_table(evaluate):
    result = evaluate(QUESTION, "c.csv", "q,expected\nx,1", "--format", "csv")
    header, row = result.out.splitlines()
    assert header.startswith("variant,file,line,input.q,outputs.0,")
    assert row.startswith("p.plumb,c.csv,2,x,1,")
    assert row.endswith(",1,1.0")
