import json
from importlib.metadata import version
from pathlib import Path

import pytest

from tests.frontend.cli.harness import plumb, spawn

STRINGS = "let main : !string -> !string = id"
RECORDS = "let main : !{n: int} -> !int = map(n)"
AGENT = "let main : !string -> !string = agent { ... }"
ECHO = '{"main": [{"$repeat": "$echo"}]}'


def test_help_lists_the_commands():
    result = plumb("--help")
    assert result.code == 0
    assert "run " in result.out and "check " in result.out


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["walk"], "No such command"),
        (["run", "missing.plumb"], "cannot read missing.plumb"),
        (["check", "."], "cannot read ."),
        (["run", "p.plumb", "--input", "a", "--input-file", "b"], "not both"),
        (["run", "p.plumb", "--input", "a", "--input", "b"], "give --inputs for many"),
        (["run", "p.plumb", "--input-file", "a", "--input-file", "b"], "give --inputs for many"),
        (["run", "p.plumb", "--input-file", "missing"], "cannot read missing"),
        (["run", "p.plumb", "--input", "\udcff"], "not UTF-8"),
        (["run", "p.plumb", "--max-calls", "-1"], "--max-calls"),
        (["run", "p.plumb", "--script", "missing"], "missing"),
        (["run", "p.plumb", "--trace", "no/folder"], "cannot write the trace"),
        (["run", "p.plumb", "--trace", "./p.plumb"], "would overwrite"),
        (["run", "p.plumb", "--jobs", "2"], "--jobs goes with --each"),
    ],
)
def test_bad_usage_exits_2_and_names_the_cause(program, args, message):
    program(STRINGS)
    result = plumb(*args)
    assert (result.code, result.out) == (2, "")
    assert message in result.err
    assert Path("p.plumb").read_text() == STRINGS


@pytest.mark.parametrize("command", ["run", "check"])
def test_a_program_that_does_not_compile_exits_1(program, command):
    result = plumb(command, program("let main : !int -> !int = nothing"))
    assert (result.code, result.out) == (1, "")
    assert result.err.startswith("p.plumb:1:27: error[")


def test_check_gives_json_on_standard_output(program):
    result = plumb("check", program("let main : !{n: int} -> !int =\nmap(m)"), "--format", "json")
    (found,) = json.loads(result.out)
    assert (result.code, result.err) == (1, "")
    assert [found[key] for key in ("line", "column", "code")] == [2, 5, "unknown-name"]


def test_check_imports_nothing(program):
    Path("loud.py").write_text("print('imported')")
    result = plumb("check", program('let main : !int -> !int = python { call: "loud:f" }'))
    assert (result.code, result.out, result.err) == (0, "", "")


def test_with_no_key_the_three_ways_on_are_named(program):
    result = plumb("run", program(AGENT), "--input", "hello")
    assert (result.code, result.out) == (2, "")
    assert all(way in result.err for way in ("ANTHROPIC_API_KEY", "--endpoint", "--script"))


def test_input_is_plain_for_a_string_program_and_json_for_others(program):
    assert plumb("run", program(STRINGS), "--input", '"é"', stdin="1").out == '"\\"é\\""\n'
    assert plumb("run", program(STRINGS), "--input", "").values == [""]
    assert plumb("run", program(RECORDS), "--input", '{"n": 1}').values == [1]


def test_an_input_file_from_windows_reads_like_any_other(program):
    Path("input").write_bytes(b'\xef\xbb\xbf{\r\n"n": 1}\r\n')
    assert plumb("run", program(RECORDS), "--input-file", "input").values == [1]
    assert plumb("run", program(STRINGS), "--input-file", "input").values == ['{\n"n": 1}\n']


def test_an_input_file_past_the_limit_is_refused(program):
    with open("input", "wb") as file:
        file.truncate(64 * 1024 * 1024 + 1)
    result = plumb("run", program(STRINGS), "--input-file", "input")
    assert result.code == 2
    assert "64 MiB" in result.err


def test_text_mode_keeps_json_for_what_is_not_a_string(program):
    source = 'let main : !string -> !json = map(if . = "1" then [.] else .)'
    assert plumb("run", program(source), "--text", stdin="1\r\n\n b ").out == '["1"]\n b \n'
    assert plumb("run", program(RECORDS), "--text", stdin='{"n": 1}').out == "1\n"


def test_dropped_fields_get_one_warning(program):
    result = plumb("run", program(RECORDS), stdin='{"n": 1, "a": 0, "b": 0}\n{"n": 2, "c": 0}')
    assert (result.code, result.values) == (0, [1, 2])
    assert result.err.count("warning") == 1


def test_work_under_way_finishes_after_a_bad_line(program):
    Path("script").write_text('{"main": [{"$after": 0.02, "reply": "late"}]}')
    result = plumb("run", program(AGENT), "--script", "script", stdin='"a"\n\n3\n"b"\n')
    assert (result.code, result.values) == (2, ["late"])
    assert "line 3: expected string" in result.err


def test_a_bad_line_is_reported_beside_the_values_that_it_leaves_stuck(program):
    source = """let main : !int -> !(int, int) = plumb(input, output) {
      input ; (filter(. < 0) * filter(. >= 0)) ; barrier ; output }"""
    result = plumb("run", program(source), stdin="1\noops\n-1\n")
    assert result.code == 2
    assert "stuck" in result.err and "line 2" in result.err


def test_the_call_limit_exits_4_and_keeps_outputs(program):
    Path("script").write_text(ECHO)
    args = "--script", "script", "--max-calls", 2, "--text"
    result = plumb("run", program(AGENT), *args, stdin="a\nb\nc\n")
    assert (result.code, result.out) == (4, "a\nb\n")
    assert "--max-calls" in result.err


def test_what_a_python_stage_prints_goes_to_standard_error(program):
    Path("noisy.py").write_text(
        "import os\nprint('one')\ndef f(n):\n print('two')\n os.write(1, b'three')\n return n"
    )
    source = 'let main : !int -> !int = python { call: "noisy:f" }'
    result = plumb("run", program(source), stdin="7")
    assert (result.code, result.out, result.err) == (0, "7\n", "one\ntwo\nthree")


@pytest.mark.parametrize(
    ("module", "text", "code"),
    [
        ("plain_stage", "def f(n):\n 1 / 0", 3),
        ("async_stage", "async def f(n):\n 1 / 0", 3),
        ("broken_import", "\n1 / 0", 2),
        ("broken_syntax", "\ndef", 2),
    ],
)
def test_a_traceback_has_only_the_users_own_frames(program, module, text, code):
    Path(f"{module}.py").write_text(text)
    source = f'let main : !int -> !int = python {{ call: "{module}:f" }}'
    result = plumb("run", program(source), stdin="7")
    assert result.code == code
    assert result.err.count('File "') == 1
    assert f'{module}.py", line 2' in result.err


def test_control_characters_in_an_error_are_spelt_out(program):
    Path("rude.py").write_text("def f(text):\n raise ValueError(text)")
    source = 'let main : !string -> !string = python { call: "rude:f" }'
    result = plumb("run", program(source), "--input", "\x1b[2J")
    assert "\x1b" not in result.err
    assert "\\u001b[2J" in result.err


@pytest.mark.parametrize("file", ["lib.plumb", "prompt.md", "prices.json"])
def test_a_trace_overwrites_no_file_that_the_run_reads(program, file):
    program('use lib\nlet main : !int -> !int = agent { prompts: ["prompt.md"] }')
    for name in "lib.plumb", "prompt.md", "prices.json":
        Path(name).write_text("{}" if name.endswith("json") else "# Mine.")
    flags = "--provider", "random", "--prices", "prices.json", "--trace", file
    assert "would overwrite" in plumb("run", "p.plumb", *flags, stdin="1\n").err
    assert Path(file).read_text() in ("{}", "# Mine.")


@pytest.mark.parametrize("number", ["1e23", "9007199254740993.0"])
def test_an_int_gains_no_digit_that_it_was_not_given(program, number):
    program("let main : !int -> !int = id")
    result = plumb("run", "p.plumb", stdin=f"1e3\n9007199254740993\n{number}\n")
    assert (result.code, result.out) == (2, "1000\n9007199254740993\n")
    assert "all its digits" in result.err


def test_a_misspelt_form_in_a_script_is_pointed_out(program):
    program("let main : !int -> !json = agent { ... }")
    Path("s.json").write_text('{"main": [{"$repeats": 1}, {"$ref": 2}]}')
    result = plumb("run", "p.plumb", "--script", "s.json", stdin="1\n2\n")
    assert result.values == [{"$repeats": 1}, {"$ref": 2}]
    assert result.err.count("did you mean") == result.err.count('"$repeat"?') == 1


def test_a_stage_that_awaits_asyncio_under_trio_is_told_the_remedy(program):
    program('let main : !int -> !int = python { call: "asyncio:sleep" }')
    assert "give --loop asyncio" in plumb("run", "p.plumb", "--loop", "trio", stdin="1\n").err


def test_the_version_is_the_distributions():
    assert plumb("--version").out == f"plumb, version {version('plumb-kernel')}\n"


def test_stuck_values_are_named_by_their_lines_and_blank_ones_count(program):
    wiring = "i ; (filter(. > 5) * filter(. <= 5)) ; barrier ; o"
    source = f"let main : !int -> !(int, int) = plumb(i, o) {{ {wiring} }}"
    result = plumb("run", program(source), stdin="\n1\n\n\n9\n")
    assert result.values == []
    assert "starting with 9 from line 5" in result.err
    assert "starting with 1 from line 2" in result.err


def test_a_run_does_not_read_its_own_outputs(program):
    program(STRINGS)
    (inputs := Path("in.jsonl")).write_text('"a"\n')
    with inputs.open("ab") as out, spawn("run", "p.plumb", "--inputs", inputs, stdout=out) as run:
        assert b"in.jsonl is both an input and the output" in run.stderr.read()
    assert inputs.read_text() == '"a"\n'
