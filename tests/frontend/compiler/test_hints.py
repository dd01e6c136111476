"""A hint that offers code leads to a program that compiles."""

import re

import pytest

from frontend._compiler import CompileError
from frontend._compiler.syntax import habits
from tests.frontend.compiler.support import failure, graph

INPUT = """{
  n: int, x: number, s: string, ok: bool, xs: [int], ws: [string], rows: [[int]],
  m: {[string]: int}, note?: string, flag?: bool, inner?: { a: int }
}"""
EXPRESSIONS = [
    *habits.WORDS,
    "if ok then 1 elif n > 0 then 2 else 3",
    *[r'matches(s, r"\d+")', r'matches(s, r"""\w"\.""")'],
    *['note or "x"', 's || "x"', "xs or [1]", "s == 'a'", "isinstance(note, str)", "len(m)"],
    *[
        "[c for c in s]",
        "[k for k in m]",
        "enumerate(s)",
        'join(xs, ",")',
        "sum(i > 0 for i in xs)",
    ],
    *[
        "n if ok else 0",
        "ok ? n : 0",
        "n > 1 ? 1 : n > 0 ? 2 : 3",
        "[1 if i > 0 else 0 for i in xs]",
    ],
    *["!ok", "!ok && !(n > 1)", "!ok == ok", "ok & ok", "note is None", "note is not None"],
    *["s is not str", "{ **m, a: 1 }", "[*xs, 1]", "max(1, 2, n)", "xs.length", "s.length > 1"],
    *["[i for i, w in ws]", "[a for (a, b) in zip(xs, ws)]", "[i for i of xs]"],
    *["[i for row in rows for i in row if i > 0]", "sum(i for row in rows for i in row)"],
    *(f"if {value} then 1 else 0" for value in ["s", "n", "xs", "note", "flag", "inner", "not s"]),
    *['", ".join(ws)', 'ws.join(", ")', "s.strip().lower()", 's.split(",")[0].upper()'],
    *["Math.max(n, 1)", "Math.abs(n)", "Object.keys(m)", "m.keys()", "lenght(xs)", "nott"],
    *["len(xs)", "sorted(xs)", "xs.toSorted()", "reversed(xs)", "xs.toReversed()", "list(set(xs))"],
    *["rows.flat()", "s.toLowerCase()", "s.toUpperCase()", "xs.includes(1)", "json.dumps(m)"],
    *(f's.{name}("a")' for name in ["startswith", "startsWith", "endswith", "endsWith"]),
    *['s.replaceAll("a", "b")', "JSON.stringify(m)", "str(n)", "String(n)", "n.toString()"],
    *["Math.floor(x / 2)", "math.ceil(x - 1)", "[k for k, v in m.items()]", "Object.entries(m)"],
    *['m.get("a")', 'm.get("a", 0) + 1', "xs.at(-1)", "xs.slice(1)", "xs.slice(0, 2)"],
    *["s.substring(0, 2)", "xs.append(1)", "xs.push(1)", "xs.concat(xs)", "xs.extend(xs)"],
    *["lambda v: v.n + length(v.xs)", "v => v", "(v) => { v: v.s }", "list(map(lambda i: -i, xs))"],
    *["filter(lambda i: i > 0, xs)", "xs.map(i => i + 1)", "xs[1:].filter((i) => i > n)"],
    *["sorted(ws, key=lambda w: len(w), reverse=True)", "max(rows, key=lambda row: row[0])"],
    *["xs.some(i => i > 0)", "xs.every(i => i > 0)"],
    *["{w: len(w) for w in ws}", "{k.lower(): v for k, v in m.items() if v > 0}"],
    *['{f"{i}": [i] for i in xs}'],
]
TYPES = [
    *(name for name in habits._TYPES if name.isalpha() and "{all}" not in habits._TYPES[name]),
    *(f"{name[:-2]}[str]" for name in habits._TYPES if name.endswith("/1")),
    *(f"{name[:-2]}<string, float>" for name in habits._TYPES if name.endswith("/2")),
    *["tuple[int, str]", "Tuple[int, int]", "Union[int, None]", 'Literal["a", "b"]', "string[]"],
    *["{ a: int }[]", "(int | string)[]", "list[dict[str, Any]]", "A & { b: int } & B", "string?"],
    *["{ a: int; b: int; }", "{ [key: string]: int }", "strng"],
]
TYPES = [type for type in TYPES if type not in ("Union", "Literal")]


def mended(source):
    """Put the first hint's code in place of what it points at, until the program compiles."""
    for _ in range(5):
        try:
            graph(source)
        except CompileError as problem:
            first = problem.diagnostics[0]
            offer = re.fullmatch(r"(?:write|did you mean) `(.*)`\??", first.hint, re.DOTALL)
            assert offer, str(problem)
            source = source[: first.span.start] + offer[1] + source[first.span.end :]
        else:
            return source
    raise AssertionError(f"the hints lead nowhere: {source}")


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_the_hints_mend_an_expression(expression):
    source = f"let main : !{INPUT} -> !json = map({expression})"
    assert mended(source) != source


@pytest.mark.parametrize("type", TYPES)
def test_the_hints_mend_a_type(type):
    source = f"type A = {{ a: int }} type B = A type T = {type} let main : !T -> !json = id"
    assert mended(source) != source


@pytest.mark.parametrize(
    ("mistake", "mend"),
    [
        ('lambda v: v.s + "v"', '.s + "v"'),
        ("filter(lambda i: i > n, xs)", "[i for i in xs if i > n]"),
        ("min(ws, key=lambda w: w[1:])", "min([(w[1:], w) for w in ws])[1]"),
        ("{w: n for w in ws if ok}", "[{ key: w, value: n } for w in ws if ok]"),
    ],
)
def test_a_lambda_or_a_dict_comprehension_keeps_its_meaning(mistake, mend):
    source = f"let main : !{INPUT} -> !json = map(§)"
    assert mended(source.replace("§", mistake)) == source.replace("§", mend)


@pytest.mark.parametrize("call", ["xs.map((x, place) => x)", "xs.reduce(x => x)"])
def test_no_code_is_offered_for_a_lambda_whose_meaning_is_unknown(call):
    (problem,) = failure(f"let main : !{INPUT} -> !json = map({call})").diagnostics
    assert problem.hint.startswith("there are no functions as values")


def test_each_function_of_another_language_is_tried():
    called = set(re.findall(r"(\w+)\(", " ".join(EXPRESSIONS)))
    assert {name.partition("/")[0] for name in habits._FUNCTIONS} <= called


def body(chains):
    return f"let main : !int -> !json = plumb(input, output) {{ {chains} }}"


@pytest.mark.parametrize(
    ("template", "mistake"),
    [
        ("const a = 1 let main : !{ a: int } -> !int = map(§)", "a"),
        ("let main : !{[string]: int} -> !json = map(.§)", "city"),
        ("let main : !({ a: int } | { b: int }) -> !json = map(if § then a else 0)", "true"),
        ("let main : !json -> !json = map(if § then a else 0)", "true"),
        ("let main : !{ b: int } -> !json = map(§)", '"a" + b'),
        ("let main : !{ a: int, b: int } -> !json = map(§)", "a // b"),
        ("let main : !{ xs: [{ key: int }] } -> !json = map(§)", "sort(xs)"),
        ("let main : !§ -> !json = id", "{[int]: T}"),
        (
            body("let a : !int -> !int = id let b : !int -> !int = id input ; § ; merge ; output"),
            "a ⊗ b",
        ),
        (body("let f : !json -> !json = id input ; § ; with(a: f) ; output"), "id"),
    ],
)
def test_a_hints_example_fits_where_it_is_meant_to_go(template, mistake):
    template += " type T = int"
    hint = failure(template.replace("§", mistake)).diagnostics[0].hint
    assert graph(template.replace("§", re.findall(r"`(.*?)`", hint)[0]))
