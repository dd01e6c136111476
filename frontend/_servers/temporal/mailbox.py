"""Where a worker receives the ledgers' answers: an activity, on a task queue of its own."""

from __future__ import annotations

import asyncio
import uuid
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager

import attrs
import trio
from msgspec import msgpack
from temporalio import activity

from kernel._doors import Grant

DELIVER = "plumb.deliver"


@attrs.frozen
class Answer:
    slot: str
    key: str  # of the ask, and so of its hold
    grant: Grant
    is_call: bool  # whether the account has counted it as a call


@attrs.define
class Slot:
    answer: Answer | None = None
    filled: trio.Event = attrs.Factory(trio.Event)


class Mailbox:
    def __init__(self) -> None:
        self.task_queue = f"plumb-mailbox-{uuid.uuid4().hex}"
        self._token = trio.lowlevel.current_trio_token()
        self._slots: dict[str, Slot] = {}

    @contextmanager
    def expecting(self, name: str, slot: Slot) -> Iterator[None]:
        """Fill the slot with the first answer that comes within the block."""
        self._slots[name] = slot
        try:
            yield
        finally:
            self._slots.pop(name, None)

    @activity.defn(name=DELIVER)
    async def deliver(self, data: bytes) -> list[str]:
        """Return the keys of the answers that nobody expects any longer."""
        unwanted = Future[list[str]]()
        self._token.run_sync_soon(self._hand_out, msgpack.decode(data, type=list[Answer]), unwanted)
        return await asyncio.wrap_future(unwanted)

    def _hand_out(self, answers: list[Answer], unwanted: Future[list[str]]) -> None:
        if not unwanted.set_running_or_notify_cancel():
            return
        keys = []
        for answer in answers:
            if (slot := self._slots.pop(answer.slot, None)) is None:
                keys.append(answer.key)
            else:
                slot.answer = answer
                slot.filled.set()
        unwanted.set_result(keys)
