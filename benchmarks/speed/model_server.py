"""A loopback server that writes one fixed reply at a model's pace, and the timing of calls to it.

It speaks both providers' protocols, streamed or whole. Both environments import this, so it needs
only Python. The server has a process of its own, so its work is not counted.
"""

from __future__ import annotations

import asyncio
import json
import os
import re
import resource
import socket
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

from .work import expect

PROVIDERS = "openai", "anthropic"
MODEL, KEY = "small", "dummy"
PROMPT, QUESTION = "Be brief.", "Count to a hundred."
TOKENS, GAP, ROUNDS = 100, 0.02, 3
WIDTH = 14  # of a token, which is the time when it was written
HEAD = "HTTP/1.1 200 OK\r\ncontent-type: {}\r\n{}\r\n\r\n"


def token() -> str:
    return f"{time.monotonic():{WIDTH}.4f}"


def chunk(*events: dict[str, Any] | str) -> bytes:
    text = ""
    for event in events:
        name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
        text += f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n"
    return f"{len(text):x}\r\n{text}\r\n".encode()


class Forms(NamedTuple):
    """What one protocol sends."""

    opening: bytes
    piece: bytes  # in which `BLANK` stands for a token
    closing: bytes
    whole: dict[str, Any]


BLANK = "#" * WIDTH


def chat() -> Forms:
    common = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": MODEL}
    usage = {"prompt_tokens": 10, "completion_tokens": TOKENS, "total_tokens": 10 + TOKENS}

    def choice(finish: str | None = None, **fields: Any) -> dict[str, Any]:
        return common | {"choices": [{"index": 0, "finish_reason": finish, **fields}]}

    whole = choice("stop", message={"role": "assistant", "content": BLANK * TOKENS})
    return Forms(
        chunk(choice(delta={"role": "assistant", "content": ""})),
        chunk(choice(delta={"content": BLANK})),
        chunk(choice("stop", delta={}), common | {"choices": [], "usage": usage}, "[DONE]"),
        whole | {"object": "chat.completion", "usage": usage},
    )


def messages() -> Forms:
    usage = {"input_tokens": 10, "output_tokens": TOKENS}
    common = {"id": "1", "type": "message", "role": "assistant", "model": MODEL, "usage": usage}
    stop, block = {"stop_reason": "end_turn"}, {"type": "text", "text": ""}
    delta = {"type": "text_delta", "text": BLANK}
    return Forms(
        chunk(
            {"type": "message_start", "message": common | {"content": []}},
            {"type": "content_block_start", "index": 0, "content_block": block},
        ),
        chunk({"type": "content_block_delta", "index": 0, "delta": delta}),
        chunk(
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": usage},
            {"type": "message_stop"},
        ),
        common | stop | {"content": [block | {"text": BLANK * TOKENS}]},
    )


async def answer(writer: asyncio.StreamWriter, forms: Forms, is_streamed: bool) -> None:
    if not is_streamed:
        await asyncio.sleep(TOKENS * GAP)
        body = json.dumps(forms.whole)
        head = HEAD.format("application/json", f"content-length: {len(body)}")
        writer.write((head + body).encode())
        return
    head = HEAD.format("text/event-stream", "transfer-encoding: chunked")
    writer.write(head.encode() + forms.opening)
    start = time.monotonic()
    for count in range(1, TOKENS + 1):
        await asyncio.sleep(start + count * GAP - time.monotonic())
        writer.write(forms.piece.replace(BLANK.encode(), token().encode()))
    writer.write(forms.closing + chunk())


async def serve(listener: socket.socket) -> None:
    """Answer until standard input ends."""
    protocols = {b"/v1/chat/completions": chat(), b"/v1/messages": messages()}

    async def talk(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        writer.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        with suppress(asyncio.IncompleteReadError, asyncio.CancelledError, ConnectionError):
            while True:
                head = await reader.readuntil(b"\r\n\r\n")
                size = int(re.findall(rb"(?i)content-length: *(\d+)", head)[0])
                body = json.loads(await reader.readexactly(size))
                await answer(writer, protocols[head.split()[1]], body.get("stream", False))
        writer.close()

    async with await asyncio.start_server(talk, sock=listener, backlog=4096):
        await asyncio.to_thread(sys.stdin.read)


@contextmanager
def serving(provider: str) -> Iterator[str]:
    """Give the server's URL, as that provider's SDK wants it."""
    os.environ.update(OPENAI_API_KEY=KEY, ANTHROPIC_API_KEY=KEY, no_proxy="127.0.0.1")
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 4096), hard))
    with socket.create_server(("127.0.0.1", 0), backlog=4096) as listener:
        fd = listener.fileno()
        command = [sys.executable, "-m", __name__, str(fd)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, pass_fds=[fd]):
            yield f"http://127.0.0.1:{listener.getsockname()[1]}" + "/v1" * (provider == "openai")


class Figures(NamedTuple):
    cpu: float  # milliseconds for a call, in all threads
    time: float  # as a multiple of the server's
    memory: float  # the process's peak, in MB
    delay: float = 0  # milliseconds from a token's writing to its showing: the 99th percentile


async def measured(ask: Callable[[int], Awaitable[list[str]]], lanes: int) -> Figures:
    """Time `ROUNDS` calls in each lane, after one call. So it includes opening the connections."""
    await ask(1)
    cpu, start = time.process_time(), time.perf_counter()
    replies = await ask(lanes * ROUNDS)
    cpu, seconds = time.process_time() - cpu, time.perf_counter() - start
    expect([*map(len, replies)], [TOKENS * WIDTH] * lanes * ROUNDS)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    megabytes = peak / (1e6 if sys.platform == "darwin" else 1e6 / 1024)
    return Figures(cpu / len(replies) * 1e3, seconds / (ROUNDS * TOKENS * GAP), megabytes)


async def in_lanes(
    call: Callable[[], Awaitable[str]],
    lanes: int,
    gather: Callable[..., Awaitable[object]] = asyncio.gather,
) -> Figures:
    """Measure calls that tasks make, one after another in each."""

    async def ask(count: int) -> list[str]:
        replies, width = [], min(count, lanes)

        async def lane() -> None:
            for _ in range(count // width):
                replies.append(await call())

        await gather(*(lane() for _ in range(width)))
        return replies

    return await measured(ask, lanes)


if __name__ == "__main__":
    asyncio.run(serve(socket.socket(fileno=int(sys.argv[1]))))
