import pytest

from frontend._compiler.diagnostics import CompileError
from frontend._compiler.expressions import Context, compile_constant, compile_filter, compile_map
from kernel._types import widened
from kernel._types.model import INT, NEVER
from kernel._types.notation import show
from tests.kernel.types.notation import E, T, resolve

ROW = T("{n: int, x: number, s: string, tags: [string], note?: string, j: json, p: (int, string)}")
VALUE = {"n": 6, "x": 0.5, "s": " Hé ", "tags": ["a", "b"], "j": [True], "p": [1, "z"]}
EVENT = '{kind: "add", n: int} | {kind: "note", text: string}'


@pytest.mark.parametrize(
    ("source", "type", "value"),
    [
        ("1 + 2 * 3 - n % 4", "int", 5),
        ("(7 / 2, n / 2, x + x, 85.0)", "(number, number, number, int)", [3.5, 3, 1, 85]),
        ('if not n > 5 or false then "low" else "high"', '"low" | "high"', "high"),
        ('note ?? "none"', 'string | "none"', "none"),
        ("{note, m: -n}", "{note: string | null, m: int}", {"note": None, "m": -6}),
        ("tags + [n]", "[string | int]", ["a", "b", 6]),
        ("p[1] + tags[n - 5]", "string", "zb"),
        ('[n + "!" for n in tags if n > "a"]', "[string]", ["b!"]),
        ("[None for None in null ?? [1]]", "[int]", [1]),
        ("[j = [1], j != [true], contains([true], j)]", "[bool]", [False, False, False]),
        ('["a" = "b", contains(["a"], "b"), contains(s, "é")]', "[bool]", [False, False, True]),
        ("[n / 2 is int, x is int, j is [int]]", "[bool]", [True, False, False]),
        ("[length(s), sum([]), max(n, 7)]", "[int]", [4, 0, 7]),
        ("[round(2.5), round(-2.5), round(0.49999999999999994)]", "[int]", [3, -3, 0]),
        ('join(split(upper(trim(s)), ""), "-")', "string", "H-É"),
        ("to_json({s, h: n / 3})", "string", '{"s":" Hé ","h":2}'),
        ("""s + "'); import os #{x}\"""", "string", " Hé '); import os #{x}"),
        ("if note != null then length(note) else 0", "int", 0),
        ("note = null or length(note) > 0", "bool", True),
        ('[s = "a" and s != "b", s != "a" or s != "b"]', "[bool]", [False, True]),
        ('[t for t in tags if t = "a" and not t = "b"]', '["a"]', ["a"]),
        ('[{k: "a"} = {k: "b"}, (n, "a") != (n, "b")]', "[bool]", [False, True]),
        ("[i + 1 for i in p if i is int]", "[int]", [2]),
        ("if j is [bool] then j[0] else false", "bool", True),
    ],
)
def test_an_expression_has_its_type_and_value(source, type, value):
    typed = compile_map(E(source), ROW, Context(resolve))
    assert show(typed.type) == type
    assert repr(typed.function(VALUE)) == repr(value)


@pytest.mark.parametrize(
    ("input", "source", "passes"),
    [
        ("int | string", ". is string", "string"),
        ("int | string", "not . is string", "int"),
        (EVENT, 'kind = "add" and n > 0', '{kind: "add", n: int}'),
        (EVENT, '"add" != kind', '{kind: "note", text: string}'),
        (EVENT, 'kind = "add" or text = ""', EVENT.replace("string", '""')),
        (EVENT, ". is {n: number}", '{kind: "add", n: int}'),
        (EVENT, "n is int", '{kind: "add", n: int}'),
        (EVENT, "not .n is int", '{kind: "note", text: string}'),
        ("{a?: {b: int | string}}", "a.b is int", "{a: {b: int}}"),
        ("{a?: [int]}", "a is [int]", "{a: [int]}"),
        ("{a: {b?: int}}", ".a.b != null", "{a: {b: int}}"),
        ("(int | unit, int)", ".[0] is int", "(int, int)"),
        ("json", ". is {a: json} and a is int", "{a: int, ...}"),
        ("{a: int}", "a > 1 or a < 0", "{a: int}"),
    ],
)
def test_a_filter_narrows_what_passes(input, source, passes):
    assert show(compile_filter(E(source), T(input), Context(resolve)).type) == passes


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("1 / (n - 6)", "division by zero"),
        ("x % 0", "division by zero"),
        ("tags[2]", "index 2 is out of range for a list of 2"),
        ("tags[-3]", "index -3 is out of range for a list of 2"),
        ("1e308 * n", "the number is too large"),
        ("sum([1e308, 1e308])", "the number is too large"),
    ],
)
def test_a_failure_is_a_clear_phrase(source, message):
    function = compile_map(E(source), ROW, Context(resolve)).function
    with pytest.raises(ArithmeticError, match=f"^{message}$"):
        function(VALUE)


@pytest.mark.parametrize(
    ("source", "codes", "words"),
    [
        ("length(tag) + 1", ["unknown-name"], "did you mean `tags`?"),
        ("lenght(s)", ["unknown-name"], "did you mean `length`?"),
        ('{a: q, a: n = "x"}', ["unknown-name", "duplicate", "type-mismatch"], "in common"),
        ('s = "a" and s = 1', ["type-mismatch"], "no value in common"),
        ('["a"] = {k: "a"}', ["type-mismatch"], "no value in common"),
        ("n = true", ["type-mismatch"], "int and bool"),
        ("n is string", ["type-mismatch"], "int and string"),
        ("contains(tags, 1)", ["type-mismatch"], "string and int"),
        ('note + "!"', ["type-mismatch"], "`??`"),
        ("j + 1", ["type-mismatch"], "narrow"),
        ("min(1)", ["type-mismatch"], "it takes (int, int)"),
        ("if n then n[0] else tags[x]", ["type-mismatch"] * 3, "must be a bool"),
        ("p[2]", ["type-mismatch"], "out of range"),
        ("[c for c in s]", ["type-mismatch"], "needs a list"),
        ("(if n > 0 then {a: 1} else {b: 1}).a", ["unknown-name"], "narrow"),
        ("-".join(["1"] * 5000), ["limit"], "nesting"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_each_mistake_makes_one_diagnostic(source, codes, words):
    with pytest.raises(CompileError) as caught:
        compile_map(E(source), ROW, Context(resolve))
    assert [diagnostic.code for diagnostic in caught.value.diagnostics] == codes
    assert words in str(caught.value)


@pytest.mark.parametrize("shape", ["[{}]", "{{a: {}}}", "-{}", "null ?? {}", "[{} for i in [1]]"])
def test_an_expression_near_the_nesting_limit_runs(shape):
    source = "."
    for _ in range(95):
        source = shape.format(f"({source})" if shape[-1] + shape[0] in ("}-", "}n") else source)
    assert "7" in repr(compile_map(E(source), INT, Context(resolve)).function(7))


def test_stages_cannot_pile_up_nesting_past_the_limit():
    type = INT
    for _ in range(100):
        type = compile_map(E("[.]"), type, Context(resolve)).type
    with pytest.raises(CompileError, match="nesting limit"):
        compile_map(E("[.]"), type, Context(resolve))


def test_many_alternatives_under_a_conjunction_do_not_multiply_the_type():
    fields = ", ".join(f"a{n}?: int, b{n}?: int" for n in range(30))
    source = " and ".join(f"(a{n} = null or b{n} = null)" for n in range(30))
    assert compile_filter(E(source), T(f"{{{fields}}}"), Context(resolve)).function({"a0": 1})


def test_a_value_that_lacks_the_field_fails_a_test_of_its_type():
    passes = compile_filter(E("n is int"), T(EVENT), Context(resolve)).function
    assert passes({"kind": "add", "n": 1})
    assert not passes({"kind": "note", "text": ""})


def test_an_input_with_no_values_gives_none():
    assert compile_map(E("{a: a.b[0] + 1, c: 2}"), NEVER, Context(resolve)).type is NEVER
    assert compile_filter(E('a = "x" or b'), NEVER, Context(resolve)).type is NEVER


def test_a_constant_is_computed_at_once():
    type, value = compile_constant(E("[i * 2 for i in [1, 2]]"), Context(resolve))
    assert (widened(type), value) == (T("[int]"), [2, 4])


@pytest.mark.parametrize(
    ("source", "words"), [(".", "no value"), ("n", "no value"), ("1 / 0", "division by zero")]
)
def test_a_constant_needs_no_input_and_cannot_fail(source, words):
    with pytest.raises(CompileError, match=words):
        compile_constant(E(source), Context(resolve))


def test_a_word_of_another_language_is_not_taken_for_a_key_of_a_map():
    with pytest.raises(CompileError, match="write `null`"):
        compile_map(E("None"), T("{[string]: int}"), Context(resolve))
