"""Files as people save them give the clean file's result, or a message that names the cause."""

from pathlib import Path

import pytest

from frontend import load
from frontend._runtime import RunSettings
from tests.frontend.cli.harness import plumb

SAME = "let main : !json -> !json = id"
AGENT = 'let main : !string -> !string = agent { model: "mine", prompts: ["prompt.md"] }'

SLIPS = [
    (b'```json\n{"a": 1}\n```\n', "column 1, a Markdown code fence"),
    (b'// exported\n{"a": 1}\n', "column 1, JSON has no comments"),
    (b'{"a": [1, 2,]}', "no comma after the last item"),
    (b"{'a': 1}", "column 2, JSON takes only straight double quotes"),
    ('{"a": \u201cb\u201d}'.encode(), "column 7, JSON takes only straight double quotes"),
    ('{"a":\u00a01}'.encode(), "column 6, this space is not a plain one"),
    (b'{"a": True}', "true, false or null"),
    (b'{"a": NaN}', "at .a: expected a finite number, found NaN"),
    (b'{"a": 1} {"a": 2}', "column 10, more follows the first value"),
    (b'{"a": [1', "it ends before the value does"),
    (b'{"a": "b', "column 7, unterminated string"),
    (b'{"a": "caf\xe9"}', "save it as UTF-8"),
]


@pytest.fixture
def run_agent(program):
    def run(*args):
        return plumb("run", path, "--input", "x", "--script", "script", *args)

    path = program(AGENT)
    Path("prompt.md").write_text("Be brief.")
    Path("script").write_text('{"main": ["$echo"]}')
    return run


@pytest.mark.parametrize(("data", "cause"), SLIPS)
def test_a_slip_in_json_is_named_wherever_json_is_read(program, run_agent, data, cause):
    Path("file").write_bytes(data)
    results = [run_agent("--script", "file"), run_agent("--prices", "file")]
    results += [plumb("run", program(SAME), "--input-file", "file")]
    assert all(" file: " in result.err for result in results)
    results += [plumb("run", program(SAME), stdin=data)]
    for result in results:
        assert (result.code, result.out) == (2, "")
        assert cause in result.err


@pytest.mark.parametrize(
    ("data", "cause"),
    [(b"", "it is empty"), (b'{\r\n "a": 1\r\n "b": 2\r\n}', "at line 3, column 2, expecting ','")],
)
def test_a_slip_in_a_whole_file_is_placed_by_its_line(program, data, cause):
    Path("file").write_bytes(data)
    assert cause in plumb("run", program(SAME), "--input-file", "file").err


def test_json_of_the_other_layout_is_told_where_it_goes(program):
    Path("file").write_text("1\n2\n")
    assert "go to standard input" in plumb("run", program(SAME), "--input-file", "file").err
    assert "jq -c '.[]'" in plumb("run", program(SAME), stdin="[\n 1,\n 2\n]\n").err


@pytest.mark.parametrize("flags", [[], ["--text"], ["--each"]])
def test_lines_that_end_in_a_carriage_return_are_not_taken_for_one(program, flags):
    result = plumb("run", program(SAME), *flags, stdin=b"1\r2\r")
    assert (result.code, result.out) == (2, "")
    assert "LF or CRLF" in result.err


@pytest.mark.parametrize(
    ("flag", "text", "cause"),
    [
        ("--script", '{"main": [{"$after": "1", "reply": "a"}]}', 'number of seconds, not "1"'),
        ("--prices", '{"mine": {"input": "1", "output": 2}}', 'for "mine": Expected `float`'),
        ("--prices", '{"mine": {"input": 9, "input": 1, "output": 2}}', '"input" is there twice'),
    ],
)
def test_a_wrong_entry_is_named(run_agent, flag, text, cause):
    Path("file").write_text(text)
    result = run_agent(flag, "file")
    assert result.code == 2 and cause in result.err


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_a_prompt_is_the_same_whatever_ends_its_lines(program, end):
    path = program(AGENT)
    Path("prompt.md").write_bytes(f"\ufeffOne.{end}Two.".encode())
    lowered = load(path)._compiled.lower(RunSettings(script={}))
    assert [model.prompt for model in lowered.models] == ["One.\nTwo."]


def test_a_seeded_run_reads_standard_input_as_any_other_does(program):
    long = "a" * 200_000
    Path("script").write_text("{}")
    lines = f'\ufeff1\r\n\n"{long}"\n3'
    result = plumb("run", program(SAME), "--seed", 1, "--script", "script", stdin=lines)
    assert (result.code, result.values) == (0, [1, long, 3])
