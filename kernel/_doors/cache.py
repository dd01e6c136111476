"""The door that answers a model call whose whole request has been seen before.

Each reply is a sample, and a run or batch uses none twice. A sample is stored with its last asker,
so that a rerun gives each call its own again, in whatever order they ask. The asker is only a
preference, so a renamed agent or an edited input still hits.
"""

from __future__ import annotations

import logging
import os
import re
import sqlite3
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any, TypeAlias

import attrs
import msgspec
import trio

from .._providers import charge_of, endpoint_of, model_name
from .._types import Json, files_in, json_schema, marked
from .._util import create_private
from ..door import Attached, Charge, Door, Message, ModelCall, Reply, Site, ToolResult
from ..errors import RunError, SettingsError
from .budget import ModelDoor
from .database import connect, identify, open_or_copy, refuse_to_displace
from .script import Script

FORMAT = 1
_APPLICATION = 0x506C6D63  # "Plmc"
_BUSY_SECONDS = 30  # another process holds the lock only for one row
_FEW = 16  # a request with more samples is read only once, and kept
_ASKER = re.compile(r"(?:(\w+)\.(\d+) )?(.*?)(?:#\d+)?", re.DOTALL)

# An id is never used again, as a run remembers those that it has been given.
_SCHEMA = (
    "CREATE TABLE replies (id INTEGER PRIMARY KEY AUTOINCREMENT, "
    "request BLOB NOT NULL, asker TEXT NOT NULL, reply TEXT NOT NULL)",
    "CREATE INDEX replies_by_request ON replies (request)",
    f"PRAGMA application_id = {_APPLICATION}",
    f"PRAGMA user_version = {FORMAT}",
)


@attrs.frozen
class Asker:
    """A call's input, as its hash and the number of equal inputs before it, and its agent."""

    input: str = ""  # empty outside a batch
    copy: int = 0
    place: str = ""

    @classmethod
    def parse(cls, text: str) -> Asker:
        match = _ASKER.fullmatch(text)
        assert match is not None
        return cls(match[1] or "", int(match[2] or 0), match[3])

    def __str__(self) -> str:
        return f"{self.input}.{self.copy} {self.place}" if self.input else self.place

    @property
    def wishes(self) -> list[object]:
        """Two askers share the first if they are equal, and the last in any case."""
        return [self, (self.input, self.copy), self.place, None]


Sample: TypeAlias = tuple[int, Asker]
_Pool: TypeAlias = defaultdict[object, list[Sample]]  # by wish, the best last


class Cache:
    """A SQLite file of replies, by the hash of their request. Runs and processes may share it.

    Once it is open, a fault of the file costs only savings: it warns once, and misses.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        """Raises `SettingsError` if the file cannot be made, or is something else."""
        self.hits: Counter[Charge] = Counter()
        self._name, self._has_warned = os.fspath(path), False
        refuse_to_displace(path)
        create_private(path)  # SQLite gives its -wal and -shm files the same mode
        with ExitStack() as stack:
            try:
                self._cursor = open_or_copy(stack, self._name, partial(self._open, stack))
            except (sqlite3.Error, OSError) as error:
                raise SettingsError(_why_unusable(self._name, error)) from None
            self.close = stack.pop_all().close

    def _open(self, stack: ExitStack, path: str | os.PathLike[str]) -> sqlite3.Cursor:
        """Only a new file needs the write lock, so one that is locked or read-only still hits."""
        connection = stack.enter_context(closing(connect(Path(path).absolute(), _BUSY_SECONDS)))
        connection.text_factory = bytes  # so that a damaged text spoils only its own row
        execute = connection.execute
        self._is_writable = path == self._name and os.access(path, os.W_OK)
        if not self._is_writable:  # a reply that went into a copy would be lost in silence
            execute("PRAGMA query_only = ON")
        if (found := identify(connection, path)) is None:
            execute("BEGIN IMMEDIATE")
            if (found := identify(connection, path)) is None:
                for statement in _SCHEMA:
                    execute(statement)
            execute("COMMIT")
        application, version = found or (_APPLICATION, FORMAT)
        if application != _APPLICATION:
            raise SettingsError(f"{self._name} is not a cache: name one, or a new file")
        if version > FORMAT:
            raise SettingsError(
                f"the cache {self._name} has format {version}, and this release reads up to "
                f"{FORMAT}: upgrade plumb-kernel"
            )
        with suppress(sqlite3.OperationalError):  # another process is making the same change
            execute("PRAGMA journal_mode = WAL")
        execute("PRAGMA synchronous = NORMAL")
        return connection.cursor()

    def samples(self, request: bytes) -> list[Sample]:
        """The id and asker of each reply to a request, oldest first."""
        sql = "SELECT id, CAST(asker AS TEXT) FROM replies WHERE request = ? ORDER BY id"
        rows = self._try(sql, request) or []
        return [(id, Asker.parse((text or b"").decode(errors="replace"))) for id, text in rows]

    def reply(self, id: int) -> Reply | None:
        for (text,) in self._try("SELECT CAST(reply AS TEXT) FROM replies WHERE id = ?", id) or []:
            with suppress(msgspec.DecodeError, UnicodeDecodeError):
                return msgspec.json.decode(text or b"", type=Reply)
        return None

    def add(self, request: bytes, asker: Asker, reply: Reply) -> int | None:
        row = request, str(asker), msgspec.json.encode(reply).decode()
        is_added = self._try("INSERT INTO replies VALUES (NULL, ?, ?, ?)", *row) is not None
        return self._cursor.lastrowid if is_added else None

    def reassign(self, id: int, asker: Asker) -> None:
        if self._is_writable:  # a hit in a read-only cache is no fault
            self._try("UPDATE replies SET asker = ? WHERE id = ?", str(asker), id)

    def remove(self, id: int) -> None:
        self._try("DELETE FROM replies WHERE id = ?", id)

    def _try(self, sql: str, *parameters: object) -> list[Any] | None:
        """The statement's rows, or `None` after a fault."""
        try:
            return self._cursor.execute(sql, parameters).fetchall()
        except sqlite3.Error as error:
            if not self._has_warned:
                self._has_warned = True
                message = "the cache %s has failed, so some calls may be paid for again: %s"
                logging.getLogger("plumb").warning(message, self._name, error)
                # A wait blocks the whole run, so a lock that is never released gets only one.
                self._try("PRAGMA busy_timeout = 0")
            return None


def _why_unusable(path: str, error: Exception) -> str:
    match getattr(error, "sqlite_errorcode", None):
        case sqlite3.SQLITE_CORRUPT:
            return f"the cache {path} is damaged: delete it to start afresh"
        case sqlite3.SQLITE_CANTOPEN:
            return f"cannot open the cache {path}: {error}"
    return f"cannot use {path} as a cache: {error}"


class Cached(ModelDoor):
    """The cache as one run or batch sees it. It stands before the budget, so a hit costs none."""

    def __init__(self, inner: Door, cache: Cache, script: Script | None) -> None:
        super().__init__(inner)
        self._cache, self._script = cache, script
        self._used: set[int] = set()
        self._copies: Counter[str] = Counter()  # by an input's hash
        self._inputs: dict[str, Asker] = {}  # by the first step of their paths
        self._pools: dict[bytes, _Pool] = {}

    def reserve(self, value: Json) -> str:
        """Keep the samples of this input from every other. Returns its hash."""
        input = sha256(msgspec.json.encode(marked(value), order="sorted")).hexdigest()[:16]
        self._copies.setdefault(input, 0)
        return input

    def enter(self, number: int, value: Json) -> None:
        """Note an input of a batch. Equal ones are told apart by the order of these calls."""
        if (step := f"input[{number + 1}]") not in self._inputs:
            input = self.reserve(value)
            self._inputs[step] = Asker(input, self._copies[input])
            self._copies[input] += 1

    async def _call_model(self, site: Site, request: ModelCall) -> Reply:
        key, asker = self._identify(site, request)
        await trio.lowlevel.checkpoint()
        for id, last, reply in self._free(key, asker):
            self._take(site, id)
            if last != asker:  # a resume skips finished inputs, so only the file can say this
                self._cache.reassign(id, asker)
            self._cache.hits[charge_of(request.model, reply.usage)] += 1
            if site.record.ledger is not None:
                site.record.ledger.waive()
            return reply
        fresh: Reply = await self.inner.call(site, request)
        # A conversation that was turned away is kept too: the next request follows from that.
        if fresh.stop not in ("refused", "cut") and (new := self._cache.add(key, asker, fresh)):
            self._take(site, new)
        return fresh

    def _answered(self, site: Site, request: ModelCall, reply: Reply) -> None:
        for id, _, stored in self._free(*self._identify(site, request)):
            if stored == reply:
                self._take(site, id)
                break

    def _free(self, key: bytes, asker: Asker) -> Iterator[tuple[int, Asker, Reply]]:
        """The samples that `asker` may take, best first, each with its reply."""

        def is_free(sample: Sample) -> bool:
            id, last = sample
            is_own = (last.input, last.copy) == (asker.input, asker.copy)
            return id not in self._used and (is_own or last.input not in self._copies)

        if (pool := self._pools.get(key)) is None:
            pool = _pool(samples := self._cache.samples(key))
            if len(samples) > _FEW:
                self._pools[key] = pool
        for wish in asker.wishes:
            samples = pool.get(wish, [])
            while samples and not is_free(samples[-1]):  # its input finds it under another wish
                samples.pop()
            for id, last in filter(is_free, reversed(samples)):
                if (reply := self._cache.reply(id)) is None:
                    self._used.add(id)
                else:
                    yield id, last, reply

    def _take(self, site: Site, id: int) -> None:
        self._used.add(id)
        site.record.forget = partial(self._cache.remove, id)

    def _identify(self, site: Site, request: ModelCall) -> tuple[bytes, Asker]:
        scripted = None
        if self._script is not None:
            with suppress(RunError):  # the script reports it
                scripted = self._script.pick(site).encoded()
        input = self._inputs.get(site.path.partition("/")[0], Asker())
        path = re.sub(r"^input\[\d+\]/|\[\d+\]", "", site.path)
        place = f"{path}{[index for index in site.record.element if isinstance(index, int)]}"
        return _hash(request, scripted), attrs.evolve(input, place=place)


def _pool(samples: list[Sample]) -> _Pool:
    """A new input draws on the latest one. Drawing on the next, it would displace them all."""
    inputs: defaultdict[object, list[Sample]] = defaultdict(list)
    for id, asker in samples:
        inputs[asker.input, asker.copy].append((id, asker))
    pool: _Pool = defaultdict(list)
    for own in inputs.values():
        for sample in reversed(own):
            for wish in sample[1].wishes:
                pool[wish].append(sample)
    return pool


def _hash(request: ModelCall, scripted: object) -> bytes:
    """A request's key. These names, and their order, are format 1: to change one empties caches.

    A new setting that is sent goes in only where it is set.
    """
    model = request.model
    encode = msgspec.json.encode
    settings = {
        "_length_is_given": model.is_length_given,
        "api": model.api,
        "effort": model.effort,
        "endpoint": endpoint_of(model),
        "extra": model.extra,
        "max_tokens": model.max_tokens,
        "model": model_name(model),
        "prompt": model.prompt,
        "provider": model.provider,
        "temperature": model.temperature,
        "thinking_budget": model.thinking_budget,
        **({"tool_choice": model.tool_choice} if model.tool_choice else {}),
    }
    tools = [
        (tool.name, tool.description, input if isinstance(input, dict) else json_schema(input))
        for tool in request.tools
        for input in [tool.input]
    ]
    turns = [[*map(_content, turn)] for turn in (*reversed(request.history), request.turn)]
    # Nothing is sorted, as the order of a schema's fields is part of the prompt.
    whole = [json_schema(request.output), tools, marked(turns), scripted]
    return sha256(encode(settings) + encode(whole)).digest()


def _content(message: Message) -> object:
    """What a model sees of a message."""
    if isinstance(message, Reply):
        calls = [{"id": c.id, "input": c.input, "name": c.name} for c in message.tool_calls]
        return [message.text, calls, message.native, message.detached]
    if isinstance(message, Attached):
        return {"text": message.text, "files": message.files}
    if isinstance(message, tuple):
        return [*map(_result, message)]
    return message


def _result(result: ToolResult) -> object:
    if files_in(result.content):  # format 1 has these in another order
        return {"id": result.id, "content": result.content, "is_error": result.is_error}
    return {"content": result.content, "id": result.id, "is_error": result.is_error}
