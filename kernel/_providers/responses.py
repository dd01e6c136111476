"""OpenAI's Responses protocol. A reply's native form is `{"output": its items}`.

The server stores nothing. Each request holds the whole conversation, with its encrypted reasoning.
"""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from .._types import File, Json
from ..door import Attached, Message, ModelCall, Reply
from . import conversation
from .attachments import content, files_of
from .decoder import Decoder, RawCall, arguments_text, openai_usage, record, records, text, tokens
from .dialect import Attempt, Dialect
from .failures import classify
from .text import dumps, result_text
from .tools import Toolbox

_OPTIONAL = frozenset({"include", "store", "summary", "encrypted"})


def attempt(request: ModelCall, toolbox: Toolbox, dialect: Dialect) -> Attempt:
    model, dropped = request.model, dialect.dropped
    effort = conversation.effort(model)
    summary = {} if "summary" in dropped or effort == "none" else {"summary": "auto"}
    messages = conversation.with_open_turn_whole(request)
    tools = [
        {
            "type": "function",
            "name": wire.name,
            "description": wire.tool.description,
            "parameters": wire.schema,
            "strict": False,
        }
        for wire in toolbox.tools.values()
    ]
    body: dict[str, Json] = {
        "model": model.model,
        "max_output_tokens": model.max_tokens,
        "stream": dialect.streams or None,
        "store": None if "store" in dropped else False,
        "include": None if dropped & {"include", "encrypted"} else ["reasoning.encrypted_content"],
        "instructions": conversation.system_prompt(request) or None,
        "input": [item for message in messages for item in _items(message, toolbox)],
        "temperature": model.temperature,
        "reasoning": {"effort": effort, **summary} if effort else None,
        "tools": tools or None,
    }
    if (format := dialect.format_of(request)) != "none":
        body["text"] = {"format": {"type": format}}
    if format == "json_schema":
        schema = conversation.output_schema(request)
        body["text"]["format"] |= {"name": "reply", "strict": True, "schema": schema}
    body = {name: value for name, value in body.items() if value is not None}
    return Attempt("/responses", body, _Decoder(request, toolbox), format != "none", _OPTIONAL)


def _items(message: Message, toolbox: Toolbox) -> Iterator[Json]:
    if isinstance(message, str):
        yield {"role": "user", "content": conversation.not_blank(message)}
    elif isinstance(message, Attached):
        yield {"role": "user", "content": content(message.files, message.text, "input_text", _part)}
    elif not isinstance(message, Reply):
        for result in message:
            words = "Error: " * result.is_error + result_text(result)
            output = content(files_of(result), words, "input_text", _part)
            yield {"type": "function_call_output", "call_id": result.id, "output": output}
    elif isinstance(message.native, dict) and "output" in message.native and not message.detached:
        yield from message.native["output"]
    else:
        if message.text.strip() or not message.tool_calls:
            yield {"role": "assistant", "content": conversation.not_blank(message.text)}
        for call in message.tool_calls:
            name, arguments = toolbox.write(call)
            made = {"call_id": call.id, "name": name, "arguments": dumps(arguments)}
            yield {"type": "function_call", **made}


def _part(file: File) -> Json:
    if file._is_image:
        return {"type": "input_image", "image_url": file._url, "detail": "high"}
    return {"type": "input_file", "filename": file.name, "file_data": file._url}


class _Decoder(Decoder):
    def __init__(self, request: ModelCall, toolbox: Toolbox) -> None:
        super().__init__(request, toolbox)
        self._items: dict[str, dict[str, Json]] = {}  # by index
        self._error: Json = None

    def feed(self, event: dict[str, Json]) -> None:
        index = str(event.get("output_index", event.get("item_id")))
        match text(event.get("type")).removeprefix("response."):
            case "output_text.delta":
                self.pieces.append(("text", text(event.get("delta"))))
            case "reasoning_summary_text.delta" | "reasoning_text.delta":
                self.pieces.append(("thinking", text(event.get("delta"))))
            case "refusal.delta":
                self.refusal += text(event.get("delta"))
            case "output_item.added" | "output_item.done":
                item = record(event.get("item"))
                self._items[str(event.get("output_index", item.get("id")))] = item
            case "function_call_arguments.delta" if index in self._items:
                item = self._items[index]
                item["arguments"] = text(item.get("arguments")) + text(event.get("delta"))
            case "completed" | "incomplete" | "failed" as status:
                self._end(record(event.get("response")), status)
            case "" if event.get("object") == "response" or "output" in event:
                self._end(event, text(event.get("status")))

    @property
    def has_begun(self) -> bool:
        return super().has_begun or bool(self._items)

    def _end(self, response: dict[str, Json], status: str) -> None:
        self.model = text(response.get("model"))
        counts = response.get("usage")
        self.usage = openai_usage(counts, "input_tokens", "output_tokens", self.request.model)
        if searches := tokens(response, "tool_usage", "web_search", "num_requests"):
            self.usage = attrs.evolve(self.usage, searches=searches)
        self.stop = text(record(response.get("incomplete_details")).get("reason")) or status
        self._error = response.get("error") or (
            {"code": "server_error"} if status == "failed" else None
        )
        self.is_over = True
        if items := records(response.get("output")):
            self._items = {str(place): item for place, item in enumerate(items)}

    def finish(self) -> Reply:
        if self._error:
            raise classify("the server", 200, {}, self._error)
        items = [*self._items.values()]
        reasoning, messages, uses = (
            [item for item in items if item.get("type") == type]
            for type in ("reasoning", "message", "function_call")
        )
        self.refusal = self.refusal or "".join(_texts(messages, "content", "refusal"))
        # A model may comment on its work before it answers.
        final = [item for item in messages if item.get("phase") != "commentary"] or messages
        answer = "".join(_texts(final, "content", "text"))
        thoughts = [*_texts(reasoning, "summary", "text"), *_texts(reasoning, "content", "text")]
        calls = [
            RawCall(text(u.get("call_id")), text(u.get("name")), arguments_text(u.get("arguments")))
            for u in uses
        ]
        thinking = "\n\n".join(thoughts) or self.said("thinking")
        if self.stop == "completed" and self.usage.output_tokens == self.request.model.max_tokens:
            self.stop = "max_output_tokens"  # Ollama and llama.cpp do not say so
        reply = self.reply(answer or self.said("text"), thinking, calls)
        # Reasoning that came without its content cannot go back, nor can the items bound to it.
        is_whole = all(item.get("encrypted_content") or item.get("content") for item in reasoning)
        if reply.fault or not is_whole or reply.text != answer or not (answer.strip() or calls):
            return reply
        for use, call in zip(uses, calls, strict=True):
            use["call_id"] = call.id
        return attrs.evolve(reply, native={"output": items})


def _texts(items: list[dict[str, Json]], parts: str, field: str) -> Iterator[str]:
    for item in items:
        yield from filter(None, (text(part.get(field)) for part in records(item.get(parts))))
