"""The program in a journal, and the settings that its recorded order depends on."""

from __future__ import annotations

import logging
import os
from collections.abc import AsyncIterator, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any, cast

import attrs

from kernel._providers import endpoint_of, model_name
from kernel._types import Condition, preview
from kernel.door import Model
from kernel.errors import SettingsError
from kernel.journal import Address, JournalError, Store, open_store

from ..._compiler import Choices, CompileError, Files, Named, Span, all_graphs, ir
from ..compiled import Compiled, Lowered
from ..settings import RunSettings

_CACHE_HINT = "\nhint: with --cache FILE, a run after an edit pays only for the calls that differ"


@attrs.frozen
class Header:
    """Stored as JSON, under the names of these fields."""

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
    def stored(cls, store: Store) -> Header:
        """A journal's, or that of a conversation's last turn."""
        if (header := store.get("program", cls)) is not None:
            return cast(Header, header)
        if not store.is_session:
            raise JournalError(
                f"the journal {store.name} is empty: its run stopped before it began"
            )
        command = f"plumb sessions {Address(store.address.store).arguments}"
        what = store.name if store.address.id else f"without an id in {store.name}"
        raise JournalError(f"there is no conversation {what}: `{command}` lists the ids")

    @classmethod
    async def at(cls, path: str | os.PathLike[str]) -> Header | None:
        """The header of the journal at `path`, if there is one. A run reports what is wrong."""
        with suppress(JournalError):
            async with open_store(path, "read") as store:
                return cls.stored(store)
        return None

    def compiled(self, folder: Path | None = None) -> Compiled:
        """The program. Its Python is imported from `folder`, if its main file is there now."""
        files = Files.from_bundle(self.files, os.curdir)
        return Compiled.load(self.name, files.moved(self.name, folder) if folder else files)

    def _texts(self) -> dict[str, str]:
        return {self._key(k): text.replace("\r\n", "\n") for k, text in self.files["texts"].items()}

    def _key(self, name: str) -> str:
        """A name for a file that does not depend on the current folder."""
        key = os.path.relpath(name, os.path.dirname(self.name) or ".")
        return "" if key == os.path.basename(self.name) else key

    def _compiles_as(self, now: Header, changed: list[str]) -> bool:
        """Whether `now` gives the same graph and prompts."""
        try:
            graph, other = self.compiled().graph, now.compiled().graph
        except (CompileError, SettingsError):
            return False
        prompts = {
            self._key(os.path.join(os.path.dirname(node.span.file), name))
            for each in all_graphs(graph)
            for node in each.nodes
            if isinstance(node.stage, ir.Agent)
            for name in node.stage.settings.get("prompts", ())
        }
        return prompts.isdisjoint(changed) and is_same_graph(graph, other)

    def difference(self, now: Header) -> str | None:
        """Say why a run with the header `now` cannot resume this one, if it cannot."""
        then, chosen = self._choices(), now._choices()
        if then.main != chosen.main:
            return f"it was recorded with --main {then.main}"
        return self.edit(now) or self.settings_difference(now)

    def edit(self, now: Header) -> str | None:
        """Say which file or constant has changed, if the program is not the same for it."""
        then, chosen = self._choices(), now._choices()
        for name in {**then.set, **chosen.set}:
            if name not in then.set:
                return f"it was recorded without --set {name}"
            if name not in chosen.set or then.set[name] != chosen.set[name]:
                return f"it was recorded with {name} set to {preview(then.set[name])}"
        as_resumed = Files.from_bundle(now.files, os.curdir).as_recorded(self.files)
        now = attrs.evolve(now, files=as_resumed.bundle())
        texts = now._texts()
        changed = [
            name
            for name, text in self._texts().items()
            if (texts[name] != text if name in texts else text not in texts.values())
        ]
        if changed and not self._compiles_as(now, changed):
            return f"{changed[0] or 'the program'} has changed"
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


def is_same_graph(first: ir.Graph, second: ir.Graph) -> bool:
    """But for where their parts were written. What it cannot look into must be equal."""
    pending: list[tuple[Any, Any]] = [(first, second)]
    seen: dict[tuple[int, int], object] = {}  # it keeps each pair alive, so that no id is reused
    while pending:
        one, other = pair = pending.pop()
        if one is other or (ids := (id(one), id(other))) in seen:
            continue
        seen[ids] = pair
        if type(one) is not type(other):
            return False
        parts, others = _parts(one), _parts(other)
        if parts is None or others is None:
            if one != other:
                return False
        elif len(parts) != len(others):
            return False
        else:
            pending += zip(parts, others, strict=True)
    return True


def _parts(thing: Any) -> list[Any] | None:
    match thing:
        case Span():
            return []
        case ir.Graph():
            return [thing.nodes, thing.wires, thing.input_type, thing.output_type]
        # A function follows from the types around it and from its expression, which holds the
        # values and types that its names stand for.
        case ir.Map() | ir.Filter():
            return [thing.expression]
        case Named():
            return [thing.value]
        case Condition():
            return [thing.syntax]
        case ir.Wire():
            return [thing.source, thing.target, thing.type, thing.via is None]
        case list() | tuple():
            return [*thing]
        case Mapping():
            return [*thing.items()]
        case partial():  # a protocol's test of a type
            return [thing.func, thing.args, thing.keywords]
    return [*attrs.astuple(thing, recurse=False)] if attrs.has(type(thing)) else None


@asynccontextmanager
async def open_journal(
    program: Compiled, settings: RunSettings
) -> AsyncIterator[tuple[Store, Lowered]]:
    """Create the settings' journal, or open one whose header matches. Gives the network too."""
    assert settings.journal is not None
    header = Header.of(program, settings)
    async with open_store(settings.journal, "create") as store:
        if (recorded := store.get("program", Header)) is None:
            store.set("program", recorded := header)
        elif difference := recorded.difference(header):
            hint = _CACHE_HINT if recorded.edit(header) and settings.cache is None else ""
            raise JournalError(
                f"cannot resume from the journal {store.name}: {difference}. "
                f"Put that back, or name a new journal{hint}"
            )
        lowered = program.as_recorded(recorded.files).prepare(settings)
        _note_models(store, lowered.models)
        yield store, lowered


def _note_models(store: Store, models: Iterable[Model]) -> None:
    """Warn if the journal holds replies of a model that this run would not ask."""
    now = {(model_name(model), endpoint_of(model)) for model in models}
    heard, noted = store.models_heard(), store.get("models", set[tuple[str, str]])
    then = (heard and noted) or {(name, dict(now).get(name, "")) for name in heard}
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
        store.set("models", sorted(then | now))
