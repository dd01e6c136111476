"""Finds every mention of a symbol, and renames it if the programs then mean what they did."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import TypeAlias

import attrs

from ..._compiler import LETTER, PACKAGED, Diagnostic, tree
from .sites import Site
from .symbols import Symbol
from .workspace import Program, Workspace, real

Place: TypeAlias = tuple[str, int]  # a real path and an offset


def site_at(program: Program, offset: int) -> Site | None:
    """The known name under the cursor, or else the one that ends at it."""
    near = [s for s in program.sites if s.span.start <= offset <= s.span.end and s.symbol]
    return min(near, key=lambda site: (site.span.end == offset, not site.is_short), default=None)


def places(symbol: Symbol | None) -> set[Place]:
    return {(real(span.file), span.start) for span in symbol.declared} if symbol else set()


def mentions(
    workspace: Workspace, folders: Iterable[str], symbol: Symbol
) -> Iterator[tuple[Program, list[Site]]]:
    """For each file that spells the symbol's name, the sites that mean it."""
    home = real(symbol.declared[0].file)
    programs = list(map(workspace.understood, workspace.mentioning(symbol.name, folders, home)))
    wanted = places(symbol)
    if symbol.kind in ("type", "port"):
        wanted = _with_steps(wanted, symbol.name, programs)
    for program in programs:
        named = (site for site in program.sites if site.name == symbol.name)
        yield program, [site for site in named if _means(site.symbol, symbol, wanted)]


def _means(found: Symbol | None, symbol: Symbol, wanted: set[Place]) -> bool:
    is_alike = found and (found.kind == "module") == (symbol.kind == "module")
    return bool(is_alike and places(found) & wanted)


def _with_steps(wanted: set[Place], name: str, programs: list[Program]) -> set[Place]:
    """In `send Ask`, one word names a type and declares a port, so the two go together."""
    links: list[set[Place]] = []
    for program in programs:
        by_start: dict[int, set[Place]] = {}
        for site in program.sites:
            if site.name == name and site.symbol and site.symbol.kind in ("type", "port"):
                by_start.setdefault(site.span.start, set()).update(places(site.symbol))
        links += by_start.values()
    for _ in range(2):  # from a port to its type, and from there to the ports of other protocols
        wanted = wanted.union(*(link for link in links if link & wanted))
    return wanted


_REASONS = {
    "field": "a field's name is part of the data that a program reads and writes",
    "module": "a module takes the name of its file",
}


class Refused(Exception):
    """The text says why, to the user."""


@attrs.frozen
class Edit:
    start: int
    end: int
    text: str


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
) -> dict[str, list[Edit]]:
    """The edits of each file. Raises `Refused`."""
    if not (re.fullmatch(f"{LETTER}+", name) and f"_{name}".isidentifier()) or _is_number(name):
        raise Refused(f"`{name}` is not a name: use letters, digits and `_`")
    if name == symbol.name:
        return {}
    found = list(mentions(workspace, folders, symbol))
    for program, sites in found:
        _refuse_if_unsure(program, sites, symbol)
    found = [(program, sites) for program, sites in found if sites]
    edits = {program.file: _edits(sites, name) for program, sites in found}
    texts = {p.file: _applied(p.parses[p.file].text, edits[p.file]) for p, _ in found}
    after = workspace.edited(texts)
    for program, _ in found:
        renamed = after.understood(program.file)
        if problem := _new_error(program, renamed):
            raise Refused(f"cannot rename `{symbol.name}` to `{name}`: {problem.message}")
        if changed := _new_meaning(program, renamed, {symbol.name, name}):
            where = f"{os.path.basename(changed.span.file)}:{changed.span.line}"
            raise Refused(
                f"cannot rename `{symbol.name}` to `{name}`: "
                f"`{name}` at {where} would stand for something else"
            )
    return edits


def _is_number(name: str) -> bool:
    return bool(re.fullmatch("[0-9]+(?:[eE][0-9]+)?", name))


def _refuse_if_unsure(program: Program, sites: list[Site], symbol: Symbol) -> None:
    home = real(symbol.declared[0].file)
    own = program.parses.get(program.file)
    if own and own.damage and home in map(real, program.parses):
        problem = own.damage[0].problem.span
        where = f"{os.path.basename(problem.file)}:{problem.line}"
        raise Refused(f"fix the syntax error at {where} first: it may hide a `{symbol.name}`")
    lets = (each for each in program.module.declarations if isinstance(each, tree.Let))
    if symbol.name == "main" and {let.name.span for let in lets} & {site.span for site in sites}:
        raise Refused("cannot rename `main`: a program starts there")


def _edits(sites: list[Site], name: str) -> list[Edit]:
    """In `{ old }` the key stays: `{ old: new }`."""
    edits = (
        Edit(s.span.start, s.span.end, f"{s.name}: {name}" if s.is_short else name) for s in sites
    )
    return sorted(set(edits), key=lambda edit: edit.start)


def _applied(text: str, edits: list[Edit]) -> str:
    pieces, at = list[str](), 0
    for edit in edits:
        pieces += text[at : edit.start], edit.text
        at = edit.end
    return "".join(pieces) + text[at:]


def _new_error(before: Program, after: Program) -> Diagnostic | None:
    """A rename moves nothing to another line, so an error is known by its line and its code."""
    known = Counter((each.span.where, each.code) for each in before.diagnostics)
    causes_first = sorted(after.diagnostics, key=lambda d: d.code not in ("syntax", "duplicate"))
    for each in causes_first:
        known[each.span.where, each.code] -= 1
        if known[each.span.where, each.code] < 0 and each.severity == "error":
            return each
    return None


def _new_meaning(before: Program, after: Program, names: set[str]) -> Site | None:
    """The first name that hides another, or is hidden by one, only after the rename."""
    meanings: dict[object, object] = {}
    origins: dict[object, object] = {}
    for old, new in zip(before.sites, after.sites, strict=False):
        if old.name in names and old.symbol:
            was, now = _identity(old.symbol), _identity(new.symbol)
            is_same = meanings.setdefault(was, now) == now and origins.setdefault(now, was) == was
            if not is_same or _outline(old.symbol) != _outline(new.symbol):
                return new
    return None


def _identity(symbol: Symbol | None) -> object:
    return symbol and (symbol.kind, symbol.name, frozenset(places(symbol)))


def _outline(symbol: Symbol | None) -> object:
    """What a rename leaves as it is: a symbol's kind, and the lines that declare it."""
    return symbol and (symbol.kind, [span.where for span in symbol.declared])
