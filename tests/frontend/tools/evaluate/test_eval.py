import json
from pathlib import Path

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from frontend._tools.evaluate.report import of_difference, of_mean
from tests.frontend.cli.harness import plumb

BIG = """
const least = 3
let main : !int -> !bool = map(12 / . <= 12 / least)
let near : !{ expected: bool, outputs: [bool] } -> !number =
  map(if outputs = [expected] then 1 else 0.5)
let silent : !json -> !bool = plumb(i, o) { i ; filter(false) ; map(true) ; o }
let huge : !json -> !number = map(1e308)
let wordy : !json -> !string = map("good")
let other : !{ outputs: [string] } -> !bool = map(true)"""
CASES = "input,expected\n0,false\n1,false\n2,true\n3,true\n"


@pytest.fixture(autouse=True)
def files(folder):
    Path("p.plumb").write_text(BIG)
    Path("cases.csv").write_text(CASES)


def evaluate(*flags, cases="cases.csv"):
    return plumb("eval", "p.plumb", "--cases", cases, *flags)


def variants(*flags, **keywords):
    return json.loads(evaluate("--format", "json", *flags, **keywords).out)["variants"]


def test_variants_are_compared_case_by_case():
    Path("q.plumb").write_text("let main : !int -> !bool = map(true)")
    base, other, varied = variants("q.plumb", "--vary", "least=2")
    assert [(v["name"], v["mean"], v["failures"]) for v in (base, other, varied)] == [
        ("p.plumb", 0.5, 1),
        ("q.plumb", 0.5, 0),
        ("least=2", 0.75, 1),
    ]
    assert base["interval"] == pytest.approx([0.15, 0.85], abs=1e-3)
    assert (base["difference"], varied["difference"]["mean"]) == (None, 0.25)
    assert [(c["line"], c["before"], c["after"]) for c in other["changed"]] == [
        (3, 1, 0),
        (4, 0, 1),
    ]


def test_the_table_names_the_cases_that_changed():
    result = evaluate("--vary", "least=2")
    assert result.code == 0
    assert result.out.endswith(
        "least=2 against p.plumb: +0.250 (-0.383 to +0.717); 1 better, 0 worse, of 4 cases\n"
        "  cases.csv: line 4: 0 -> 1  2\n"
    )


@pytest.mark.parametrize(("least", "code"), [(0.5, 0), (0.51, 3)])
def test_min_is_a_check(least, code):
    result = evaluate("--min", least)
    assert (result.code, "0.500" in result.out) == (code, True)


@pytest.mark.parametrize(
    ("output", "expected", "score"),
    [
        ("1", True, 0),
        ("1", 1.0, 1),
        ("null", None, 1),
        ("{ a: 1 }", {"a": 1, "b": None}, 1),
        ("{ a: 1 }", {"a": 1, "c": 2}, 0),
    ],
)
def test_an_output_must_equal_what_is_expected(output, expected, score):
    type = "{ a: int, b?: int }" if "{" in output else "json"
    Path("p.plumb").write_text(f"let main : !int -> !{type} = map({output})")
    Path("c.json").write_text(json.dumps([{"input": 0, "expected": expected}]))
    assert variants(cases="c.json")[0]["mean"] == score


@pytest.mark.parametrize("cases", ["c.csv", "c.jsonl"])
def test_a_case_may_expect_what_only_another_variant_can_give(cases):
    Path("p.plumb").write_text('let main : !string -> !("a" | "b") = map("a")')
    Path("q.plumb").write_text("let main : !string -> !string = id")
    Path("c.csv").write_text("input,expected\na,a\nc,c\n")
    Path("c.jsonl").write_text('\n{"input":"a","expected":"a"}\n{"input":"c","expected":"c"}\n')
    result = evaluate("q.plumb", "--format", "json", cases=cases)
    assert [variant["mean"] for variant in result.values[0]["variants"]] == [0.5, 1]
    assert result.err == (
        'warning: p.plumb cannot pass 1 of the cases, as it gives "a" | "b": '
        f'{cases}: line 3 expects "c"\n'
    )


def test_a_file_may_be_expected_as_it_prints():
    Path("p.plumb").write_text("let main : !file -> !file = id")
    printed = {"name": "file.txt", "media_type": "text/plain", "size": 1}
    expected = printed, printed | {"size": 2}, "data:,a", "data:,b"
    Path("c.json").write_text(json.dumps([{"input": "data:,a", "expected": e} for e in expected]))
    assert [case["score"] for case in variants(cases="c.json")[0]["cases"]] == [1, 0, 1, 0]


@pytest.mark.parametrize(
    ("judge", "mean", "failures"), [("near", 0.625, 1), ("silent", 0, 4), ("huge", None, 4)]
)
def test_a_process_may_be_the_judge(judge, mean, failures):
    result = evaluate("--format", "json", "--score", judge)
    (variant,) = result.values[0]["variants"]
    assert (variant["mean"], variant["failures"]) == (mean, failures)
    assert result.err.count("error: ") == failures


FAILING = """
const broken = false
type Case = { score: number, fault: string }
let main : !Case -> !Case = map(
  if broken and fault = "program" then { score: 1 / (score - score), fault: fault }
  else { score: score, fault: if broken then fault else "" })
let points : !{ outputs: [Case] } -> !number =
  map(outputs[if outputs[0].fault = "" then 0 else 1].score)
let passes : !json -> !bool = plumb(i, o) {
  i ; filter(. is { outputs: [Case] }) ; points ; map(. > 0) ; o
}"""


def failing(cases, judge, *flags):
    Path("p.plumb").write_text(FAILING)
    rows = [{"input": {"score": score, "fault": fault}} for score, fault in cases]
    Path("c.json").write_text(json.dumps(rows))
    return evaluate("--score", judge, *flags, cases="c.json")


@settings(max_examples=20)
@given(
    st.lists(
        st.tuples(st.integers(-9, 9), st.sampled_from(["", "program", "judge"])),
        min_size=1,
        max_size=4,
    ),
    st.sampled_from(["points", "passes"]),
)
@example([(1, ""), (-9, "program")], "points")
@example([(-1, "judge")], "points")
@example([(1, ""), (1, "judge")], "passes")
def test_a_failure_never_helps_a_variant(cases, judge):
    result = failing(cases, judge, "--vary", "broken=true", "--format", "json")
    sound, broken = result.values[0]["variants"]
    assert (sound["failures"], broken["failures"]) == (0, sum(bool(f) for _, f in cases))
    points = [score for score, _ in cases]
    is_from_zero = judge == "passes" or min(points) >= 0 < max(points)
    if broken["failures"] and not is_from_zero:
        assert (broken["mean"], broken["interval"]) == (None, None)
        assert broken["difference"] == {"mean": None, "interval": None}
    else:
        assert broken["mean"] <= sound["mean"] and broken["difference"]["mean"] <= 0
    scores = [case["score"] for case in broken["cases"] if case["error"]]
    assert scores == [0 if is_from_zero else None] * broken["failures"]
    assert failing(cases, judge, "--vary", "broken=true", "--min", sound["mean"] + 0.01).code == 3


@pytest.mark.parametrize("others", [[], [(0, "")], [(-1, ""), (5, "")]])
def test_a_lone_variant_cannot_pass_min_by_failing(others):
    cases = [(-9, "program"), *others]
    assert failing(cases, "points", "--set", "broken=true", "--min", -100).code == 3


def test_the_table_and_min_say_why_a_variant_has_no_mean():
    cases = [(-1, ""), (-5, "program")]
    result = failing(cases, "points", "--vary", "broken=true", "--min", "-inf")
    _, sound, broken, _, why, _, comparison, change = result.out.splitlines()
    assert (sound.split()[1], broken.split()[1:3]) == ("-3.000", ["none", "1"])
    assert why == "0 may not be the worst score, so a variant with a failed case has no mean."
    assert comparison.endswith("no mean to compare; 0 better, 1 worse, of 2 cases")
    assert "-5 -> failed" in change
    assert result.code == 3
    assert result.err.endswith(": broken=true has none, as a case failed\n")


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (("--score", "wordy"), "must give a number or a bool"),
        (("--score", "other"), "takes `outputs` of [string]"),
        (("--score", "main"), "is given {input, expected, outputs}"),
        (("--score", "nera"), "did you mean `near`"),
        (("--vary", "least=many"), "cannot set `least`"),
        (("--vary", "model=m"), "would change nothing"),
        (("--vary", "least"), "NAME=VALUE"),
        (("--cases", "p.plumb"), "p.plumb"),
    ],
)
def test_a_mistake_is_refused_before_any_run(flags, message):
    result = evaluate(*flags)
    assert (result.code, result.out) == (2, "")
    assert message in result.err


def test_a_long_prompt_is_cut_short_in_the_table_and_whole_in_json():
    Path("p.plumb").write_text(f'{BIG} const ask = ""')
    names = [f"ask={'Be brief. ' * 9}{word}{' Be kind.' * 9}" for word in ("Yes.", "No.")]
    flags = "--vary", names[0], "--vary", names[1]
    lines = evaluate(*flags).out.splitlines()
    short = [f"[{n}] ask=Be brief. Be bri...ind. Be kind." for n in (2, 3)]
    assert [line[:40] for line in lines[2:] if line] == short * 2
    assert [variant["name"] for variant in variants(*flags)[1:]] == names


def test_a_rounding_error_does_not_fail_min():
    Path("p.plumb").write_text(f"{BIG} let fair : !json -> !number = map(0.7)")
    Path("cases.csv").write_text("input\n1\n2\n3\n")
    assert [evaluate("--score", "fair", "--min", x).code for x in (0.7, 0.70001)] == [0, 3]


def test_a_constant_that_one_program_lacks_is_blamed_on_that_program():
    Path("q.plumb").write_text("let main : !int -> !bool = map(true)")
    assert evaluate("q.plumb", "--set", "least=1").err.startswith("error: q.plumb: cannot set")


def test_a_model_that_reaches_no_agent_is_no_variant(model):
    settings = f'provider: "anthropic", endpoint: "{model.server.url}"'
    Path("p.plumb").write_text(f"let main : !int -> !bool = agent {{ {settings} }}")
    result, asked = model.plumb("eval", "p.plumb", "--cases", "cases.csv", "--vary", "model=n")
    assert (result.code, asked, "would change nothing" in result.err) == (2, [], True)


@pytest.mark.parametrize("file", ["p.plumb", "cases.csv", "a.md", "b.md"])
def test_a_trace_overwrites_nothing_that_a_variant_reads(model, file):
    source = 'const text = "a.md" let main : !int -> !bool = agent { prompts: [text] }'
    for name, text in {"p.plumb": source, "a.md": "A", "b.md": "B"}.items():
        Path(name).write_text(text)
    before = Path(file).read_text()
    flags = "--cases", "cases.csv", "--vary", "text=b.md", "--trace", file
    result, _ = model.plumb("eval", "p.plumb", *flags)
    assert ("would overwrite" in result.err, Path(file).read_text()) == (True, before)


JUDGED = """
const tone = "A"
let main : !string -> !string = agent { prompt: tone }
let judge : !{ outputs: [string] } -> !bool = agent { prompt: "J" }"""


def test_one_budget_and_one_cache_cover_variants_and_judge(model):
    Path("p.plumb").write_text(JUDGED)
    Path("c.jsonl").write_text('{"input": "x"}\n{"input": "y"}\n')
    model.answer = lambda prompt, text: (
        json.dumps({"value": "B" in text}) if prompt[0] == "J" else prompt + text
    )
    command = "eval", "p.plumb", "--cases", "c.jsonl", "--score", "judge", "--cache", "c.db"
    command += "--vary", "tone=B", "--vary", "model=n", "--format", "json"
    result, asked = model.plumb(*command, "--max-calls", 5)
    assert (result.code, len(asked), len(result.values[0]["variants"])) == (4, 5, 1)
    result, asked = model.plumb(*command)
    assert len(asked) == 5  # the judge has seen the answers of the other model
    assert [(v["mean"], v["calls"]) for v in result.values[0]["variants"]] == [
        (0, 0),
        (1, 1),
        (0, 2),
    ]
    assert model.plumb(*command)[1] == []


@pytest.mark.parametrize(
    ("scores", "expected"),
    [
        ([1] * 10, (0.7225, 1)),
        ([1] * 81 + [0] * 182, (0.2553, 0.3662)),
        ([2, 4], (3 - 12.7062, 3 + 12.7062)),
        ([1, 2, 3], (2 - 2.4841, 2 + 2.4841)),
        ([*range(10)], (4.5 - 2.1659, 4.5 + 2.1659)),
    ],
)
def test_intervals_agree_with_the_tables(scores, expected):
    assert of_mean(scores) == pytest.approx(expected, abs=1e-4)


def test_a_difference_is_paired():
    assert of_difference([10, 20, 30], [11, 21, 31]) == (1, 1)
    low, high = of_difference([0, 1] * 10, [0, 1] * 10)
    assert low == -high < 0
    assert of_mean([0.5]) is None
