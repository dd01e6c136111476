"""How this language says what Python and TypeScript say otherwise."""

from __future__ import annotations

from collections.abc import Sequence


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


def _filled(table: dict[str, str], name: str, parts: Sequence[str]) -> str:
    code = table.get(f"{name}/{len(parts)}") or table.get(name, "")
    return code.format(*parts, all=", ".join(parts), either=" | ".join(parts))
