"""A run as a chat on the terminal, and a session as a turn for each input."""

from __future__ import annotations

from contextlib import AbstractAsyncContextManager, suppress
from typing import TYPE_CHECKING, Any

import trio

from kernel._events import Audience
from kernel._util import open_plain_nursery
from kernel.errors import InputError, RunError, Suspended
from kernel.net import Controls, Run

from .._runtime import InputReader, Receiver
from ._events import Typist
from ._stdio import say

if TYPE_CHECKING:
    from .._runtime import Conversation


async def chat(run: Run, reader: InputReader, sink: Receiver) -> None:
    """Take turns until the input ends. A prompt appears only once the run is quiet."""

    async def answer() -> None:
        while await Controls(run).wait_for_news():
            await sink.send(await run.outlet.receive_batch())

    async def repeat() -> None:
        while True:
            values = await run.outlet.receive_batch()
            with trio.CancelScope(shield=True):
                await sink.send(values)

    say("Ctrl-D ends the chat.")
    if isinstance(sink, Typist):
        sink.is_on = False
    async with open_plain_nursery() as nursery:  # first show the journal's earlier turns
        nursery.start_soon(repeat)
        await Controls(run).send_recorded()
        nursery.cancel_scope.cancel()
    await answer()
    if isinstance(sink, Typist):
        sink.is_on = True
    while True:
        say("> ", end="")
        if (chunk := await reader.receive()) is None:
            say("")
            return
        for value in chunk.values:
            with suppress(RunError):
                await run.inlet.send(value)
            await answer()


async def take_turns(
    conversation: Conversation,
    reader: InputReader,
    sink: Receiver,
    audience: Audience | None,
    *,
    is_chat: bool,
) -> None:
    """A failed turn ends the command, except in a chat. With no input, finish a waiting turn."""

    async def show(turn: AbstractAsyncContextManager[list[Any]]) -> None:
        try:
            async with turn as outputs:
                await sink.send(outputs)
        except RunError as error:
            await sink.send([] if isinstance(error, Suspended) else error.outputs)
            if not is_chat or isinstance(error, Suspended):
                raise
            say(f"error: {error}")

    if is_chat:
        say("Ctrl-D ends the chat.")
        await show(conversation.finish(audience))
    has_sent = False
    while True:
        say("> " * is_chat, end="")
        try:
            chunk = await reader.receive()
        except InputError as bad_line:
            await conversation.stop_at(bad_line)
            raise
        if chunk is None:
            break
        for value in chunk.values:
            has_sent = True
            await show(conversation.send(value, audience))
    if is_chat:
        say("")
    elif not has_sent:
        await show(conversation.finish(audience))
