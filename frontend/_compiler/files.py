"""What a program is made of: its source, modules and prompts, and the user's choices."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import attrs

from kernel._types import Json
from kernel.errors import SettingsError

from .diagnostics import Source, Span, error
from .editions import EDITION
from .syntax.limits import SOURCE_BYTES, too_long

PACKAGED = Path(__file__).resolve().with_name("packaged")  # the modules that any program can use


class Written(str):
    """A value from a command line: the type of its constant says how to read it."""

    __slots__ = ()


@attrs.frozen
class Choices:
    """What a user decides about a program from outside its source."""

    main: str = "main"
    set: Mapping[str, Json] = attrs.Factory(dict)  # values for constants


@attrs.frozen(eq=False, repr=False)
class Files:
    """Reads each file once, so that a program stays what it was when it was loaded."""

    # Stands for `PACKAGED` in names, so that what is stored does not depend on the installation.
    packaged: ClassVar[str] = "<plumb>"

    folder: Path = attrs.Factory(Path.cwd)  # where relative names start
    texts: dict[str, str] = attrs.Factory(dict)
    uses: dict[str, dict[str, str]] = attrs.Factory(dict)  # by file: what each `use` led to
    on_disk: bool = True  # if not, `texts` and `uses` are all there is
    move: tuple[str, Path] | None = None  # a folder as the names have it, and where it is now
    choices: Choices = attrs.Factory(Choices)
    edition: int = EDITION  # of the language that they are written in

    @classmethod
    def sealed(cls, texts: Mapping[str, str]) -> Files:
        """These texts and nothing else: `use` and `prompts` cannot reach the disk."""
        return cls(texts=dict(texts), on_disk=False)

    @classmethod
    def from_bundle(cls, bundle: Mapping[str, Any], folder: str | os.PathLike[str]) -> Files:
        """Sealed. Python stages and MCP commands start from `folder`."""
        start = Path(folder).absolute()
        choices = Choices(**bundle.get("choices", {}))
        texts, uses = dict(bundle["texts"]), dict(bundle["uses"])
        return cls(start, texts, uses, False, None, choices, bundle.get("edition", 1))

    def as_recorded(self, bundle: Mapping[str, Any]) -> Files:
        """With the edition and the packaged modules of `bundle`, which an upgrade may change."""
        then = Files.from_bundle(bundle, self.folder)
        kept = {name: text for name, text in then.texts.items() if self._is_packaged(name)}
        return attrs.evolve(self, texts=self.texts | kept, edition=then.edition)

    def moved(self, name: str, folder: Path) -> Files:
        """The same files, when the one called `name` is in `folder` now."""
        return attrs.evolve(self, move=(os.path.dirname(name) or os.curdir, folder))

    def folder_of(self, name: str) -> Path:
        if self.move is None:
            return (self.folder / name).parent
        return (self.move[1] / os.path.relpath(name, self.move[0])).parent

    def bundle(self) -> dict[str, Any]:
        """Every file read so far, as JSON data. Prompts are read when a program is lowered."""
        uses = {name: dict(found) for name, found in self.uses.items()}
        chosen = {} if self.choices == Choices() else {"choices": attrs.asdict(self.choices)}
        return {"texts": dict(self.texts), "uses": uses, "edition": self.edition, **chosen}

    def has(self, name: str) -> bool:
        return (self.on_disk or self._is_packaged(name)) and os.path.isfile(self._path(name))

    def _is_packaged(self, name: str) -> bool:
        return os.path.dirname(name) == self.packaged

    def _path(self, name: str) -> Path:
        return PACKAGED / os.path.basename(name) if self._is_packaged(name) else self.folder / name

    def read(self, name: str) -> str:
        """Raises `SettingsError` if there is no such file, and `CompileError` if it is not text."""
        if name not in self.texts:
            if not (self.on_disk or self.has(name)):
                raise SettingsError(f"cannot read {name}: it was not sent with the program")
            try:
                with self._path(name).open("rb") as file:
                    data = file.read(SOURCE_BYTES + 1)
            except (OSError, ValueError) as problem:
                why = problem.strerror if isinstance(problem, OSError) else problem
                raise SettingsError(f"cannot read {name}: {why}") from None
            self.texts[name] = decode_source(name, data)
        return self.texts[name]


def decode_source(name: str, data: bytes) -> str:
    if len(data) > SOURCE_BYTES:
        raise too_long(Span(Source(name, ""), 0, 0))
    try:
        text = data.decode("utf-8-sig")
        end = text.find("\0")  # UTF-16 without a byte-order mark decodes, to nonsense
    except UnicodeDecodeError as problem:
        text = problem.object[: problem.start].decode()
        end = len(text)
    if end >= 0:
        place = Span(Source(name, text[:end]), end, end)
        raise error("syntax", "this file is not UTF-8 text", place, "save it as UTF-8")
    return text
