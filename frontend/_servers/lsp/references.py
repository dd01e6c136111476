"""Finds every mention of a symbol, and renames it if the programs then mean what they did."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import TypeAlias

from ..._compiler import LETTER, PACKAGED, Span, tree
from .sites import Site
from .symbols import Symbol
from .workspace import Program, Workspace, real

Place: TypeAlias = tuple[str, int]  # a real path and an offset


def site_at(program: Program, offset: int) -> Site | None:
    """The known name under the cursor, or else the one that ends at it."""
    near = (s for s in program.sites if s.word.span.start <= offset <= s.word.span.end and s.symbol)
    return min(near, key=lambda s: (s.word.span.end == offset, not s.is_short), default=None)


def places(symbol: Symbol | None) -> set[Place]:
    return {(real(span.file), span.start) for span in symbol.declared} if symbol else set()


def mentions(
    workspace: Workspace, folders: Iterable[str], symbol: Symbol
) -> Iterator[tuple[Program, list[Site]]]:
    """For each file that spells the symbol's name, the sites that mean it."""
    home = real(symbol.declared[0].file)
    programs = map(workspace.understood, workspace.mentioning(symbol.name, folders, home))
    named = {p: [site for site in p.sites if site.word.text == symbol.name] for p in programs}
    wanted = places(symbol)
    if symbol.kind in ("type", "port"):
        wanted = _with_steps(wanted, chain.from_iterable(named.values()))
    for program, sites in named.items():
        yield program, [site for site in sites if _means(site.symbol, symbol, wanted)]


def _means(found: Symbol | None, symbol: Symbol, wanted: set[Place]) -> bool:
    is_alike = found and (found.kind == "module") == (symbol.kind == "module")
    return bool(is_alike and places(found) & wanted)


def _with_steps(wanted: set[Place], sites: Iterable[Site]) -> set[Place]:
    """In `send Ask`, one word names a type and declares a port, so the two go together."""
    links: dict[Span, set[Place]] = {}
    for site in sites:
        if site.symbol and site.symbol.kind in ("type", "port"):
            links.setdefault(site.word.span, set()).update(places(site.symbol))
    for _ in range(2):  # from a port to its type, and from there to the ports of other protocols
        wanted = wanted.union(*(link for link in links.values() if link & wanted))
    return wanted


_REASONS = {
    "field": "a field's name is part of the data that a program reads and writes",
    "module": "a module takes the name of its file",
}


class Refused(Exception):
    """The text says why, to the user."""


def renameable(site: Site | None) -> Symbol:
    """Raises `Refused` if nothing at the site could have another name."""
    if site is None or site.symbol is None:
        raise Refused("there is no name here to rename")
    symbol = site.symbol
    if symbol.kind in _REASONS or not symbol.declared:
        why = _REASONS.get(symbol.kind, "it is part of the language")
        raise Refused(f"cannot rename `{symbol.name}`: {why}")
    if os.path.dirname(real(symbol.declared[0].file)) == str(PACKAGED):
        raise Refused(f"cannot rename `{symbol.name}`: it is part of the installed package")
    return symbol


def rename(
    workspace: Workspace, folders: Iterable[str], symbol: Symbol, name: str
) -> dict[str, dict[Span, str]]:
    """For each file, the new text of each span. Raises `Refused`."""
    is_number = re.fullmatch("[0-9]+(?:[eE][0-9]+)?", name)
    if is_number or not (re.fullmatch(f"{LETTER}+", name) and f"_{name}".isidentifier()):
        raise Refused(f"`{name}` is not a name: use letters, digits and `_`")
    if name == symbol.name:
        return {}
    edits: dict[Program, dict[Span, str]] = {}
    for program, sites in mentions(workspace, folders, symbol):
        _refuse_if_unsure(program, sites, symbol)
        for site in sorted(sites, key=lambda site: site.word.span.start):
            text = f"{symbol.name}: {name}" if site.is_short else name  # a key stays
            edits.setdefault(program, {})[site.word.span] = text
    after = workspace.edited({p.file: _applied(p.parses[p.file].text, edits[p]) for p in edits})
    for program in edits:
        renamed = after.understood(program.file)
        if why := _new_error(program, renamed) or _new_meaning(program, renamed, symbol.name, name):
            raise Refused(f"cannot rename `{symbol.name}` to `{name}`: {why}")
    return {program.file: spans for program, spans in edits.items()}


def _refuse_if_unsure(program: Program, sites: list[Site], symbol: Symbol) -> None:
    home = real(symbol.declared[0].file)
    own = program.parses.get(program.file)
    if own and own.damage and home in map(real, program.parses):
        where = os.path.basename(own.damage[0].problem.span.where)
        raise Refused(f"fix the syntax error at {where} first: it may hide a `{symbol.name}`")
    lets = (each for each in program.module.declarations if isinstance(each, tree.Let))
    if symbol.name == "main" and {let.name.span for let in lets} & {s.word.span for s in sites}:
        raise Refused("cannot rename `main`: a program starts there")


def _applied(text: str, edits: dict[Span, str]) -> str:
    pieces, at = list[str](), 0
    for span, new in edits.items():
        pieces += text[at : span.start], new
        at = span.end
    return "".join(pieces) + text[at:]


def _new_error(before: Program, after: Program) -> str | None:
    """A rename moves nothing to another line, so an error is known by its line and its code."""
    known = Counter((each.span.where, each.code) for each in before.diagnostics)
    causes_first = sorted(after.diagnostics, key=lambda d: d.code not in ("syntax", "duplicate"))
    for each in causes_first:
        known[each.span.where, each.code] -= 1
        if known[each.span.where, each.code] < 0 and each.severity == "error":
            return each.message
    return None


def _new_meaning(before: Program, after: Program, old_name: str, name: str) -> str | None:
    """The first name that hides another, or is hidden by one, only after the rename."""
    meanings: dict[object, object] = {}
    origins: dict[object, object] = {}
    for old, new in zip(before.sites, after.sites, strict=False):
        if old.word.text in (old_name, name) and old.symbol:
            was, now = _identity(old.symbol), _identity(new.symbol)
            is_same = meanings.setdefault(was, now) == now and origins.setdefault(now, was) == was
            if not is_same or _outline(old.symbol) != _outline(new.symbol):
                where = os.path.basename(new.word.span.where)
                return f"`{name}` at {where} would stand for something else"
    return None


def _identity(symbol: Symbol | None) -> object:
    return symbol and (symbol.kind, symbol.name, frozenset(places(symbol)))


def _outline(symbol: Symbol | None) -> object:
    """What a rename leaves as it is: a symbol's kind, and the lines that declare it."""
    return symbol and (symbol.kind, [span.where for span in symbol.declared])
