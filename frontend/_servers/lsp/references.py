"""Finds the name at a place, and every other mention of what it stands for."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TypeAlias

from .program import Program, real
from .sites import Site
from .symbols import Symbol
from .workspace import Workspace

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
