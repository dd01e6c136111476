"""Finds what may stand at the cursor, by checking the program with a made-up name there."""

from __future__ import annotations

import re

import attrs

from kernel._types import show_key

from ..._compiler import (
    DECLARATIONS,
    EXPRESSION_WORDS,
    LETTER,
    CompileError,
    normalised,
    tree,
)
from .parsing import parse
from .symbols import Symbol, keywords
from .workspace import Program, Workspace

_HOLE = "_0cursor0_"
_WORD = re.compile(f"{LETTER}*")


@attrs.frozen(eq=False, repr=False)
class Offer:
    start: int  # of the word so far, which a choice replaces
    choices: list[tuple[Symbol, str]]  # each with the text to put in


def complete(workspace: Workspace, file: str, offset: int) -> Offer:
    text = normalised(workspace.buffers[file])
    line = text[text.rfind("\n", 0, offset) + 1 : offset]
    start, end = offset - _word_length(line[::-1], 0), offset + _word_length(text, offset)
    try:
        parsed = parse(text[:start] + _HOLE + text[end:], file, workspace.parses.get(file))
    except CompileError:  # it is too long
        return Offer(start, [])
    if len(line) == offset - start and any(
        each.problem.span.start == start and "`type`" in each.problem.message
        for each in parsed.damage
    ):
        return Offer(start, [(word, word.name) for word in keywords(DECLARATIONS)])
    module = _outline(parsed.salvaged(), start)
    program = Program.check(file, workspace.sources(), workspace.parses, module, salvage=True)
    found: dict[str, tuple[Symbol, str]] = {}
    for site in program.sites:
        if site.name != _HOLE or site.span.start != start:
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


def _outline(module: tree.Module, at: int) -> tree.Module:
    """The module without the bodies of the other processes, which take most of a check's time."""
    declarations = list(module.declarations)
    for place, each in enumerate(declarations):
        if isinstance(each, tree.Let) and not each.span.start <= at < each.span.end:
            if isinstance(each.body, tree.Plumb):
                declarations[place] = attrs.evolve(
                    each, body=attrs.evolve(each.body, statements=())
                )
            elif isinstance(each.body, tree.Stage):
                declarations[place] = attrs.evolve(each, body=attrs.evolve(each.body, arguments=()))
    return attrs.evolve(module, declarations=tuple(declarations))


def _word_length(text: str, at: int) -> int:
    word = _WORD.match(text, at)
    return len(word[0]) if word else 0
