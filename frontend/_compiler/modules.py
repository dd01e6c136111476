"""Reads a program's source, and that of each module that it reaches."""

from __future__ import annotations

import os
from collections.abc import Callable

import attrs

from kernel.errors import SettingsError

from .diagnostics import CompileError, error
from .editions import migrated, respaced
from .files import Files
from .syntax import tree
from .syntax.limits import SOURCE_BYTES, too_long
from .syntax.parser import normalised, read


def parse(text: str, file: str) -> tree.Module:
    return read(text, file).sound()


def read_program(
    files: Files, name: str, parse: Callable[[str, str], tree.Module] = parse
) -> tuple[tree.Module, tree.Used]:
    """The file's tree, and what each `use` leads to.

    A module that cannot be read does not raise: the checker reports it among the other errors.
    """
    reader = _Reader(files, parse)
    main = reader.read(name)
    used: dict[tree.Use, tree.Module | CompileError] = {}
    for module in reader.modules:  # grows as they are found
        for use in module.uses:
            try:
                used[use] = reader.follow(use)
            except CompileError as failure:
                used[use] = failure
            if reader.size > SOURCE_BYTES:
                raise too_long(use.span, "the files of a program count together")
    return main, used


@attrs.define(eq=False, repr=False)
class _Reader:
    files: Files
    parse: Callable[[str, str], tree.Module]
    modules: list[tree.Module] = attrs.Factory(list)
    size: int = 0
    _parsed: dict[str, tree.Module | CompileError] = attrs.Factory(dict)
    _names: dict[str, str] = attrs.Factory(dict)  # by real path, so that one file is one module

    def read(self, name: str) -> tree.Module:
        if name not in self._parsed:
            try:
                text = self.files.read(name)
                if self.files.on_disk:
                    self._names[self._real(name)] = name
                self.size += len(text.encode(errors="replace"))
                if self.modules and self.size > SOURCE_BYTES:
                    text = ""  # it is about to be refused, and parsing it would take seconds
                if self.files.edition <= 2:
                    text = respaced(normalised(text))
                module = self.parse(text, name)
                edition = self.files.edition
                self.modules.append(migrated(module, edition) if edition <= 2 else module)
                self._parsed[name] = self.modules[-1]
            except CompileError as failure:
                self._parsed[name] = failure
        if isinstance(parsed := self._parsed[name], CompileError):
            raise CompileError(parsed.diagnostics)
        return parsed

    def follow(self, use: tree.Use) -> tree.Module:
        found = self.files.uses.setdefault(use.span.file, {})
        if use.key not in found:
            found[use.key] = self._find(use)
        try:
            return self.read(found[use.key])
        except SettingsError as problem:
            raise error("unknown-name", str(problem), use.span) from None

    def _find(self, use: tree.Use) -> str:
        folders = [os.path.dirname(use.span.file)]
        file = use.target if use.quoted else f"{use.target}.plumb"
        if not use.quoted:
            folders += filter(None, os.environ.get("PLUMB_PATH", "").split(os.pathsep))
        names = [os.path.join(folder, file) for folder in folders]
        packaged = f"{self.files.packaged}/{file}"
        has_packaged = not use.quoted and self.files.has(packaged)
        for name in names:
            # A program that is itself called patterns.plumb means the packaged one.
            if self.files.has(name) and not (has_packaged and name == use.span.file):
                real, short = self._real(name), os.path.normpath(name)
                # After a symbolic link, `..` does not lead back.
                return self._names.get(real, short if self._real(short) == real else name)
        if has_packaged:
            return packaged
        if not self.files.on_disk:
            message = "this program came without its files, so it cannot `use` one"
            raise error("unknown-name", message, use.span, "copy the module's declarations here")
        if not use.quoted:
            hint = f"looked for {', '.join(names)}\nadd its folder to PLUMB_PATH, or quote its path"
        elif self.files.has(f"{self.files.packaged}/{use.name}.plumb"):
            hint = f"there is no file {names[0]}; for the packaged module, write `use {use.name}`"
        elif self.files.has(f"{names[0]}.plumb"):
            hint = f'did you mean "{file}.plumb"?'
        else:
            hint = f"there is no file {names[0]}; a path starts from the file that names it"
        raise error("unknown-name", f"there is no module `{use.name}`", use.span, hint)

    def _real(self, name: str) -> str:
        return os.path.realpath(self.files.folder / name)
