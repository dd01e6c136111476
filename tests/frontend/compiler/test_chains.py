"""A chain may stand wherever a process is named."""

import pytest

from frontend import compile
from frontend._tools.format import format_source

from .support import codes, failure, graph, nodes

LETS = """
type Positive = int where . > 0
let double : !int -> !int = map(. * 2)
let share : !int -> !int = map(round(12 / .))
let box : !int -> !{ n: int } = map({ n: . })
let twice<T>(p: !T -> !T) : !T -> !T = p ; p
let both<A, B, C>(p: !A -> !B, q: !B -> !C) : !A -> !C = p ; q
let positive : !int -> !Positive = filter(. is Positive)
let pair : (!int, !int) -> !int = barrier ; map(.[0] + .[1])
"""


def program(signature, body):
    return f"{LETS}let main : {signature} = {body}\n"


RUNS = [
    ("!int -> !int", "double", 2, [4]),
    ("!int -> !int", "double ; filter(. > 2) ; map(. + 1)", 2, [5]),
    ("!int -> !int", "double ; double ; double", 1, [8]),
    ("!int -> !int", "(double ⊗ double ; double) ; pair", 1, [6]),
    ("!int -> !int where . > 0", "positive", 1, [1]),
    ("!int -> !int where . > 0", "double ; positive", 1, [2]),
    ("!int -> !int", "box.n", 1, [1]),
    ("!int -> !int", "try(share) ; (id ⊗ map(-1)) ; merge", 0, [-1]),
    ("!int -> !json", "try(share)", 3, [4]),
    ("![int] -> ![int]", "each(filter(. > 1) ; double, jobs: 2)", [1, 2, 3], [[4, 6]]),
    ("![int] -> ![int]", "each(id)", [1], [[1]]),
    ("![int] -> ![int]", "each(box.n)", [1], [[1]]),
    ("![int] -> ![int]", "each(try(share) ; (id ⊗ discard))", [0, 4], [[3]]),
    ("![[int]] -> ![[int]]", "each(each(map(. + 1)))", [[1], []], [[[2], []]]),
    (
        "![int] -> !json",
        "each(try(share)) ; map([if x is int then x else x.reason for x in .])",
        [4, 0, 6],
        [[3, "error", 2]],
    ),
    ("!{ s: string } -> !int", "with(n: map(length(s))).n", {"s": "tea"}, [3]),
    ("!int -> !int", "race(filter(. > 5), double ; double)", 1, [4]),
    ("!int -> !int", "twice(double ; map(. + 1))", 1, [7]),
    ("!int -> !number", "id ; twice(map(. / 2))", 1, [0.25]),
    ("!int -> !int", "twice(twice(map(. + 1)))", 0, [4]),
    ("!int -> !int", "id ; both(map({ m: . }), map(m + 1))", 1, [2]),
    ("!int -> !int", "id ; both(box, map(n + 1))", 1, [2]),
]


@pytest.mark.parametrize(("signature", "body", "value", "outputs"), RUNS)
async def test_a_chain_runs_as_the_process_that_it_stands_for(signature, body, value, outputs):
    source = program(signature, body)
    assert format_source(source, "p.plumb") == source.lstrip()
    assert await compile(source).call(value) == outputs


def test_a_chain_adds_no_step_to_a_path():
    def paths(body):
        (node,) = [n for n in nodes(program("!int -> !json", body)).values() if n.name == "try"]
        return {inner.path for inner in node.stage.process.nodes}

    assert "double" in paths("try(double)") & paths("try(share ; double ; box)")
    assert {"share", "double"} <= nodes(program("!int -> !int", "share ; double")).keys()


def test_a_name_that_a_chain_repeats_is_not_known_by_its_position():
    unnamed = graph(program("!int -> !int", "double ; share ; double")).unnamed
    assert {"double", "double#2"} <= unnamed.keys() and "share" not in unnamed


@pytest.mark.parametrize(
    ("signature", "body", "code", "hint"),
    [
        ("!{ s: string } -> !json", "with(n: length(s))", "config", "`map(length(s))`"),
        ("![int] -> !json", "each(. * 2)", "config", "`map(. * 2)`"),
        ("!int -> !int", "input ; double", "unknown-name", "only a `plumb`"),
        ("!int -> !int", "try(share)", "width", "(id ⊗ discard)"),
        ("![int] -> !json", "each((double ⊗ share))", "width", "`merge`"),
        ("![int] -> !json", "each(agent { ... })", "syntax", "let name : !A -> !B = agent"),
        ("!{ s: string } -> !json", "with(n: s)", "unknown-name", "`map(s)`"),
        ("![int] -> ![int]", "map(double)", "unknown-name", "`each(double)`"),
        ("!int -> !int", 'agent(prompt="x")', "syntax", '`agent { prompt: "..." }`'),
        ("!int -> !int", 'agent { prompt: "x"; model: "m" }', "syntax", "a comma"),
        ("!int -> !int", 'agent { system: "x" }', "config", "`prompt`"),
        ("!int -> !int", "agent { amnesiac: True }", "config", "`true`"),
        ("!int -> !int", "agent { ... };", "syntax", "needs no `;`"),
        ("!int -> !int", "{ double }", "syntax", "`plumb(input, output)"),
        ("!int => !int", "id", "syntax", "`!A -> !B`"),
        ("!int -> !int", "id\ninterface A {}", "syntax", "`type Name = "),
        ("!int -> !int", "double | share", "syntax", "`a ; b`"),
        ("![int] -> !json", "each(double ; shar)", "unknown-name", "`share`"),
    ],
)
def test_a_mistake_is_reported_once_with_its_remedy(signature, body, code, hint):
    (problem,) = failure(program(signature, body)).diagnostics
    assert problem.code == code and hint in problem.hint


def test_a_chain_cannot_hold_its_own_process_or_be_a_constant():
    assert codes(program("!int -> !int", "race(id ; main)")) == ["recursion"]
    add = "let add(n: int) : !int -> !int = map(. + n)\n"
    assert codes(add + program("!int -> !int", "add(double ; id)")) == ["config"]
