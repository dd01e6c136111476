"""Finds a journal or a conversation, in whichever database holds it, and opens it."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from weakref import WeakValueDictionary

import trio

from .._doors import application_of, connect
from .._util import per_loop
from . import _sqlite
from ._address import Address, is_url
from ._migrations import restore
from ._schema import CLEAR, SESSION, Change
from ._store import Backend, JournalError, Mode, Store

_READERS = 4  # of sessions, at once on an event loop. Each has a connection to itself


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
