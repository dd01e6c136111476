"""The editor's open files, and a checked program for each."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import attrs

from kernel.errors import SettingsError

from ..._compiler import CompileError, File
from .program import Program, Sources, real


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

    def checked(self, file: str) -> Program:
        """The program as it is written. It is the same object until one of its files changes."""
        return self._program(file, salvage=False)

    def understood(self, file: str) -> Program:
        """The program with what can be saved of each declaration that has a syntax error."""
        program = self.checked(file)
        return self._program(file, salvage=True) if program.is_damaged else program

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

    def _program(self, file: str, *, salvage: bool) -> Program:
        program = self._programs.get((file, salvage))
        if program is None or not program.sources.would_read_the_same(self.sources()):
            program = Program.check(file, self.sources(), self.parses, salvage=salvage)
            if file in self.buffers:
                self._programs[file, salvage] = program
                self.parses |= program.parses
        return program


def _programs_in(top: str, *, deep: bool = True) -> Iterator[str]:
    for folder, folders, files in os.walk(top):
        folders[:] = sorted(f for f in folders if deep and f[0] != "." and f != "node_modules")
        yield from (os.path.join(folder, f) for f in sorted(files) if f.endswith(".plumb"))
