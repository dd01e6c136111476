"""Finds what may stand at the cursor, by checking the program with a made-up name there."""

from __future__ import annotations

import re
from typing import NamedTuple

import attrs

from kernel._types import show_key

from ..._compiler import (
    DECLARATIONS,
    EXPRESSION_WORDS,
    LETTER,
    CompileError,
    normalised,
    read,
    tree,
)
from .symbols import Symbol, keywords
from .workspace import Program, Workspace

_HOLE = "_0cursor0_"
_GAP = re.compile(rf"(?!{LETTER})")  # where a word ends


class Offer(NamedTuple):
    start: int  # of the word so far, which a choice replaces
    choices: list[tuple[Symbol, str]]  # each with the text to put in


def complete(workspace: Workspace, file: str, offset: int) -> Offer:
    text = normalised(workspace.buffers[file])
    line = text[text.rfind("\n", 0, offset) + 1 : offset]
    start = offset - next(_GAP.finditer(line[::-1])).start()
    end = next(_GAP.finditer(text, offset)).start()
    try:
        parsed = read(text[:start] + _HOLE + text[end:], file, workspace.parses.get(file))
    except CompileError:  # it is too long
        return Offer(start, [])
    if len(line) == offset - start and any(
        each.problem.span.start == start and "`type`" in each.problem.message
        for each in parsed.damage
    ):
        return Offer(start, [(word, word.name) for word in keywords(DECLARATIONS)])
    module = parsed.salvaged()
    kept = (d if d.span.start <= start < d.span.end else _emptied(d) for d in module.declarations)
    program = Program(file, workspace, salvage=True, root=tree.Module(module.span, tuple(kept)))
    found: dict[str, tuple[Symbol, str]] = {}
    for site in program.sites:
        if site.word.text != _HOLE or site.word.span.start != start:
            continue
        table = list(site.table())
        if site.symbol and site.symbol.kind not in ("field", "port"):
            return Offer(start, [])  # a new name is being declared
        is_bare = any(symbol.kind == "function" for symbol in table)
        for symbol in table:
            found.setdefault(symbol.name, (symbol, _spelling(symbol, is_bare)))
        if table and table[0].kind == "setting":  # `{ name }` is also a value, but seldom meant so
            break
    return Offer(start, [choice for name, choice in found.items() if name not in ("", _HOLE)])


def _spelling(symbol: Symbol, is_bare: bool) -> str:
    """`is_bare` is for the start of an operand, where a field that is no plain name needs a dot."""
    if symbol.kind != "field":
        return symbol.name
    key = show_key(symbol.name)
    return f".{key}" if is_bare and (key != symbol.name or key in EXPRESSION_WORDS) else key


def _emptied(syntax: tree.Declaration) -> tree.Declaration:
    """The bodies of the other processes would take most of a check's time."""
    match syntax:
        case tree.Let(body=tree.Plumb(span, parameters)):
            return attrs.evolve(syntax, body=tree.Plumb(span, parameters, ()))
        case tree.Let(body=tree.Stage(span, word)):
            return attrs.evolve(syntax, body=tree.Stage(span, word, ()))
    return syntax
