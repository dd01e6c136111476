"""Finds a journal or a conversation, in whichever database holds it, and opens it."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from urllib.parse import unquote
from weakref import WeakValueDictionary

import attrs
import trio

from .._doors import application_of, connect
from .._util import per_loop
from ..errors import SettingsError
from . import _sqlite
from ._migrations import restore
from ._schema import CLEAR, SESSION, Change
from ._store import Backend, JournalError, Mode, Store

_READERS = 4  # of sessions, at once on an event loop. Each has a connection to itself
_ID = re.compile(r"[^\x00-\x1f\x7f-\x9f\ud800-\udfff]{1,256}")
_MEANT_FOR_A_SERVER = re.compile(r"\s*([\w+]+://|postgres(ql)?:)|.*\bpassword\s*=", re.I | re.S)
# With any other `@`, libpq would take a part of the password for a host, and quote it in errors.
_URL = re.compile(r"(postgres(?:ql)?://)(?:([^:@/?]*)(?::[^@/]*)?(@))?([^@?]*)(?:\?([^@]*))?")
_BAD_URL = (
    "a store is a file, or a URL such as postgresql://user:password@host/database. "
    "Percent-encode any @, /, %, & or space in the password"
)


def is_url(store: str | os.PathLike[str]) -> bool:
    return _MEANT_FOR_A_SERVER.match(os.fspath(store)) is not None


def _without_password(url: str) -> str:
    """Raises `SettingsError` for a URL in which the password cannot be told from the rest."""
    try:
        from psycopg import ProgrammingError, conninfo
    except ImportError:
        message = "a store in PostgreSQL needs psycopg: pip install 'plumb-kernel[postgres]'"
        raise SettingsError(message) from None
    try:
        parts, keys = _URL.fullmatch(url), conninfo.conninfo_to_dict(url)
    except (ProgrammingError, UnicodeError):  # its message quotes the URL
        parts = None
    if parts is None:
        raise SettingsError(_BAD_URL)
    secrets = [key for key in keys if re.search("password|secret", key)]
    *start, query = parts.groups("")
    kept = "&".join(pair for pair in query.split("&") if unquote(pair).split("=")[0] not in secrets)
    return "".join(start) + (kept and f"?{kept}")


def _text(store: str | os.PathLike[str]) -> str:
    return os.fspath(store)


@attrs.frozen
class Address:
    """A store of conversations, and the id of one. A file may also hold one that has no id."""

    store: str = attrs.field(converter=_text, repr=False)
    id: str | None = attrs.field(default=None)
    store_name: str = attrs.field(init=False)

    @id.validator
    def _check_id(self, _: object, id: object) -> None:
        if id is not None and not (isinstance(id, str) and _ID.fullmatch(id)):
            raise SettingsError(
                "a conversation's id is a string of 1 to 256 characters, with no control "
                f"character, not {id!r:.60}"
            )

    @store_name.default
    def _name_the_store(self) -> str:
        return _without_password(self.store) if is_url(self.store) else self.store

    def __str__(self) -> str:
        return self.store_name if self.id is None else f"{self.id!r} in {self.store_name}"

    @property
    def arguments(self) -> str:
        """What names it on the command line."""
        return shlex.join([self.store_name, *(("--id", self.id) if self.id else ())])

    def absolute(self) -> Address:
        return self if is_url(self.store) else Address(os.path.abspath(self.store), self.id)

    def may_exist(self) -> bool:
        store = self.store
        return is_url(store) or (os.path.exists(store) and os.path.getsize(store) > 0)

    def seems_usable(self) -> bool:
        """A glance, which takes no lock and asks no server. A turn finds any other fault."""
        return self.id is not None if is_url(self.store) else application_of(self.store) == SESSION


@asynccontextmanager
async def open_store(where: str | os.PathLike[str] | Address, mode: Mode) -> AsyncIterator[Store]:
    """Open a conversation, or the file at a path: a journal or, unless it is created, a session.

    To write to a conversation, it waits until no one else does, in any process.
    """
    address = where if isinstance(where, Address) else Address(where)
    if not (address is where or is_url(address.store) or application_of(address.store) == SESSION):
        opening, is_session = _sqlite.open_alone(address.store, mode, is_session=False), False
    elif address is not where and mode == "create":
        raise JournalError(
            f"{address} is a session: go on with it by --session, or name another file"
        )
    elif address.id is None and is_url(address.store):
        raise JournalError(f"{address} holds many conversations: name one, by --id or id=")
    else:
        opening, is_session = _open_session(address, mode), True
    async with opening as backend, Store.open(backend, address, is_session=is_session) as store:
        yield store


@asynccontextmanager
async def open_mirrored_store(
    changes: list[Change], mirror: _sqlite.Mirror | None = None
) -> AsyncIterator[Store]:
    """A store in memory that starts with `changes`. A later one is durable once `mirror` has it."""
    with closing(connect(":memory:")) as connection:
        restore(connection, changes)
        backend = _sqlite.Sqlite(connection, "in memory", mirror)
        async with Store.open(backend, Address("in memory")) as store:
            yield store


async def list_conversations(store: Address) -> list[str]:
    """The ids of those that have had a turn, in order."""
    if not store.may_exist():
        return []
    async with _open_session(store, "read") as backend:
        sql = "SELECT chat FROM meta WHERE key = 'program' AND chat != ''"
        rows = await backend.apart(backend.query, sql, ())
    return sorted(id for (id,) in rows)


async def delete_conversation(address: Address) -> bool:
    """Wait for any turn, and delete all that is stored. Returns whether there was anything."""
    if not address.may_exist():
        return False
    async with open_store(address, "write") as store:
        for change in CLEAR:
            store.put(change)
        return store.runs > 0


@per_loop
def _queues() -> WeakValueDictionary[object, trio.Semaphore]:
    return WeakValueDictionary()


@asynccontextmanager
async def _open_session(address: Address, mode: Mode) -> AsyncIterator[Backend]:
    """Writers on this loop queue here, so that a backend has one of them for each conversation."""
    store, chat = address.store, address.id or ""
    if is_url(store):
        from . import _postgres

        opening = _postgres.open_session(store, address.store_name, chat, mode)
    elif mode == "read":
        opening, store = _sqlite.open_alone(store, mode, is_session=True), "any file"
    else:
        opening, store = _sqlite.open_shared(store, chat, mode), os.path.realpath(store)
    key, places = (store, _READERS) if mode == "read" else ((store, chat), 1)
    async with _queues().setdefault(key, trio.Semaphore(places)), opening as backend:
        yield backend
