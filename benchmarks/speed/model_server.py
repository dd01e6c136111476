"""A loopback server that streams one fixed chat completion, and the timing of calls to it.

Both environments import this, so it needs only Python. The server has a process of its own, so its
work is not counted.
"""

from __future__ import annotations

import asyncio
import json
import os
import re
import socket
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from functools import cache
from typing import Any

from .work import expect

MODEL, KEY = "small", "dummy"
PROMPT, QUESTION = "Be brief.", "Count to a hundred."
PIECES = [f"{n} " for n in range(1, 100)] + ["100"]
LANES, CALLS = 8, 96


def response() -> bytes:
    def event(**fields: Any) -> str:
        common = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": MODEL}
        return f"data: {json.dumps(common | fields)}\n\n"

    def choice(finish: str | None = None, **delta: str) -> str:
        return event(choices=[{"index": 0, "delta": delta, "finish_reason": finish}])

    usage = {"prompt_tokens": 10, "completion_tokens": 100, "total_tokens": 110}
    events = [
        choice(role="assistant", content=""),
        *(choice(content=piece) for piece in PIECES),
        choice("stop"),
        event(choices=[], usage=usage),
        "data: [DONE]\n\n",
    ]
    head = (
        "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
    )
    return (head + "".join(f"{len(each):x}\r\n{each}\r\n" for each in [*events, ""])).encode()


async def serve(listener: socket.socket) -> None:
    """Answer until standard input ends."""
    answer = response()

    async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                await reader.readexactly(int(re.findall(rb"(?i)content-length: *(\d+)", head)[0]))
                writer.write(answer)
        writer.close()

    async with await asyncio.start_server(talk, sock=listener):
        await asyncio.to_thread(sys.stdin.read)


@contextmanager
def serving() -> Iterator[str]:
    """Give the server's URL."""
    os.environ.update(OPENAI_API_KEY=KEY, no_proxy="127.0.0.1")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd = listener.fileno()
        command = [sys.executable, "-m", __name__, str(fd)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[fd]):
            yield f"http://127.0.0.1:{listener.getsockname()[1]}/v1"


async def per_call(ask: Callable[[int], Awaitable[list[str]]]) -> float:
    """Milliseconds of CPU for a call, in all threads, once the connections are open."""
    await ask(2 * LANES)
    start = time.process_time()
    replies = await ask(CALLS)
    seconds = time.process_time() - start
    expect(replies, ["".join(PIECES)] * CALLS)
    return seconds / CALLS * 1e3


@cache
def lasting_loop() -> asyncio.AbstractEventLoop:
    """One for all samples, as the peers' clients close only when they are collected."""
    return asyncio.new_event_loop()


def in_handlers(prepare: Callable[[str], Callable[[], Coroutine[Any, Any, str]]]) -> float:
    """Time a call that has an asyncio task of its own, as in a web server."""

    async def main(url: str) -> float:
        call, lanes = prepare(url), asyncio.Semaphore(LANES)

        async def handler() -> str:
            async with lanes:
                return await call()

        return await per_call(lambda count: asyncio.gather(*(handler() for _ in range(count))))

    with serving() as url:
        return lasting_loop().run_until_complete(main(url))


if __name__ == "__main__":
    asyncio.run(serve(socket.socket(fileno=int(sys.argv[1]))))
