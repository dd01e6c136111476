"""Conditions, maps, descriptions, constants and f-strings."""

import json
from random import Random

import pytest

import frontend
from frontend._compiler.diagnostics import CompileError
from frontend._compiler.expressions import Constant, Context, compile_map
from kernel._providers.encoding import encoding
from kernel._types import (
    INT,
    STRING,
    Misfit,
    Variable,
    accepts,
    checker,
    fits,
    infer,
    json_schema,
    make_value,
    rebuilt,
    show,
    substitute,
    union,
)
from tests.frontend.compiler.analysis.support import diagnostics
from tests.kernel.types.notation import E, T, resolve
from tests.support.server import check_schemas

ROW = T('{n: int, s: string, m: {[string]: int}, f: file, "a b"?: int}')
CONSTANTS = {
    "most": Constant(INT, 10),
    "n": Constant(INT, 1),
    "lib.rates": Constant(T("{usd: int}"), {"usd": 2}),
    "pattern": Constant(STRING, "[a-z]+"),
}
TYPES = """
type Positive = int where . > 0
type Span = { start: int, stop: int } where start <= stop
type Some = [int] where length(.) > 0
"""


def compiled(source):
    return compile_map(E(source), ROW, Context(resolve, CONSTANTS.get))


@pytest.mark.parametrize(
    ("source", "type", "value"),
    [
        ('(m["x"], m[s])', "(int | null, int | null)", [1, None]),
        ("(keys(m), values(m))", "([string], [int])", [["x"], [1]]),
        ('{"a b": ."a b" ?? most}', '{"a b": int}', {"a b": 10}),
        ("(f.name, f.size)", "(string, int)", ["a.txt", 3]),
        ('lib.rates["usd"]', "int | null", 2),
        ("[most for most in [.n]]", "[int]", [6]),
        ('[matches("ab", pattern), matches("ab1", pattern)]', "[bool]", [True, False]),
        ('f"{{{s}}} {m} {.n / 2} {null}"', "string", '{{n}} {"x":1} 3 null'),
    ],
)
def test_an_expression_has_its_type_and_value(source, type, value):
    typed = compiled(source)
    assert show(typed.type) == type
    row = {"n": 6, "s": "{n}", "m": {"x": 1}, "f": {"name": "a.txt", "size": 3}}
    assert typed.function(row) == value


@pytest.mark.parametrize(
    ("source", "code", "words"),
    [
        ("n", "duplicate", "write `.n`"),
        ("m.x", "unknown-name", '`["x"]`'),
        ("m[0]", "type-mismatch", "a key must be a string"),
        ("f.path", "unknown-name", "file has no field `path`"),
        ("matches(s, s)", "type-mismatch", "must be a constant"),
        ('matches(s, "(")', "syntax", "not a regular expression"),
    ],
)
def test_a_mistake_is_explained(source, code, words):
    with pytest.raises(CompileError) as caught:
        compiled(source)
    assert [diagnostic.code for diagnostic in caught.value.diagnostics] == [code]
    assert words in str(caught.value)


def test_every_part_has_a_type_beside_an_error():
    notes = []
    context = Context(resolve, CONSTANTS.get, lambda *note: notes.append(note))
    with pytest.raises(CompileError):
        compile_map(E("[length(s), m.x, most]"), ROW, context)
    [(_, typing, _)] = notes
    shown = {node.span.text: show(type) for node, type in typing.types.items()}
    assert [error.span.text for error in typing.errors] == ["x"]
    assert shown == {
        "s": "string",
        "length(s)": "int",
        "m": "{[string]: int}",
        "m.x": "nothing",
        "most": "int",
        "[length(s), m.x, most]": "nothing",
    }


def errors(output, chain):
    source = (
        f"{TYPES} let main : !{{n?: Positive}} -> !{output} = plumb(i, o) {{ i ; {chain} ; o }}"
    )
    return [f"{d.code}: {d.hint}" for d in diagnostics(source) if d.severity == "error"]


@pytest.mark.parametrize(
    ("output", "chain"),
    [
        ("Positive", "map(2 * 3)"),
        ("Positive", "map(n ?? 1)"),
        ("Positive", "map(if n = null then 1 else 2) ; initial(3)"),
        ("Positive", "(map(1) * map(2)) ; merge"),
        ("Positive", "map((n ?? 1) - 1) ; filter(. is Positive)"),
        ("{a: Positive}", "map({a: 1, n})"),
        ("Span", "map({start: 1, stop: 2, more: 3})"),
        ("Span", "map({start: n ?? 0, stop: 2}) ; filter(. is Span) ; filter(start = 1)"),
        ("Some", "map([0])"),
    ],
)
def test_a_constant_or_a_test_fits_a_condition(output, chain):
    assert errors(output, chain) == []


@pytest.mark.parametrize(
    ("output", "chain", "hint"),
    [
        ("Positive", "map(n ?? 0)", "expected int where . > 0, found 0"),
        ("Positive", "map(1) ; initial(0)", "found 0"),
        ("Positive", "map(1 % 0)", "test it with `is`"),
        ("Positive", "map((n ?? 1) + 1)", "test it with `is`"),
        ("{a: Positive}", "map({a: -1, n})", "at .a: expected int where . > 0, found -1"),
        ("Span", "map({start: 2, stop: 1})", "start <= stop"),
        ("Some", "map([])", "length(.) > 0"),
        ("(int, int)", "map([1, 2])", "does not fit"),
    ],
)
def test_nothing_else_fits_a_condition(output, chain, hint):
    (error,) = errors(output, chain)
    assert error.startswith("type-mismatch") and hint in error


@pytest.mark.parametrize(
    ("declaration", "code"),
    [
        ("int where . + 1", "type-mismatch"),
        ("int where missing", "unknown-name"),
        ("json where . is A", "recursion"),
        ("int where . <= most  const most: A = 1", "recursion"),
        ("{[int]: int}", "type-mismatch"),
        ('"a" where . != "a"', "type-mismatch"),
        ("{string: int}", "not-a-map"),
    ],
)
def test_a_bad_type_is_reported_once(declaration, code):
    found = diagnostics(f"type A = {declaration} let main : !A -> !A = id")
    assert [diagnostic.code for diagnostic in found] == [code]


@pytest.mark.parametrize(
    ("type", "value", "words"),
    [
        ("{string: int}", {"a": 1}, "write `{[string]: int}`"),
        ("{[string]: int}", {"a": "b"}, "at .a: expected int"),
        ("int where 1 / . > 0", 0, "where 1 / . > 0"),
        ("({a: int} where a > 0) | {b: int, c: int}", {"a": 0, "b": 1}, "a > 0"),
        ("{n: int where . > 0  # not zero\n and . < 5}", {"n": 5}, ". > 0 and . < 5, found 5"),
    ],
)
def test_a_misfit_says_what_is_wanted(type, value, words):
    with pytest.raises(Misfit) as caught:
        checker(T(type))(value)
    assert words in str(caught.value)


def test_a_condition_sees_a_value_as_its_own_type_does():
    one = "type One = {a: int} where length(keys(.)) = 1"
    program = frontend.compile(f"{one} let main : !json -> !One = filter(. is One)")
    assert program.call_sync({"a": 1, "b": 2}) == [{"a": 1}]


def test_descriptions_stay_with_their_type_and_do_not_change_it():
    a, b = T('{n: int "first"}'), T('{n: int "second"}')
    assert fits(a, b) and fits(b, a) and union([a, b]) is a and show(a) == show(b)
    for schema in json_schema, lambda type: encoding(type).schema:
        assert [schema(t)["properties"]["n"]["description"] for t in (a, b)] == ["first", "second"]


def test_a_strict_schema_tells_descriptions_and_conditions():
    type = T('{n?: int where . < 9 "Small", m: {[string]: int where . > 0} "Rates"} where n != 3')
    schema = encoding(type).schema
    check_schemas("anthropic", [schema])
    check_schemas("openai", [schema])
    assert all(
        words in json.dumps(schema) for words in (". < 9", "Small", ". > 0", "Rates", "!= 3")
    )
    for rates in [{"key": "a", "value": 1}], {"a": 1}:
        assert encoding(type).decode({"n": None, "m": rates}) == {"m": {"a": 1}}


@pytest.mark.parametrize(
    "source",
    [
        "int where . > 1000 and . < 1003",
        "number where . > 5 and . < 6",
        "int where . % 7 = 3 and . < 0",
        'string where matches(., "(?i)[A-Z]{2}\\\\d+(-[^a-z]|x)?")',
        'string where length(.) >= 50 and contains(., "@")',
        "[int where . < 0] where length(.) = 7",
        '{a: int, b: int, c: string} where a > 900 and b > a and not c != "z"',
        '{[string]: int} where .["vat"] != null',
        'string where contains(["de", "fr"], lower(.))',
        '{[string]: int where . > 1000} where null != .["vat"]',
        "{a: int, b: int, c: int} where c > b and b > a and a > 900",
        "{a: int, b: int} where a + b = 1000",
        "int where . % 100 = 0 and . > 25000",
        'string where length(split(., " ")) >= 50',
        "[int] where length([x for x in . if x > 500]) > 0",
    ],
)
def test_made_up_values_meet_their_conditions(source):
    type = T(source)
    assert all(accepts(type, make_value(type, Random(seed))) for seed in range(10))


@pytest.mark.parametrize(
    ("pattern", "actual", "bound"),
    [
        ("[file]", "(int, string)", "int | string"),
        ("file | unit", "[int] | unit", "[int]"),
        ('{k: "a", v: file} | {k: "b"}', '{k: "a", v: int} | {k: "b", v: bool}', "int"),
        ("{[string]: file}", "{[string]: int where . > 0}", "int where . > 0"),
    ],
)
def test_a_variable_stands_for_what_is_in_its_place(pattern, actual, bound):
    def with_variable(type):
        return Variable("D") if type is T("file") else rebuilt(type, with_variable)

    pattern = with_variable(T(pattern))
    bindings = infer([(pattern, T(actual))])
    assert bindings == {Variable("D"): T(bound)}
    assert fits(T(actual), substitute(pattern, bindings)) and not fits(T(actual), pattern)


@pytest.mark.parametrize(
    ("layer", "levels", "value"),
    [
        ("T where . != 0", 1, 1),
        ("([T] where 1 = 1) | unit", 2, None),
        ("json where . is T", 2, 1),
    ],
)
def test_conditions_count_towards_the_nesting_limit(layer, levels, value):
    def tower(height):
        types = (f"type T{n + 1} = {layer.replace('T', f'T{n}')}" for n in range(height))
        main = f"let main : !json -> !T{height} = filter(. is T{height})"
        return "\n".join(["type T0 = json", *types, main])

    assert frontend.compile(tower(100 // levels)).call_sync(value) == [value]
    assert [diagnostic.code for diagnostic in diagnostics(tower(400))] == ["limit"]
