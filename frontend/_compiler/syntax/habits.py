"""How this language says what Python and TypeScript say otherwise."""

from __future__ import annotations

import re
from collections.abc import Sequence

from ..diagnostics import CompileError, Span, error


def _table(rows: dict[str, str]) -> dict[str, str]:
    return {word: code for words, code in rows.items() for word in words.split()}


WORDS = _table({"True": "true", "False": "false", "None undefined nil": "null"})
# A key is a name, with the number of its arguments where that matters. `{all}` is all of them.
_TYPES = _table(
    {
        "str String text datetime": "string",
        "float double Number": "number",
        "integer": "int",
        "boolean Boolean": "bool",
        "Date": "date",
        "any Any unknown object": "json",
        "None undefined void": "null",
        "list List Array": "[json]",
        "dict Dict": "{{[string]: json}}",
        "list/1 List/1 Array/1 Sequence/1 set/1 Set/1": "[{0}]",
        "dict/2 Dict/2 Mapping/2 Record/2 Map/2": "{{[string]: {1}}}",
        "Optional/1": "{0} | null",
        "tuple Tuple": "({all})",
        "Union Literal": "{either}",
    }
)
_FUNCTIONS = _table(
    {
        "len": "length({all})",
        "sorted toSorted": "sort({all})",
        "reversed toReversed": "reverse({all})",
        "set": "unique({all})",
        "flat": "flatten({all})",
        "strip": "trim({all})",
        "toLowerCase": "lower({all})",
        "toUpperCase": "upper({all})",
        "startswith startsWith": "starts_with({all})",
        "endswith endsWith": "ends_with({all})",
        "replaceAll": "replace({all})",
        "includes": "contains({all})",
        "dumps stringify": "to_json({all})",
        "str/1 String/1 toString/1": 'f"{{ {0} }}"',
        "floor/1": "round(({0}) - ({0}) % 1)",
        "ceil/1": "round(({0}) + -({0}) % 1)",
        "isinstance/2": "({0} is {1})",
        "list/1": "{0}",
        "items/1 entries/1": "zip(keys({0}), values({0}))",
        "get/2 at/2": "{0}[{1}]",
        "get/3": "({0}[{1}] ?? {2})",
        "slice/2": "{0}[{1}:]",
        "slice/3 substring/3": "{0}[{1}:{2}]",
        "append/2 push/2": "[...{0}, {1}]",
        "concat/2 extend/2": "({0} + {1})",
    }
)
_LIBRARIES = ("Math", "math", "JSON", "json", "Object")
_LAMBDAS = _table(
    {
        "map": "[{e} for {x} in {xs}]",
        "filter": "[{x} for {x} in {xs} if {e}]",
        "some": "any([{e} for {x} in {xs}])",
        "every": "all([{e} for {x} in {xs}])",
        "sorted": "[{x} for _, {x} in sort([({e}, {x}) for {x} in {xs}])]",
        "min max": "{name}([({e}, {x}) for {x} in {xs}])[1]",
    }
)
# These two read a text in which one open bracket is `§`, and each closed one is a row of `_`.
_LAMBDA = re.compile(
    r"""(?<![\w.]) (?:(?P<owner>[\w.]+)\.)? (?P<name>\w+) § \s* (?:(?P<first>[^,]+),\s*key=)?
    (?:lambda\s+(?=\w+:)|(?=\w+\s*=>)) (?P<x>\w+) \s*(?::|=>)\s* (?P<e>[^,)]+)
    (?P<reverse>,\s*reverse=True)? (?:,\s*(?P<last>[^,)]+))? \)""",
    re.VERBOSE,
)
_COMPREHENSION = re.compile(r"§\s*(?P<k>[^:,}]+):\s*(?P<v>[^,}]+?)\s+(?P<loop>for\s[^}]+?)\s*}")
_CLOSED = re.compile(r'"(?:[^"\\\n]|\\.)*"|[(\[{][^§"()\[\]{}]*[)\]}]')


def write(code: str) -> str:
    """The hint that offers `code` in place of what its diagnostic points at."""
    return f"write `{code}`"


def as_type(name: str, parts: Sequence[str] = ()) -> str:
    """`name[parts]` as it is written here. An unknown name stays."""
    return _filled(_TYPES, name, [*map(as_type, parts)]) or name


def as_function(name: str, arguments: Sequence[str], *, is_method: bool, is_known: bool) -> str:
    """A hint for a call, or "". The first argument of a method is its owner."""
    if name in ("int", "float", "Number", "parseInt", "parseFloat"):
        return "`round` makes an int of a number; a text becomes one only as a cell of a table"
    if is_method and arguments[0] in _LIBRARIES:
        arguments = arguments[1:]
    elif is_method and name == "join" and arguments[0].startswith('"'):
        arguments = arguments[::-1]
    plain = f"{name}({', '.join(arguments)})" * is_known
    code = _filled(_FUNCTIONS, name, arguments) or plain
    return code and write(code)


def as_comprehension(bracket: Span) -> CompileError | None:
    """The error for a call with a lambda, or a comprehension of a dict, that opens here."""
    start = max(bracket.start - bracket.column + 1, bracket.start - 200)
    text, at = bracket.source.text[start : bracket.end + 400], bracket.start - start
    flat = f"{text[:at]}§{text[at + 1 :]}"
    while _CLOSED.search(flat):
        flat = _CLOSED.sub(lambda closed: "_" * len(closed[0]), flat)
    if not (found := _LAMBDA.search(flat) or _COMPREHENSION.match(flat, at)):
        return None
    span = Span(bracket.source, start + found.start(), start + found.end())
    part = {name: text[slice(*found.span(name))] for name in found.groupdict()}
    if "loop" in part:
        code = "[{{ key: {k}, value: {v} }} {loop}]".format(**part)
        return error("syntax", "a comprehension makes only a list", span, write(code))
    x = part["x"] = part["x"].strip("()")
    if xs := part["owner"] or part["first"] or part["last"]:
        code = _LAMBDAS.get(part["name"], "").format(xs=xs, **part)
    else:  # a stage's parameter is the incoming value
        body = re.sub(rf"""(?<![\w."]){re.escape(x)}\b(?![":])\.?""", ".", part["e"])
        code = f"{part['name']}({body})" if part["name"] in ("map", "filter") else ""
    hint = write(f"reverse({code})" if part["reverse"] else code)
    is_known = code and x.isidentifier()
    return error("syntax", "there are no functions as values", span, hint) if is_known else None


def _filled(table: dict[str, str], name: str, parts: Sequence[str]) -> str:
    code = table.get(f"{name}/{len(parts)}") or table.get(name, "")
    return code.format(*parts, all=", ".join(parts), either=" | ".join(parts))
