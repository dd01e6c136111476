"""`Sessions`: listing and deleting the conversations of a store."""

from __future__ import annotations

import os
from functools import partial

from kernel.journal import Address, delete_conversation, list_conversations

from .bridge import SyncPortal, current_portal


class Sessions:
    """The conversations in `store`: a SQLite file, or a `postgresql://` URL.

    Its methods raise `SettingsError` if the store cannot be used.
    """

    def __init__(self, store: str | os.PathLike[str]) -> None:
        self._address = Address(store).absolute()

    async def ids(self) -> list[str]:
        """The ids of the conversations that have had a turn, sorted. It waits for no turn."""
        return await current_portal().run(partial(list_conversations, self._address))

    async def delete(self, id: str) -> bool:
        """Delete all that is stored of a conversation. Returns whether there was one.

        Blocks until a turn that is under way has ended. A later turn starts afresh.
        """
        address = Address(self._address.store, id)
        return await current_portal().run(partial(delete_conversation, address))

    def ids_sync(self) -> list[str]:
        """`ids`, for plain code."""
        return SyncPortal().run(self.ids)

    def delete_sync(self, id: str) -> bool:
        """`delete`, for plain code."""
        return SyncPortal().run(partial(self.delete, id))
