"""Says what a name is, in the notation of the language."""

from __future__ import annotations

import json
from collections.abc import Iterable

from kernel._types import NEVER, Field, Type, options, show, show_key, union

from ..._compiler import FUNCTIONS, SETTINGS, Definition, Span, tree

_MOST = 2000  # characters of source
_UNKNOWN = "?"  # a type that has an error
_NOT_CONSTANTS = {
    "message": "an expression over the input",
    "tools": "a list of tools",
    "process": "the name of a process",
}


def typed(name: str, type: Type | None) -> str:
    return f"{name} : {_shown(type)}"


def port(name: str, type: Type | None) -> str:
    return f"{name} : {_stream(type)}"


def side(types: Iterable[Type | None]) -> str:
    """One side of a signature, or what crosses a `;`."""
    streams = list(map(_stream, types))
    return streams[0] if len(streams) == 1 else f"({', '.join(streams)})"


def stage(word: str, inputs: Iterable[Type], outputs: Iterable[Type]) -> str:
    return f"{word} : {side(inputs)} -> {side(() if word == 'discard' else outputs)}"


def process(definition: Definition) -> str:
    """The signature as it is written, and then with its types spelt out if that differs."""
    let = definition.let
    if isinstance(let.body, tree.Protocol | tree.Parameter):
        return as_written(let.span)
    written = as_written(let.span.to(let.outputs.span))
    if definition.misshapen:
        return written
    sides = definition.inputs.values(), definition.outputs.values()
    if definition.word == "tool":
        full = " -> ".join(_shown(*types) for types in sides)
    else:
        full = " -> ".join(map(side, sides))
    body = let.body.function.text if isinstance(let.body, tree.Call) else definition.word
    is_plain = "".join(full.split()) in "".join(written.split())
    return f"{written} = {body}" + ("" if is_plain else f"\n# {full}")


def constant(syntax: tree.Const, type: Type | None) -> str:
    head = typed(f"const {syntax.name.text}", type)
    return f"{_comments_above(syntax.span)}{head} = {_clipped(syntax.value.span.text)}"


def built_in_type(name: str, type: Type) -> str:
    return name if show(type) == name else f"type {name} = {show(type)}"


def field(alternatives: list[Field]) -> str:
    first = alternatives[0]
    name = show_key(first.name) + "?" * any(each.optional for each in alternatives)
    said = f" {json.dumps(first.description, ensure_ascii=False)}" if first.description else ""
    return f"{name}: {_shown(union(each.type for each in alternatives))}{_clipped(said)}"


def function(name: str) -> str:
    lines = []
    for meaning in FUNCTIONS[name]:
        takes = ", ".join(map(show, meaning.parameters))
        lines.append(f"{name}({takes}) -> {show(meaning.type(meaning.parameters))}")
    return "\n".join(lines)


def setting(word: str, name: str) -> str:
    kind = SETTINGS[word][name]
    return f"{name}: {kind.description if kind else _NOT_CONSTANTS[name]}"


def as_written(span: Span) -> str:
    return _comments_above(span) + _clipped(span.text)


def _comments_above(span: Span) -> str:
    text, starts = span.source.text, span.source.line_starts
    first = last = span.line - 1
    if text[starts[last] : span.start].strip():
        return ""
    while first and text[starts[first - 1] : starts[first]].lstrip().startswith("#"):
        first -= 1
    lines = text[starts[first] : starts[last]].split("\n")[:-1]
    return "".join(f"{_clipped(line.strip())}\n" for line in lines[-20:])


def _clipped(text: str) -> str:
    return text if len(text) <= _MOST else f"{text[:_MOST]}..."


def _shown(type: Type | None) -> str:
    return _UNKNOWN if type is None or type is NEVER else show(type)


def _stream(type: Type | None) -> str:
    return f"!({show(type)})" if type and options(type)[1:] else f"!{_shown(type)}"
