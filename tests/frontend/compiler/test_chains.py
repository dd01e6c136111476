"""A chain may stand wherever a process is named."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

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


# Each is the text of a chain from int to int, and the outputs that it has for a value.
def _then(a, b):
    return f"{a[0]} ; {b[0]}", lambda n: [y for x in a[1](n) for y in b[1](x)]


def _around(chain):
    text, run = chain
    return st.sampled_from(
        [
            (f"race({text})", run),
            (f"try({text}) ; (id ⊗ discard)", run),
            (f"map([., 1]) ; each({text}) ; map(sum(.))", lambda n: [sum(run(n) + run(1))]),
            (f"twice({text})", _then(chain, chain)[1]),
        ]
    )


CHAINS = st.recursive(
    st.sampled_from(
        [
            ("id", lambda n: [n]),
            ("double", lambda n: [2 * n]),
            ("box.n", lambda n: [n]),
            ("map(. + 1)", lambda n: [n + 1]),
            ("filter(. % 3 != 0)", lambda n: [n] * bool(n % 3)),
        ]
    ),
    lambda chains: st.builds(_then, chains, chains) | chains.flatmap(_around),
    max_leaves=5,
)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(CHAINS, st.integers(0, 5))
def test_nested_chains_compile_and_compose(chain, value):
    text, run = chain
    formatted = format_source(program("!int -> !int", text), "p.plumb")
    assert compile(formatted).call_sync(value) == run(value)


def test_chains_nest_up_to_a_limit():
    def nested(times):
        return program(
            "!int -> !json", f"{'race(id ; ' * times}map({'[' * 60}.{']' * 60}){')' * times}"
        )

    assert graph(nested(33))
    assert codes(nested(34)) == ["limit"]


def test_an_agent_keeps_its_memory_as_the_chain_around_it_changes(tmp_path):
    agents = "".join(f"let {name} : !int -> !int = agent {{ ... }}\n" for name in "ab")
    options = {"script": {"a": [{"$repeat": 1}], "b": [{"$repeat": 1}]}, "trace": tmp_path / "t"}
    for turn, body in enumerate(["b ; try(a)", "try(double ; a) ; (b ⊗ discard)"]):
        source = agents + program("!int -> !json", body)
        with compile(source).session_sync(tmp_path / "s.db", **options) as chat:
            chat.send(1)
        events = map(json.loads, options["trace"].read_text().splitlines())
        calls = {each["path"]: each["history"] for each in events if each["event"] == "call"}
        assert calls == {"try/a": turn, "b": turn}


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
        ("!int -> !int", 'agent { prompt: "x"; model: "m" }', "syntax", "write `,`"),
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
