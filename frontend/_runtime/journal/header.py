"""The program in a journal, and the settings that its recorded order depends on."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import attrs

from kernel._types import preview
from kernel.journal import JournalError
from kernel.journal._facade import Store, from_json, open_store, to_json

from ..._compiler import Choices
from ..compiled import Compiled
from ..settings import RunSettings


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
    def of(cls, program: Compiled, settings: RunSettings) -> Header:
        """Call this after lowering, which reads the program's prompt files."""
        return cls(
            program.name,
            program.files.bundle(),
            settings.provider or "anthropic",
            settings.scripted,
            sorted(settings.bind),
            settings.overlap,
            settings.each,
        )

    @classmethod
    def read(cls, store: Store) -> Header | None:
        rows = store.query("SELECT value FROM meta WHERE key = 'program'")
        return from_json(rows[0][0], cls) if rows else None

    def _texts(self) -> dict[str, str]:
        """The files, keyed by names that do not depend on the current folder."""
        folder = os.path.dirname(self.name) or "."
        return {
            "" if name == self.name else os.path.relpath(name, folder): text.replace("\r\n", "\n")
            for name, text in self.files["texts"].items()
        }

    def difference(self, now: Header) -> str | None:
        """Say why a run with the header `now` cannot resume this one, if it cannot."""
        texts = now._texts()
        for name, text in self._texts().items():
            if texts[name] != text if name in texts else text not in texts.values():
                return f"{name or 'the program'} has changed"
        then, chosen = (Choices(**header.files.get("choices", {})) for header in (self, now))
        if then.main != chosen.main:
            return f"it was recorded with --main {then.main}"
        for name in {**then.set, **chosen.set}:
            if name not in then.set:
                return f"it was recorded without --set {name}"
            if name not in chosen.set or then.set[name] != chosen.set[name]:
                return f"it was recorded with {name} set to {preview(then.set[name])}"
        return self.settings_difference(now)

    def settings_difference(self, now: Header) -> str | None:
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
async def open_for_run(path: str | os.PathLike[str], header: Header) -> AsyncIterator[Store]:
    """Create a journal, or open one whose header matches."""
    async with open_store(path, "create") as store:
        if (recorded := Header.read(store)) is None:
            store.put("meta", "program", to_json(header))
        elif difference := recorded.difference(header):
            raise JournalError(
                f"cannot resume from the journal {path}: {difference}. "
                "Put that back, or name a new journal"
            )
        yield store
