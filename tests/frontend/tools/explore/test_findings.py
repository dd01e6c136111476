import json
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from tests.frontend.cli.harness import plumb

EXAMPLES = sorted((Path(__file__).parents[4] / "examples").glob("*/*.plumb"))


def starved(type, stages, declarations=""):
    """A barrier that is stuck exactly when `stages` drop the reply."""
    return f"""{declarations}
let a : !string -> !{type} = agent {{ ... }}
let main : !string -> !string = plumb(input, output) {{
  input ; (a ; {stages} ⊗ id) ; barrier ; map(.[1]) ; output
}}"""


def shown(result, label):
    lines = [line.strip() for line in result.err.splitlines()]
    return [json.loads(line.removeprefix(label)) for line in lines if line.startswith(label)]


def again(result):
    """Do what a report says, to see its last finding again."""
    write, run = map(shlex.split, result.err.rpartition("To see it again:\n")[2].splitlines()[:2])
    Path(write[-1]).write_text(write[2], "utf-8")
    pipe = run.index("|")
    return plumb(*run[pipe + 2 :], stdin="".join(f"{line}\n" for line in run[2:pipe]))


def assert_reproduces(result):
    assert result.code == 3
    rerun = again(result)
    assert rerun.code == 3
    assert rerun.err[rerun.err.index("error: ") :] in result.err


@pytest.mark.parametrize(
    ("type", "stages", "reply"),
    [
        ("{n: int, s: string}", "filter(n != 7341)", {"n": 7341, "s": ""}),
        ("int", "filter(. != 17 * 431 + 14)", 7341),
        ("int", "filter(. != -7341)", -7341),
        ("int", "filter(. <= 7340 or . >= 7342)", 7341),
        ("int", "filter(3 * . - 1 != 22022)", 7341),
        ("int", "filter(. % 10000 != 7341 or . < 0)", 7341),
        ("int", "filter(not contains([7341], .))", 7341),
        ("int", "filter(round(. / 10) != 734 or . > 7340 or . < 7340)", 7340),
        ("number", "filter(. <= 700 or . >= 701)", 700.5),
        ("int", "map(if . = 7341 then 0 else 1) ; filter(. = 1)", 7341),
        ("int", "map({n: ., most: 7341}) ; filter(n != most)", 7341),
        ("{n: int}", "map({m: n + 1}) ; map((m, 0)) ; filter(.[0] != 7342)", {"n": 7341}),
        ("{n?: int}", "filter((n ?? 0) != 7341)", {"n": 7341}),
        ("string", 'filter(not contains(lower(.), "zebra"))', "zebra"),
        ("string", 'filter(not (contains(., "ox") and contains(., "yak")))', "oxyak"),
        ("string", "filter(length(.) != 300)", "a" * 300),
        ("[bool]", "filter(length(.) != 9)", [False] * 9),
        ("[string]", 'filter(not contains(., "zebra"))', ["zebra"]),
        ("[{n: int}]", "filter(length([x for x in . if x.n = 7341]) = 0)", [{"n": 7341}]),
        ("(int, int)", "filter(.[0] != 611 or .[1] != 712)", [611, 712]),
        (
            "{a: int, b: int, c: string}",
            'filter(not (a = 611 and b = 712 and c = "é\'\\u001b"))',
            {"a": 611, "b": 712, "c": "é'\x1b"},
        ),
        (
            '({kind: "x", n: int} | {kind: "y", n: int})',
            'filter(kind = "x" or n != 7341)',
            {"kind": "y", "n": 7341},
        ),
        ("json", "filter(not (. is {n: int} and n = 7341))", {"n": 7341}),
        ("json", "filter(not (. is {n: [int], s: unit}))", {"n": [], "s": None}),
        ("string", 'filter(. != "$echo")', {"$raw": "$echo"}),
    ],
)
def test_the_one_reply_that_starves_a_barrier_is_found(explore, type, stages, reply):
    result = explore(starved(type, stages), "--runs", 1)
    assert "stuck" in result.err
    assert (shown(result, "input:"), shown(result, "script:")) == ([""], [{"a": [reply]}])
    assert_reproduces(result)


def test_constants_are_tried_together_across_the_input_and_several_agents(explore):
    result = explore("""
        let a : !int -> !{n: int, m: int} = agent { ... }
        let b : !int -> !int = agent { ... }
        let main : !int -> !number = plumb(input, output) {
          input ; filter(. = 500) ; a ; filter(n = 600) ; filter(m = 700).n ; b
                ; map(1 / (. - 800)) ; output
        }""")
    assert "division by zero" in result.err
    assert shown(result, "script:") == [{"a": [{"n": 600, "m": 700}], "b": [800]}]
    assert_reproduces(result)


def test_constants_are_followed_into_private_instances(explore):
    result = explore("""
        let risky : !{n: int} -> !number = map(1 / (n - 7341))
        let both : !{n: int} -> !{n: int, r: number} = with(r: risky)
        let main : ![{n: int}] -> ![{n: int, r: number}] = each(both)""")
    assert shown(result, "input:") == [[{"n": 7341}]]
    assert_reproduces(result)


def test_an_index_out_of_range_is_found(explore):
    result = explore("let main : ![int] -> !int = map(if length(.) > 6 then .[7] else 0)")
    assert shown(result, "input:") == [[0] * 7]
    assert_reproduces(result)


def test_a_fault_that_needs_a_second_input_is_shrunk_to_two(explore):
    result = explore("""
        let a : !string -> !string = agent { max_messages: 1 }
        let main : !string -> !(string, string) = plumb(input, output) {
          input ; (a ⊗ id) ; barrier ; output
        }""")
    assert (shown(result, "input:"), shown(result, "script:")) == (["", ""], [{"a": [""]}])
    assert_reproduces(result)


@pytest.mark.parametrize("seed", range(3))
def test_a_fault_that_needs_a_schedule_comes_with_its_seed(explore, seed):
    source = """
        let a : !unit -> !"a" = agent { ... }
        let b : !unit -> !"b" = agent { ... }
        let first : !string -> !string = id
        let main : !unit -> !number = plumb(input, output) {
          input ; (a ⊗ b) ; merge ; first
          (first ⊗ first ; initial("")) ; barrier
            ; map(1 / (if .[0] = "a" and .[1] = "b" then 0 else 1)) ; output
        }"""
    assert_reproduces(explore(source, "--seed", seed))


def test_a_reply_fails_inside_a_try(explore):
    result = explore("""
        let a : !string -> !string = agent { ... }
        let main : !string -> !(string, string) = plumb(input, output) {
          input ; (try(a) ; (id ⊗ filter(reason != "timeout").message) ; merge ⊗ id)
                ; barrier ; output
        }""")
    assert shown(result, "script:") == [{"a": [{"$fail": "timeout"}]}]
    assert_reproduces(result)


def test_a_race_that_made_up_failures_end_is_no_fault(explore):
    result = explore(
        """
        let a : !string -> !string = agent { ... }
        let b : !string -> !string = agent { ... }
        let main : !string -> !string = race(a, b)""",
        "--runs",
        100,
    )
    assert (result.code, result.err) == (0, "No fault in 100 runs.\n")


def test_a_reply_calls_its_tools(explore):
    result = explore("""
        let find : {key: int} -> string = tool { description: "Find." }
        let a : !string -> !string = agent { tools: [find] }
        let main : !string -> !string = plumb(input, output) {
          input ; a ; output
          a@tool_out ; filter(not (.input is {key: int} and .input.key = 7341))
            ; map({id, content: "x"}) ; a@tool_in
        }""")
    call = {"$tools": [{"name": "find", "input": {"key": 7341}}]}
    assert shown(result, "script:") == [{"a": [call]}]
    assert_reproduces(result)


def test_a_person_is_played_by_the_script(explore):
    source = starved("int", "filter(. != 7341)").replace("agent { ... }", 'human { prompt: "?" }')
    assert_reproduces(explore(source))


def test_a_python_stage_is_not_imported_and_its_result_is_said_to_be_made_up(explore):
    Path("boom.py").write_text("open('imported', 'w').close()")
    source = starved("int", "filter(. != 7341)")
    result = explore(source.replace("agent { ... }", 'python { call: "boom:f" }'))
    assert (result.code, shown(result, "python:")) == (3, [{"a": [7341]}])
    assert "made up" in result.err
    assert not Path("imported").exists()


def test_no_prompt_file_server_or_operator_is_needed(explore):
    result = explore("""let main : !string -> !string = agent {
        prompts: ["missing.md"], mcp: [{command: "touch", args: ["started"]}], operator: true }""")
    assert (result.code, result.out, result.err) == (0, "", "No fault in 20 runs.\n")
    assert not Path("started").exists()


@pytest.mark.parametrize(
    ("type", "test", "lost"), [("int", ". != 7341", 7341), ("{s: string}", 's = "a"', {"s": ""})]
)
def test_an_input_with_no_output_is_a_warning(explore, type, test, lost):
    result = explore(f"let main : !{type} -> !{type} = filter({test})")
    assert (result.code, shown(result, "input:")) == (0, [lost])
    assert "warning: an input gives no output" in result.err


@pytest.mark.parametrize("test", ["t != null", ".t = null", '.k = "a"'])
def test_a_first_filter_may_pick_an_alternative(explore, test):
    type = '({k: "a", t: string} | {k: "b"})'
    assert explore(f"let main : !{type} -> !json = filter({test})").err == "No fault in 20 runs.\n"


def test_an_input_that_is_discarded_on_purpose_is_no_warning(explore):
    result = explore("""let main : !int -> !int = plumb(input, output) {
        input ; filter(. > 5) ; output   input ; filter(. <= 5) ; discard }""")
    assert result.err == "No fault in 20 runs.\n"


def test_a_reply_is_kept_up_for_many_rounds_of_a_loop(explore):
    result = explore(
        """
        let a : !{round: int} -> !int = agent { ... }
        let main : !unit -> !int = plumb(input, output) {
          let asked : !{round: int} -> !{round: int, n: int} = with(n: a)
          input ; map({round: 0}) ; asked
          asked ; filter(n = 7341) ; map({round: round + 1 + round(0 / (6 - round))}) ; asked
          asked ; filter(n != 7341).round ; output
        }""",
        "--runs",
        60,
    )
    assert shown(result, "script:") == [{"a": [{"$repeat": 7341}]}]
    assert_reproduces(result)


def test_a_type_too_large_to_make_up_is_refused(explore):
    types = "".join(f"type T{n + 1} = (T{n}, T{n}) " for n in range(40))
    result = explore(f"type T0 = int {types} let main : !T40 -> !int = map(1)")
    assert result.code == 2
    assert "10,000 parts" in result.err


LOOP = """
let a : !string -> !{x: int, y: int} = agent { ... }
let main : !string -> !int = plumb(input, output) {
  input ; a ; filter(DONE).x ; output
  a ; filter(not (DONE)) ; map("again") ; a
}"""


def test_a_loop_that_chance_would_never_end_is_no_warning(explore):
    result = explore(LOOP.replace("DONE", "x = 611 and y = 712"), "--runs", 100)
    assert result.err == "No fault in 100 runs.\n"


def test_a_loop_that_nothing_ends_is_a_warning_about_the_budget(explore):
    result = explore(LOOP.replace("DONE", "x > 5 and x < 5"))
    assert result.code == 0
    assert "no output, as a loop uses up the budget" in result.err
    assert shown(result, "script:") == [{"a": [{"$repeat": {"x": 0, "y": 0}}]}]


@pytest.mark.parametrize("step", [".", '. + . + "x"'])
def test_a_loop_with_no_calls_is_stopped(explore, step, monkeypatch):
    monkeypatch.setattr("frontend._tools.explore.MOST_STEPS", 500)
    result = explore(f"""let main : !string -> !string = plumb(input, output) {{
        let s : !string -> !string = id
        input ; s ; map({step}) ; s ; filter(false) ; output }}""")
    assert result.code == 0
    assert "may never end" in result.err


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_is_quiet(path):
    result = plumb("explore", path, "--runs", 30)
    assert (result.code, result.err) == (0, "No fault in 30 runs.\n")


def test_the_report_does_not_depend_on_hashing(explore):
    source = starved("{a: int, b: [string]}", 'filter(a % 7 + length(join(b, "")) != 5)')
    expected = explore(source, "--runs", 200)
    command = [sys.executable, "-m", "frontend", "explore", "p.plumb"]
    other = subprocess.run(command, env={"PYTHONHASHSEED": "7"}, capture_output=True, text=True)
    assert (other.returncode, other.stderr) == (3, expected.err)


def test_a_program_that_does_not_compile_and_a_bad_flag_are_refused(explore):
    assert explore("let main").code == 1
    assert explore("let main : !int -> !int = id", "--runs", 0).code == 2
