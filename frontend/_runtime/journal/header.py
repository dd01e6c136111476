"""The program in a journal, and the settings that its recorded order depends on."""

from __future__ import annotations

import logging
import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from typing import Any

import attrs

from kernel._providers import endpoint_of, model_name
from kernel._types import preview
from kernel.door import Model
from kernel.journal import JournalError
from kernel.journal._facade import Store, from_json, open_store, to_json

from ..._compiler import Choices
from ..compiled import Compiled
from ..settings import RunSettings

_CACHE_HINT = "\nhint: with --cache FILE, a run after an edit pays only for the calls that differ"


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

    @classmethod
    def required(cls, store: Store) -> Header:
        if (header := cls.read(store)) is None:
            why = "its run stopped before it began"
            raise JournalError(f"the journal {store.name} is empty: {why}")
        return header

    @classmethod
    async def at(cls, path: str | os.PathLike[str]) -> Header | None:
        """The header of the journal at `path`, if there is one. A run reports what is wrong."""
        with suppress(JournalError):
            async with open_store(path, "read") as store:
                return cls.read(store)
        return None

    def _texts(self) -> dict[str, str]:
        """The files, keyed by names that do not depend on the current folder."""
        folder = os.path.dirname(self.name) or "."
        return {
            "" if name == self.name else os.path.relpath(name, folder): text.replace("\r\n", "\n")
            for name, text in self.files["texts"].items()
        }

    def difference(self, now: Header) -> str | None:
        """Say why a run with the header `now` cannot resume this one, if it cannot."""
        then, chosen = self._choices(), now._choices()
        if then.main != chosen.main:
            return f"it was recorded with --main {then.main}"
        return self.edit(now) or self.settings_difference(now)

    def edit(self, now: Header) -> str | None:
        """Say which file or constant has changed, if one has."""
        texts = now._texts()
        for name, text in self._texts().items():
            if texts[name] != text if name in texts else text not in texts.values():
                return f"{name or 'the program'} has changed"
        then, chosen = self._choices(), now._choices()
        for name in {**then.set, **chosen.set}:
            if name not in then.set:
                return f"it was recorded without --set {name}"
            if name not in chosen.set or then.set[name] != chosen.set[name]:
                return f"it was recorded with {name} set to {preview(then.set[name])}"
        return None

    def _choices(self) -> Choices:
        return Choices(**self.files.get("choices", {}))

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
async def open_for_run(
    path: str | os.PathLike[str], header: Header, models: Iterable[Model], *, has_cache: bool
) -> AsyncIterator[Store]:
    """Create a journal, or open one whose header matches."""
    async with open_store(path, "create") as store:
        if (recorded := Header.read(store)) is None:
            store.put("meta", "program", to_json(header))
        elif difference := recorded.difference(header):
            hint = _CACHE_HINT if recorded.edit(header) and not has_cache else ""
            raise JournalError(
                f"cannot resume from the journal {path}: {difference}. "
                f"Put that back, or name a new journal{hint}"
            )
        _note_models(store, models)
        yield store


def _note_models(store: Store, models: Iterable[Model]) -> None:
    """Warn if the journal holds replies of a model that this run would not ask."""
    now = {(model_name(model), endpoint_of(model)) for model in models}
    sql = "SELECT DISTINCT model FROM calls WHERE model IS NOT NULL AND status = 'done'"
    if "models" in store.meta:
        then = set(from_json(store.meta["models"], list[tuple[str, str]]))
    else:  # format 1 has no endpoints
        then = {(name, dict(now).get(name, "")) for (name,) in store.query(sql)}
    if not store.query(f"{sql} LIMIT 1"):
        then = set()
    if others := then - now:
        moved = {name for name, _ in others} & {name for name, _ in now}
        was, will = (
            ", ".join(f"{name} at {url}" if name in moved else name for name, url in sorted(pairs))
            for pairs in (others, (now - then) or now)
        )
        logging.getLogger("plumb").warning(
            "the journal %s holds replies of %s, and this run uses them: only calls that it lacks "
            "go to %s. To ask that model afresh, name a new journal",
            store.name,
            was,
            will or "a model",
        )
    if then | now != then:
        store.set_meta("models", sorted(then | now))
