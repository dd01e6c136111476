"""A model server with no socket, for virtual time and the simulator.

`respond(path, body)` is async. It gives a list of events, or a `(status, body, headers)` tuple.
An event is JSON, raw bytes, an exception to raise, or an async function to await.
"""

import json
from contextlib import asynccontextmanager, contextmanager
from unittest import mock

import httpx2

from kernel._providers.endpoint import Endpoint

URL = "http://127.0.0.1:9/v1"


class _Events(httpx2.AsyncByteStream):
    def __init__(self, events):
        self._events = events

    async def __aiter__(self):
        for event in self._events:
            if isinstance(event, Exception):
                raise event
            if callable(event):
                await event()
            elif isinstance(event, bytes):
                yield event
            else:
                yield f"data: {json.dumps(event)}\n\n".encode()


class _Client:
    def __init__(self, respond):
        self._respond = respond

    @asynccontextmanager
    async def send(self, path, body):
        answer = await self._respond(path, json.loads(json.dumps(body)))
        request = httpx2.Request("POST", URL)
        if not isinstance(answer, tuple):
            yield httpx2.Response(200, stream=_Events(answer), request=request)
            return
        status, content, headers = (*answer, {})[:3]
        headers = {"content-type": "application/json", **headers}
        yield httpx2.Response(status, headers=headers, text=json.dumps(content), request=request)

    async def aclose(self):
        pass


@contextmanager
def wired(respond):
    async def load(endpoint):
        endpoint._client = _Client(respond)

    with mock.patch.object(Endpoint, "load", load):
        yield


def refusal(message, status=400, **fields):
    return status, {"error": {"type": "invalid_request_error", "message": message, **fields}}


def chat(*deltas, finish="stop", usage=(20, 5)):
    deltas = [{"content": delta} if isinstance(delta, str) else delta for delta in deltas]
    if isinstance(usage, tuple):
        usage = dict(zip(["prompt_tokens", "completion_tokens"], usage, strict=True))
    events = [{"choices": [{"delta": delta}]} for delta in deltas]
    return [
        *events,
        {"choices": [{"finish_reason": finish}]},
        {"usage": usage},
        b"data: [DONE]\n\n",
    ]


def use(name, arguments, id="one", index=0, **attached):
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"tool_calls": [{"index": index, "id": id, "function": function, **attached}]}


def messages(*blocks, stop="end_turn", usage=(20, 5)):
    """Anthropic's events. A block is a text, or a tool's name and arguments."""
    counts = {"input_tokens": usage[0], "output_tokens": 1}
    events = [{"type": "message_start", "message": {"model": "m", "usage": counts}}]
    for index, block in enumerate(blocks):
        if isinstance(block, str):
            start, delta = {"type": "text", "text": ""}, {"text": block}
        else:
            start = {"type": "tool_use", "id": "one", "name": block[0], "input": {}}
            delta = {"partial_json": json.dumps(block[1])}
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events.append({"type": "content_block_delta", "index": index, "delta": delta})
    last = {"delta": {"stop_reason": stop}, "usage": {"output_tokens": usage[1]}}
    return [*events, {"type": "message_delta", **last}, {"type": "message_stop"}]


def responses(*items, status="completed", **fields):
    """The events of the Responses API. An item is a text, or as it is on the wire."""
    events, output = [], []
    for index, item in enumerate(items):
        if isinstance(item, str):
            events.append({"type": "response.output_text.delta", "delta": item})
            content = [{"type": "output_text", "text": item}]
            item = {"type": "message", "role": "assistant", "id": "msg", "content": content}
        events.append({"type": "response.output_item.done", "output_index": index, "item": item})
        output.append(item)
    usage = {"input_tokens": 20, "output_tokens": 5, "input_tokens_details": {"cached_tokens": 8}}
    response = {"model": "m", "output": output, "usage": usage, **fields}
    return [*events, {"type": f"response.{status}", "response": response}]
