"""Spreads, slices, the functions of lists, `fail`, dates and missing fields."""

import pytest

import frontend
from frontend._compiler import CompileError, Files, compile_graph
from frontend._compiler.expressions import Context, compile_map
from frontend._tools.format import format_source
from kernel._types import DATE, accepts, json_schema, show
from kernel.errors import Failed, RunError
from tests.frontend.compiler.support import codes
from tests.kernel.types.notation import E, T, resolve


def typed(expression, input="json"):
    return compile_map(E(expression), T(input), Context(resolve))


@pytest.mark.parametrize(
    ("expression", "value"),
    [
        (
            '["abc"[-1], "abc"[1:], "abc"[::-1], reverse("ab"), "abc"[5:9]]',
            ["c", "bc", "cba", "ba", ""],
        ),
        ("[[1, 2, 3][:-1], [1, 2, 3][-9::2], [0, ...[1, 2], 3]]", [[1, 2], [1, 3], [0, 1, 2, 3]]),
        ('["b" in "abc", "a" in { a: 1 }, 1 in [true, 2], 1 not in []]', [True, True, False, True]),
        ("[a + b for a, b in [[1, 2], [3, 4]]]", [3, 7]),
        ('enumerate(["a"], 1) + zip([1, 2], [3], [4])', [[1, "a"], [1, 3, 4]]),
        ("[range(2), range(3, 0, -2), range(-1)]", [[0, 1], [3, 1], []]),
        ("unique([1, true, 1.0, { a: 1, b: 2 }, { b: 2, a: 1 }])", [1, True, {"a": 1, "b": 2}]),
        ("[r.n for _, r in sort([(2, { n: 1 }), (1, { n: 3 }), (1, { n: 2 })])]", [3, 2, 1]),
        (
            '[max([(1, "b"), (1, "c")]), min(["b", "a"]), max(n for n in [1, 2])]',
            [[1, "c"], "a", 2],
        ),
        ("[round(2.675, 2), round(-25, -1), abs(-0.5)]", [2.68, -30, 0.5]),
        ('[any([]), all([]), split(" a  b "), 1 === 1]', [False, True, ["a", "b"], True]),
        ("{ a: 1, ...{ a: 2, b: 2 }, b: 3 }", {"a": 2, "b": 3}),
    ],
)
def test_an_expression_means_what_it_does_in_python(expression, value):
    assert repr(typed(expression).function(None)) == repr(value)


@pytest.mark.parametrize(
    ("input", "expression", "type"),
    [
        ("{ a: int, b: int }", '{ ..., a: "x" }', '{a: "x", b: int}'),
        ("{ a?: int }", "{ a: true, ... }", "{a: bool | int}"),
        ("{ a: int } | { b: int }", "{ ..., c: 1 }", "{a: int, c: int} | {b: int, c: int}"),
        ("{[string]: int}", "{ ..., a: true }", "{[string]: int | bool}"),
        ("{ a: int } where a > 0", "{ ..., b: 1 }", "{a: int, b: int} where a > 0"),
        ("{ a: int } where a > 0", "{ ..., a: 0 }", "{a: int}"),
        ("{ a: int } | { b: bool }", 'if "a" in . then a else b', "int | bool"),
        ("{ a: int } | { b: bool }", "if a is null then b else a", "bool | int"),
        ('"a" | "b" | "c"', 'if . not in ["a", "b"] then . else 0', '"c" | int'),
        ("(int, string)", ".[-1]", "string"),
        ("{ a: int } | { b: bool }", "if a != null then a else b", "int | bool"),
        ("{ a: int } | { b: bool } | null", "if a = null then 0 else a", "int"),
        ("{ a?: { b: int } }", "(a?.b, a.b ?? 0)", "(int | null, int)"),
        ("string", 'if . in ["a", "b"] then . else fail(.)', '"a" | "b"'),
        ("{ ...{ a: int, b: int }, a?: date, ...{ c: null } }", ".", "{a?: date, b: int, c: null}"),
    ],
)
def test_the_type_of_an_expression(input, expression, type):
    assert show(typed(expression, input).type) == type


@pytest.mark.parametrize(
    "expression", ["max(range(0))", "range(1, 2, 0)", '"a"[::0]', "[a for a, b in [[1]]]"]
)
def test_what_python_raises_on_fails(expression):
    with pytest.raises(Failed):
        typed(expression).function(None)


@pytest.mark.parametrize(
    "expression",
    [
        "range(1e15)",
        "range(1e15, 1e15 + 5e6)",
        'replace(., "", .)',
        "zip([.], [.])",
        "[...[.], .]",
        "{ ...{ a: . }, b: . }",
    ],
)
def test_the_limit_on_size_holds(expression):
    with pytest.raises(OverflowError, match="limit of 64 MiB"):
        typed(expression, "string").function("a" * (33 << 20))


@pytest.mark.parametrize(
    "type", ["{ ...int }", "{ ...({ a: int } where a > 0), a: string }", "{ ...{[string]: int} }"]
)
def test_a_type_that_cannot_be_spread_is_refused(type):
    assert codes(f"let main : !{type} -> !json = id") == ["type-mismatch"]


def test_a_date_is_a_day_that_exists():
    texts = ["2028-02-29", "2030-02-29", "20300228", "2030-2-28", "2030-W01-1", 1]
    assert [accepts(DATE, text) for text in texts] == [True, *[False] * 5]
    assert json_schema(DATE)["format"] == "date"


@pytest.mark.parametrize("day", ["2024-1-1", "01/02/2024", "today"])
def test_a_date_is_not_ordered_against_a_text_in_another_form(day):
    for test in f'. >= "{day}"', f'"{day}" < .':
        with pytest.raises(CompileError, match="YYYY-MM-DD"):
            frontend.compile(f"let main : !date -> !bool = map({test})")


async def test_a_date_is_ordered_against_a_year_a_month_or_a_day():
    source = 'let main : !date -> !bool = map(. > "2024" and . < "2024-03" and . >= "2024-02-29")'
    assert await frontend.compile(source).call("2024-02-29") == [True]


async def test_try_catches_fail():
    source = """
    let no : !int -> !int = map(fail(f"not {.}"))
    let main : !int -> !json = try(no) ; (id * map(message)) ; merge"""
    assert await frontend.compile(source).call(1) == ["not 1"]
    with pytest.raises(RunError, match="not 1"):
        await frontend.compile(source, main="no").call(1)


async def test_the_new_words_can_still_be_names():
    source = """
    type date = int  type null = { all: date, in: date }  const range = 2
    let main : !null -> !json = plumb(in, out) {
      let zip : !null -> !null where all > 0 or true = filter(. is (null where all > 0 or true))
      in ; zip ; map([all, .in, range, range(range), .in in [all]]) ; out
    }"""
    assert await frontend.compile(source).call({"all": 1, "in": 5}) == [[1, 5, 2, [0, 1], False]]


def test_a_negative_index_still_fails_in_a_stored_program():
    def check(edition):
        source = "const last = [1, 2][-1] let main : !int -> !int = map(last)"
        bundle = {"texts": {"p": source}, "uses": {}, "edition": edition}
        return compile_graph(Files.from_bundle(bundle, "."), "p")

    assert check(3)
    with pytest.raises(CompileError, match="index -1 is out of range for a list of 2"):
        check(2)


@pytest.mark.parametrize(
    ("type", "tests"),
    [
        ("string", ['.[0] = "a"', '.[0] != "a"']),
        ("string", [". is date", "not . is date"]),
        ("date", ['. < "2030-01-01"', '. >= "2030-01-01"']),
        ("({ a: int } | { b: int })", ["a != null", "a = null"]),
        ("int", [". in [1, 2]", ". not in [1, 2]"]),
    ],
)
def test_the_analysis_finds_no_fault_in_filters_that_share_all_values(type, tests):
    chains = " ".join(f"i ; filter({test}) ; o" for test in tests)
    source = f"let main : !{type} -> !json = plumb(i, o) {{ {chains} }}"
    assert not frontend.compile(source).warnings


def test_the_formatter_lays_out_the_new_forms():
    styled = """type B = { ...A, n: null }

const a = { ..., ...b.c, d: [...e, f[1:], f[:-1], f[::2], g?.h], i: j not in k }

const b = [any(x in y for i, x in enumerate(z) if i > 0)]
"""
    spread = styled.replace("...", " ... ").replace(":", " : ").replace(" in", "  in")
    assert format_source(spread, "p.plumb") == styled
