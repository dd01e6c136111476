"""The program in a journal, and the settings that its recorded order depends on."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import TYPE_CHECKING, Any

import attrs

from kernel.journal import JournalError
from kernel.journal._store import Store, from_json, open_store, to_json

from ..settings import Cast, Options

if TYPE_CHECKING:
    from ..program import Program


@attrs.frozen
class Header:
    name: str
    files: dict[str, Any]
    provider: str
    scripted: bool
    bound: list[str]
    overlap: bool
    each: bool

    @classmethod
    def of(cls, program: Program, options: Options) -> Header:
        """The program must have been lowered, so that its prompts are read."""
        cast = Cast.of(options)
        return cls(
            program._name,
            program._files.bundle(),
            cast.provider or "anthropic",
            cast.scripted,
            sorted(cast.bind),
            bool(options.get("overlap")),
            bool(options.get("each")),
        )

    @classmethod
    def read(cls, store: Store) -> Header | None:
        rows = store.query("SELECT value FROM meta WHERE key = 'program'")
        return from_json(rows[0][0], cls) if rows else None

    def _texts(self) -> dict[str, str]:
        """By names that do not depend on where the command was run."""
        folder = os.path.dirname(self.name) or "."
        return {
            "" if name == self.name else os.path.relpath(name, folder): text.replace("\r\n", "\n")
            for name, text in self.files["texts"].items()
        }

    def difference(self, now: Header) -> str | None:
        texts = now._texts()
        for name, text in self._texts().items():
            if texts[name] != text if name in texts else text not in texts.values():
                return f"{name or 'the program'} has changed"
        flags = {"--script": "scripted", "--overlap": "overlap", "--each": "each"}
        for flag, field in flags.items():
            if getattr(self, field) != getattr(now, field):
                return f"it was recorded with{'' if getattr(self, field) else 'out'} {flag}"
        if self.provider != now.provider and not self.scripted:
            return f"it was recorded with --provider {self.provider}"
        if self.bound != now.bound:
            return f"it was recorded with bind for {', '.join(self.bound) or 'nothing'}"
        return None


@asynccontextmanager
async def open_for_run(
    path: str | os.PathLike[str], program: Program, options: Options
) -> AsyncIterator[Store]:
    header = Header.of(program, options)
    async with open_store(path, "create") as store:
        if (recorded := Header.read(store)) is None:
            store.put("meta", "program", to_json(header))
        elif difference := recorded.difference(header):
            raise JournalError(
                f"cannot resume from the journal {path}: {difference}. "
                "Put that back, or name a new journal"
            )
        yield store
