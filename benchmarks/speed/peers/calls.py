"""The floor for a model call: aiohttp and `json`, with no checks, retries or types."""

from __future__ import annotations

import asyncio
import json
from functools import partial

import aiohttp

from ..model_server import MODEL, QUESTION, Figures, in_lanes, serving


async def _call(session: aiohttp.ClientSession, url: str, provider: str, streams: bool) -> str:
    is_chat = provider == "openai"
    body = {"model": MODEL, "messages": [{"role": "user", "content": QUESTION}], "stream": streams}
    path = "/chat/completions" if is_chat else "/v1/messages"
    async with session.post(url + path, json=body) as response:
        if not streams:
            reply = await response.json()
            part = reply["choices"][0]["message"] if is_chat else reply["content"][0]
            return part["content" if is_chat else "text"]
        events = [json.loads(line[6:]) async for line in response.content if line[:7] == b"data: {"]
    if is_chat:
        return "".join(c["delta"].get("content", "") for event in events for c in event["choices"])
    return "".join(event.get("delta", {}).get("text", "") for event in events)


def _floor(streams: bool, provider: str, lanes: int, figure: str = "cpu") -> float:
    async def main(url: str) -> Figures:
        async with aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)) as session:
            return await in_lanes(partial(_call, session, url, provider, streams), lanes)

    with serving(provider) as url:
        return getattr(asyncio.run(main(url)), figure)


whole, stream = partial(_floor, False), partial(_floor, True)
