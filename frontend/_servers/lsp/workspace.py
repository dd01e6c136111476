"""The editor's open files, and a checked program for each, with the modules that it uses."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import attrs

from kernel.errors import SettingsError

from ..._compiler import (
    LETTER,
    PACKAGED,
    CompileError,
    Diagnostic,
    File,
    Files,
    Report,
    Source,
    Span,
    analyse,
    check_program,
    ir,
    read,
    read_program,
    tree,
)
from .sites import Site, Walk
from .symbols import Notes

_DECLARED = re.compile(
    rf'\b(?:let|type|const|protocol)\s+({LETTER}+)|\buse\s+(?:"[^"\n]*?)?({LETTER}+)(?:\.\w+"|"|\s|$)'
)


@attrs.frozen(eq=False, repr=False)
class Sources(Files):
    """Files on disk, except where `buffers` has a text for the real path."""

    packaged = str(PACKAGED)  # an editor must be able to open them

    buffers: Mapping[str, str] = attrs.Factory(dict)
    _missing: set[str] = attrs.field(factory=set, init=False)
    _unreadable: dict[str, str] = attrs.field(factory=dict, init=False)

    def has(self, name: str) -> bool:
        if Files.has(self, name) or real(name) in self.buffers:
            return True
        self._missing.add(name)
        return False

    def read(self, name: str) -> str:
        if real(name) in self.buffers:
            self.texts.setdefault(name, self.buffers[real(name)])
        try:
            return Files.read(self, name)
        except (CompileError, SettingsError) as problem:
            self._unreadable[name] = str(problem)
            raise

    def text_of(self, name: str) -> str:
        """Empty if there is no such file, or it is not text."""
        with suppress(CompileError, SettingsError):
            return self.read(name) if self.has(name) else ""
        return ""

    def would_read_the_same(self, now: Sources) -> bool:
        for name in (*self.texts, *self._unreadable):
            now.text_of(name)
        is_same = (self.texts, self._unreadable) == (now.texts, now._unreadable)
        return is_same and not any(map(now.has, self._missing))


def real(name: str) -> str:
    """One name for each file, however it is reached."""
    return name if "\0" in name or not os.path.isabs(name) else os.path.realpath(name)


class Program:
    """Declarations with syntax errors are left out, or else salvaged.

    `root` stands for the file's own tree.
    """

    def __init__(
        self, file: str, workspace: Workspace, salvage: bool, root: tree.Module | None = None
    ) -> None:
        self.file, self.sources = file, workspace.sources()
        self.parses: dict[str, File] = {}  # by file
        self.module = tree.Module(Span(Source(file, ""), 0, 0), ())
        self._graph: ir.Graph | None = None
        self._report = Report(index=[])

        def tree_of(text: str, name: str) -> tree.Module:
            if root and name == file:
                return root
            parsed = self.parses[name] = read(text, name, workspace.parses.get(name))
            return parsed.salvaged() if salvage else parsed.module

        with self._report.catching(), suppress(SettingsError):  # a file that is not open has gone
            self.module, used = read_program(self.sources, file, tree_of)
            self._graph = check_program(self.module, used, report=self._report)

    @cached_property
    def sites(self) -> list[Site]:
        """Those of its own file, without those that are still to be written."""
        notes = Notes(self._report.index or [])
        found = (Walk(notes, scope).sites(self.module) for scope in notes.of(self.module))
        return [site for sites in found for site in sites if site.word.span.text]

    @cached_property
    def diagnostics(self) -> list[Diagnostic]:
        """Of all its files. None blames a name for a syntax error in its declaration."""
        damage = [each for parsed in self.parses.values() for each in parsed.damage]
        lost = {a or b for each in damage for a, b in _DECLARED.findall(each.span.text)}
        kept = [each.problem for each in damage]
        warnings: Iterable[Diagnostic] = ()
        with self._report.catching():  # `sites` needs no analysis, so it has waited until now
            warnings = analyse(self._graph) if self._graph else ()
        for each in dict.fromkeys((*self._report.diagnostics, *warnings)):
            is_for_main = each.code == "unknown-name" and each.span == self.module.span
            is_lost = each.code in ("unknown-name", "config") and not lost.isdisjoint(
                re.findall(f"{LETTER}+", each.span.text)
            )
            if not (is_for_main or is_lost):  # a module needs no `main`
                kept.append(each)
        return sorted(kept, key=lambda each: (each.span.file, each.span.start))

    def use_that_reaches(self, file: str) -> Span:
        """The `use` of its own file that leads to another file, however indirectly."""
        uses = self.sources.uses
        for use in self.module.uses:
            reached = [uses.get(self.file, {}).get(use.key, "")]
            for name in reached:
                reached += {*uses.get(name, {}).values()} - {*reached, self.file}
            if file in reached:
                return use.span
        return self.module.span


@attrs.define(eq=False, repr=False)
class Workspace:
    """A file is known by its real path. A buffer that has none is known by its URI."""

    buffers: dict[str, str] = attrs.Factory(dict)
    parses: dict[str, File] = attrs.Factory(dict)  # the latest of each file in use
    _programs: dict[tuple[str, bool], Program] = attrs.Factory(dict)

    def close(self, file: str) -> None:
        self.buffers.pop(file, None)
        self._programs = {key: each for key, each in self._programs.items() if key[0] != file}
        self.parses = {n: p for each in self._programs.values() for n, p in each.parses.items()}

    def sources(self) -> Sources:
        return Sources(Path("/"), buffers=dict(self.buffers))

    def edited(self, texts: Mapping[str, str]) -> Workspace:
        """A copy in which these files have these texts."""
        return Workspace({**self.buffers, **texts}, dict(self.parses))

    def checked(self, file: str, *, salvage: bool = False) -> Program:
        """The program as it is written. It is the same object until one of its files changes."""
        program = self._programs.get((file, salvage))
        if program is None or not program.sources.would_read_the_same(self.sources()):
            program = Program(file, self, salvage)
            if file in self.buffers:
                self._programs[file, salvage] = program
                self.parses |= program.parses
        return program

    def understood(self, file: str) -> Program:
        """The program with what can be saved of each declaration that has a syntax error."""
        program = self.checked(file)
        is_damaged = any(parsed.damage for parsed in program.parses.values())
        return self.checked(file, salvage=True) if is_damaged else program

    def mentioning(self, word: str, folders: Iterable[str], beside: str) -> list[str]:
        """The files that hold `word`: open ones, those under `folders`, and those beside one."""
        names = [*self.buffers, *(name for folder in folders for name in _programs_in(folder))]
        if os.path.isabs(beside):
            names += [beside, *_programs_in(os.path.dirname(beside), deep=False)]
        sources = self.sources()
        return [file for file in dict.fromkeys(map(real, names)) if word in sources.text_of(file)]


def _programs_in(top: str, *, deep: bool = True) -> Iterator[str]:
    for folder, folders, files in os.walk(top):
        folders[:] = sorted(f for f in folders if deep and f[0] != "." and f != "node_modules")
        yield from (os.path.join(folder, f) for f in sorted(files) if f.endswith(".plumb"))
