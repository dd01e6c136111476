import pytest

import frontend
from tests.frontend.compiler.analysis.support import diagnostics
from tests.frontend.compiler.support import main

LETS = """
type Grade = { score: int, advice: string }
let judge : !string -> !Grade = agent { ... }
let reader : !{ score: int } -> !int = agent { ... }
let talker : !string -> !string = agent { ... }
let thinker : !string -> !{ _thoughts: string, score: int } = agent { ... }
let grade : !{ text: string } -> !Grade = plumb(i, o) { i.text ; judge ; o }
let advise : !{ g: Grade } -> !string = map(g.advice)
"""


def unread(chains):
    found = diagnostics(main(chains, "!string -> !json", LETS))
    assert {diagnostic.code for diagnostic in found} <= {"unused"}
    return [diagnostic.message.split("`")[1] for diagnostic in found]


@pytest.mark.parametrize(
    ("chains", "field"),
    [
        ("input ; judge.score ; output", "advice"),
        ("input ; judge ; reader ; output", "advice"),
        ("input ; judge ; filter(score > 1) ; map(1) ; output", "advice"),
        ("input ; (id * judge) ; barrier ; map(.[1].advice + .[0]) ; output", "score"),
        ("input ; map({ text: . }) ; with(g: grade) ; map(g.score) ; output", "advice"),
        ("input ; judge ; map({ g: . }) ; map(g.score + 1) ; output", "advice"),
        (
            "input ; judge ; map(if score > 1 then (., 1) else (., 2)) ; map(.[1]) ; output",
            "advice",
        ),
        ("input ; try(judge) ; (map(score) * discard) ; output", "advice"),
        ("input ; map({ score: 1, text: . }) ; reader ; output", "text"),
        ("input ; map({ text: . }) ; with(g: grade).text ; output", "g"),
    ],
)
def test_a_field_that_nothing_reads_is_named(chains, field):
    assert unread(chains) == [field]


@pytest.mark.parametrize(
    "chains",
    [
        "input ; judge ; output",
        "input ; judge.score ; output   judge.advice ; talker ; output",
        "input ; judge ; filter(score > 1).advice ; output",
        "input ; judge ; filter(score > 1) ; map(to_json(.)) ; output",
        "input ; judge ; filter(score > 1) ; map([.]) ; output",
        'input ; judge ; filter(score > 1) ; map(f"{.}") ; output',
        "input ; judge ; filter(score > 1) ; map({ all: . }) ; talker ; output",
        "input ; judge ; filter(score > 1) ; map({ g: . }) ; with(a: advise).a ; output",
        "input ; map([.]) ; each(judge) ; map([g.score for g in .]) ; output",
        "input ; judge ; map(1) ; output",
        "input ; thinker.score ; output",
        "input ; judge ; filter(score > 1) ; map({ text: advice }) ; grade.score ; output",
    ],
)
def test_a_field_that_may_be_read_is_not(chains):
    assert unread(chains) == []


def test_a_module_may_make_fields_for_its_other_users(tmp_path):
    (tmp_path / "lib.plumb").write_text(LETS)
    (tmp_path / "p.plumb").write_text(
        "use lib " + main("input ; lib.judge.score ; output", "!string -> !int")
    )
    assert frontend.load(tmp_path / "p.plumb").warnings == ()


@pytest.mark.parametrize(
    ("expression", "is_futile"),
    [
        ("length(a) < length(a)", True),
        ("a = a", True),
        ("if length(a) < length(b) then a else a", True),
        ("length(a) < length(b)", False),
        ("a + a", False),
        ("if a = b then low else high", False),
        ("low + 1 <= high + 1", False),
    ],
)
def test_a_test_that_decides_nothing_is_named(expression, is_futile):
    source = f"""const low = 1  const high = 1
    let main : !{{ a: string, b: string }} -> !json = map({expression})"""
    assert [diagnostic.code for diagnostic in diagnostics(source)] == ["futile"] * is_futile


def test_the_hint_for_a_process_that_is_there_for_its_effect_silences_the_warning():
    source = """let save : !{n: int} -> !string = python { call: "m:save" }
    let main : !{n: int} -> !int = with(saved: save) ; map(n)"""
    [warning] = frontend.compile(source).warnings
    name = warning.hint.split("`")[1]
    assert not frontend.compile(source.replace("saved", name)).warnings
