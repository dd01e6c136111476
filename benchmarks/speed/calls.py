"""A streamed model call over HTTP, in milliseconds of CPU: ours, and the bare SDK's."""

from __future__ import annotations

from functools import partial
from typing import Any

import trio

import frontend

from .model_server import LANES, MODEL, PROMPT, QUESTION, in_handlers, per_call, serving

PROGRAM = frontend.compile(f'let main : !string -> !string = agent {{ prompt: "{PROMPT}" }}')


def options(url: str) -> dict[str, Any]:
    return {"provider": "openai", "model": MODEL, "endpoint": url}


def handler() -> float:
    async def call(url: str) -> str:
        (reply,) = await PROGRAM.call(QUESTION, **options(url))
        return reply

    return in_handlers(lambda url: partial(call, url))


def streaming() -> float:
    async def call(url: str) -> str:
        async with PROGRAM.stream(QUESTION, **options(url)) as events:
            return "".join([each.text async for each in events if isinstance(each, frontend.Text)])

    return in_handlers(lambda url: partial(call, url))


def batch() -> float:
    async def main(url: str) -> float:
        async with PROGRAM.open(each=True, jobs=LANES, **options(url)) as run:

            async def ask(count: int) -> list[str]:
                async with trio.open_nursery() as nursery:
                    nursery.start_soon(run.inlet.send_batch, [QUESTION] * count)
                    return [await run.outlet.receive() for _ in range(count)]

            return await per_call(ask)

    with serving() as url:
        return trio.run(main, url)


def bare_sdk() -> float:
    from openai import AsyncOpenAI

    async def call(client: AsyncOpenAI) -> str:
        chunks = await client.chat.completions.create(
            model=MODEL,
            messages=[{"role": "system", "content": PROMPT}, {"role": "user", "content": QUESTION}],
            stream=True,
            stream_options={"include_usage": True},
        )
        return "".join([c.delta.content or "" async for chunk in chunks for c in chunk.choices])

    return in_handlers(lambda url: partial(call, AsyncOpenAI(base_url=url)))
