"""The editor's open files, and a checked program for each, with the modules that it uses."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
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
    Source,
    Span,
    examine,
    read_program,
    tree,
)
from .facts import Facts
from .parsing import parse
from .sites import Site, sites_of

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

    def would_read_the_same(self, now: Sources) -> bool:
        for name in (*self.texts, *self._unreadable):
            try:
                now.read(name)
            except (CompileError, SettingsError):
                continue
        is_same = (self.texts, self._unreadable) == (now.texts, now._unreadable)
        return is_same and not any(map(now.has, self._missing))


def real(name: str) -> str:
    """One name for each file, however it is reached."""
    return name if "\0" in name or not os.path.isabs(name) else os.path.realpath(name)


@attrs.frozen(eq=False, repr=False)
class Program:
    file: str
    sources: Sources
    parses: dict[str, File]  # by file
    module: tree.Module
    used: tree.Used
    _diagnose: Callable[[], tuple[Diagnostic, ...]]
    notes: list[tuple[object, ...]]

    @classmethod
    def check(
        cls,
        file: str,
        sources: Sources,
        earlier: Mapping[str, File],
        root: tree.Module | None = None,
        *,
        salvage: bool = False,
    ) -> Program:
        """Declarations with syntax errors are left out, or else salvaged.

        `earlier` has parses of other versions of the files. `root` stands for the file's own tree.
        """
        parses: dict[str, File] = {}

        def tree_of(text: str, name: str) -> tree.Module:
            if root and name == file:
                return root
            parses[name] = parse(text, name, earlier.get(name))
            return parses[name].salvaged() if salvage else parses[name].module

        empty = tree.Module(Span(Source(file, ""), 0, 0), ())
        try:
            module, used = read_program(sources, file, tree_of)
        except CompileError as failure:
            errors = failure.diagnostics
            return cls(file, sources, parses, empty, {}, lambda: errors, [])
        except SettingsError:  # a file that is not open has gone
            return cls(file, sources, parses, empty, {}, tuple, [])
        return cls(file, sources, parses, module, used, *examine(module, used))

    @cached_property
    def sites(self) -> list[Site]:
        """Those of its own file, without those that are still to be written."""
        found = sites_of(self.module, Facts.of(self.notes, self.used))
        return [site for site in found if site.span.text]

    @cached_property
    def diagnostics(self) -> list[Diagnostic]:
        """Of all its files. None blames a name for a syntax error in its declaration."""
        damage = [each for parsed in self.parses.values() for each in parsed.damage]
        lost = {a or b for each in damage for a, b in _DECLARED.findall(each.span.text)}
        kept = [each.problem for each in damage]
        for each in self._diagnose():
            is_for_main = each.code == "unknown-name" and each.span == self.module.span
            is_lost = each.code in ("unknown-name", "config") and not lost.isdisjoint(
                re.findall(f"{LETTER}+", each.span.text)
            )
            if not (is_for_main or is_lost):  # a module needs no `main`
                kept.append(each)
        return sorted(kept, key=lambda each: (each.span.file, each.span.start))

    def use_that_reaches(self, file: str) -> Span:
        """The `use` of its own file that leads to another file, however indirectly."""
        direct = self.sources.uses.get(self.file, {})
        for use in self.module.uses:
            first = direct.get(f'"{use.target}"' if use.quoted else use.target)
            if first and file in self._reached_from(first):
                return use.span
        return self.module.span

    def _reached_from(self, first: str) -> Iterator[str]:
        names = [first]
        for name in names:
            yield name
            following = self.sources.uses.get(name, {}).values()
            names += [each for each in following if each not in names and each != self.file]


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
            program = Program.check(file, self.sources(), self.parses, salvage=salvage)
            if file in self.buffers:
                self._programs[file, salvage] = program
                self.parses |= program.parses
        return program

    def understood(self, file: str) -> Program:
        """The program with what can be saved of each declaration that has a syntax error."""
        program = self.checked(file)
        is_damaged = any(parsed.damage for parsed in program.parses.values())
        return self.checked(file, salvage=True) if is_damaged else program

    def mentioning(self, word: str, folders: Iterable[str], beside: str) -> Iterator[str]:
        """The files that hold `word`: open ones, those under `folders`, and those beside one."""
        names = [*self.buffers, *(name for folder in folders for name in _programs_in(folder))]
        if os.path.isabs(beside):
            names += [beside, *_programs_in(os.path.dirname(beside), deep=False)]
        sources = self.sources()
        for file in dict.fromkeys(map(real, names)):
            try:
                if sources.has(file) and word in sources.read(file):
                    yield file
            except (CompileError, SettingsError):  # it is not text, so it mentions nothing
                continue


def _programs_in(top: str, *, deep: bool = True) -> Iterator[str]:
    for folder, folders, files in os.walk(top):
        folders[:] = sorted(f for f in folders if deep and f[0] != "." and f != "node_modules")
        yield from (os.path.join(folder, f) for f in sorted(files) if f.endswith(".plumb"))
