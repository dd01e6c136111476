"""Model calls to the paced server: ours, and the bare SDKs'.

Each side takes a provider, the number of calls that are open, and the name of one of `Figures`.
"""

from __future__ import annotations

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from statistics import quantiles
from typing import Any

import trio

import frontend

from .model_server import MODEL, PROMPT, QUESTION, WIDTH, Figures, in_lanes, measured, serving

PROGRAM = frontend.compile(f'let main : !string -> !string = agent {{ prompt: "{PROMPT}" }}')


def batch(provider: str, lanes: int, figure: str = "cpu") -> float:
    async def main(url: str) -> Figures:
        where = {"provider": provider, "model": MODEL, "endpoint": url}
        async with PROGRAM.open(each=True, jobs=lanes, **where) as run:

            async def ask(count: int) -> list[str]:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(run.inlet.send_batch, [QUESTION] * count)
                    return [await run.outlet.receive() for _ in range(count)]

            return await measured(ask, lanes)

    with serving(provider) as url:
        return getattr(trio.run(main, url), figure)


def _listened(on_trio: bool, provider: str, lanes: int, figure: str = "cpu") -> float:
    """Each call is a run of its own, whose events a task reads, as in a web server."""
    delays: list[float] = []

    async def call(url: str) -> str:
        pieces = []
        async with PROGRAM.stream(QUESTION, provider=provider, model=MODEL, endpoint=url) as events:
            async for event in events:
                if isinstance(event, frontend.Text):
                    delays.append(time.monotonic() - float(event.text[:WIDTH]))
                    pieces.append(event.text)
        return "".join(pieces)

    with serving(provider) as url:
        if on_trio:
            figures = trio.run(in_lanes, partial(call, url), lanes, _gather)
        else:
            figures = asyncio.run(in_lanes(partial(call, url), lanes))
    return getattr(figures._replace(delay=quantiles(delays, n=100)[-1] * 1e3), figure)


async def _gather(*jobs: Awaitable[None]) -> None:
    async def run(job: Awaitable[None]) -> None:
        await job

    async with trio.open_nursery() as nursery:
        for job in jobs:
            nursery.start_soon(run, job)


async def _openai(client: Any, streams: bool) -> str:
    messages = [{"role": "system", "content": PROMPT}, {"role": "user", "content": QUESTION}]
    create = partial(client.chat.completions.create, model=MODEL, messages=messages)
    if not streams:
        return (await create()).choices[0].message.content
    chunks = await create(stream=True, stream_options={"include_usage": True})
    return "".join([c.delta.content or "" async for chunk in chunks for c in chunk.choices])


async def _anthropic(client: Any, streams: bool) -> str:
    messages = [{"role": "user", "content": QUESTION}]
    reply = await client.messages.create(
        model=MODEL, max_tokens=8192, system=PROMPT, messages=messages, stream=streams
    )
    if not streams:
        return reply.content[0].text
    return "".join([e.delta.text async for e in reply if e.type == "content_block_delta"])


def _bare_sdk(streams: bool, provider: str, lanes: int, figure: str = "cpu") -> float:
    call: Callable[[Any, bool], Awaitable[str]]
    if provider == "openai":
        from openai import AsyncOpenAI as Client

        call = _openai
    else:
        from anthropic import AsyncAnthropic as Client

        call = _anthropic

    async def main(url: str) -> Figures:
        async with Client(base_url=url, timeout=600) as client:
            return await in_lanes(partial(call, client, streams), lanes)

    with serving(provider) as url:
        return getattr(asyncio.run(main(url)), figure)


heard_on_trio, heard_on_asyncio = partial(_listened, True), partial(_listened, False)
sdk_whole, sdk_stream = partial(_bare_sdk, False), partial(_bare_sdk, True)
