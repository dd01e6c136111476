"""The chat completions protocol. A reply's native form is its assistant message."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from .._events import Kind
from .._types import File, Json
from ..door import Attached, Message, ModelCall, Reply
from . import attachments, conversation
from .decoder import Decoder, RawCall, arguments_text, openai_usage, record, records, text
from .dialect import Attempt, Dialect
from .text import dumps, result_text
from .tools import Toolbox, parse_arguments

_REASONING = ("reasoning_content", "reasoning")
_OF_A_MESSAGE = {"role", "content", "tool_calls"}
_OF_A_CALL = {"id", "type", "function"}
_NOT_ATTACHED = {*_OF_A_MESSAGE, *_OF_A_CALL, "annotations", "audio", "function_call", "logprobs"}


def attempt(request: ModelCall, toolbox: Toolbox, dialect: Dialect) -> Attempt:
    system = conversation.system_prompt(request)
    messages = [{"role": "system", "content": system}] if system else []
    optional = {"stream_options"} if dialect.streams else set()
    for message in conversation.with_open_turn_whole(request):
        if isinstance(message, Reply) and _is_native(message.native):
            messages.append(_sent_back(message, dialect.dropped, optional))
        else:
            messages += _messages(message, toolbox)
    functions = [
        {"name": wire.name, "description": wire.tool.description, "parameters": wire.schema}
        for wire in toolbox.tools.values()
    ]
    body: dict[str, Json] = {
        "model": request.model.model,
        dialect.length_field: request.model.max_tokens,
        "stream": dialect.streams or None,
        "messages": messages,
        "temperature": request.model.temperature,
        "reasoning_effort": conversation.effort(request.model),
        "tools": [{"type": "function", "function": function} for function in functions] or None,
    }
    if dialect.streams and "stream_options" not in dialect.dropped:
        body["stream_options"] = {"include_usage": True}
    if (format := dialect.format_of(request)) != "none":
        body["response_format"] = {"type": format}
    if format == "json_schema":
        named = {"name": "reply", "strict": True, "schema": conversation.output_schema(request)}
        body["response_format"]["json_schema"] = named
    body = {name: value for name, value in body.items() if value is not None}
    decoder = _Decoder(request, toolbox)
    return Attempt("/chat/completions", body, decoder, format != "none", frozenset(optional))


def _is_native(native: Json) -> bool:
    return isinstance(native, dict) and "role" in native


def _sent_back(reply: Reply, dropped: frozenset[str], attached: set[str]) -> Json:
    """A reply with what its server attached to it. The names of those are added to `attached`."""

    def kept(fields: dict[str, Json], own: set[str]) -> dict[str, Json]:
        attached.update(fields.keys() - own)
        return {name: value for name, value in fields.items() if name not in dropped}

    message = kept(reply.native, _OF_A_MESSAGE)
    if reply.detached:  # plain reasoning has no signature, and some servers need it
        unsigned = {*_OF_A_MESSAGE, *_REASONING}
        message = {name: value for name, value in message.items() if name in unsigned}
    if "tool_calls" in message:
        message["tool_calls"] = [kept(call, _OF_A_CALL) for call in message["tool_calls"]]
    return message


def _messages(message: Message, toolbox: Toolbox) -> Iterator[Json]:
    if isinstance(message, str):
        yield {"role": "user", "content": conversation.not_blank(message)}
    elif isinstance(message, Attached):
        yield _user(message.files, message.text)
    elif isinstance(message, Reply):
        calls = []
        for call in message.tool_calls:
            name, arguments = toolbox.write(call)
            calls.append(RawCall(call.id, name, dumps(arguments)))
        yield _assistant(message.text, calls)
    else:
        for result in message:
            content = "Error: " * result.is_error + result_text(result)
            yield {"role": "tool", "tool_call_id": result.id, "content": content}
        if files := attachments.files_of(message):  # a tool's message can hold only text
            yield _user(files, "These files are part of the tool results above.")


def _user(files: tuple[File, ...], words: str) -> Json:
    def part(file: File) -> Json:
        if file._is_image:
            return {"type": "image_url", "image_url": {"url": file._url, "detail": "high"}}
        return {"type": "file", "file": {"filename": file.name, "file_data": file._url}}

    return {"role": "user", "content": attachments.content(files, words, "text", part)}


def _assistant(answer: str, calls: list[RawCall]) -> dict[str, Json]:
    if not calls:
        return {"role": "assistant", "content": conversation.not_blank(answer)}
    tool_calls = [
        {
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments.strip() or "{}"},
            **call.attached,
        }
        for call in calls
    ]
    content = answer if answer.strip() else None
    return {"role": "assistant", "content": content, "tool_calls": tool_calls}


class _Decoder(Decoder):
    def __init__(self, request: ModelCall, toolbox: Toolbox) -> None:
        super().__init__(request, toolbox)
        self._calls: list[RawCall] = []
        self._growing: dict[str, RawCall] = {}  # by index
        self._attached: dict[str, Json] = {}
        self._reasoning_field = ""

    def feed(self, event: dict[str, Json]) -> None:
        self.model = text(event.get("model")) or self.model
        counts = event.get("usage")
        for choice in records(event.get("choices"))[:1]:
            self._take(record(choice.get("delta") or choice.get("message")))
            self.stop = text(choice.get("finish_reason")) or self.stop
            counts = counts or choice.get("usage")
        if counts:
            self.usage = openai_usage(
                counts, "prompt_tokens", "completion_tokens", self.request.model
            )

    @property
    def has_begun(self) -> bool:
        return super().has_begun or bool(self._calls or self._attached)

    def _take(self, delta: dict[str, Json]) -> None:
        for field in _REASONING:
            if isinstance(thought := delta.get(field), str) and thought:
                self.pieces.append(("thinking", thought))
                self._reasoning_field = field
                break
        if isinstance(content := delta.get("content"), list):
            self._take_parts(content, "text")
        elif type(content) in (int, float):  # a server that parsed the token as JSON
            self.pieces.append(("text", str(content)))
        elif piece := text(content):
            self.pieces.append(("text", piece))
        self.refusal += text(delta.get("refusal"))
        for part in records(delta.get("tool_calls")):
            self._take_call(part)
        _attach(self._attached, delta)

    def _take_parts(self, parts: Json, kind: Kind) -> None:
        for part in parts if isinstance(parts, list) else [parts]:
            if not isinstance(part, dict):
                self.pieces.append((kind, text(part)))
            elif part.get("type") in ("thinking", "reasoning"):
                self._take_parts(part.get(part["type"]) or part.get("text"), "thinking")
            else:
                self.pieces.append((kind, text(part.get("text"))))
                self.refusal += text(part.get("refusal"))

    def _take_call(self, part: dict[str, Json]) -> None:
        """Join the pieces of tool calls. Some servers give all the calls one id, or one index."""
        function, index = record(part.get("function")), str(part.get("index"))
        id, name = text(part.get("id")), text(function.get("name"))
        arguments, call = arguments_text(function.get("arguments")), self._growing.get(index)
        if call is None or (name and call.name and _starts_another(call, id, name, arguments)):
            call = self._growing[index] = RawCall()
            self._calls.append(call)
        call.id, call.name = call.id or id, call.name or name
        call.arguments += arguments
        _attach(call.attached, part)
        if signature := text(part.get("thought_signature")):
            call.attached["thought_signature"] = signature

    def finish(self) -> Reply:
        # vLLM reports tool calls even when the limit has cut them short. Thinking that shows only
        # in the total need not count towards the limit, so only the exact number tells.
        if self._calls and self.usage.output_tokens == self.request.model.max_tokens:
            self.stop = self.stop and "length"
        reply = self.reply(self.said("text"), thinking := self.said("thinking"), self._calls)
        if reply.fault:
            return reply
        native = {**self._attached, **_assistant(reply.text, self._calls)}
        if self._reasoning_field and "reasoning_details" not in native:
            native[self._reasoning_field] = thinking
        return attrs.evolve(reply, native=native)


def _starts_another(call: RawCall, id: str, name: str, arguments: str) -> bool:
    """Whether a piece with a name begins a new call, or only repeats the name of this one."""
    if name != call.name or (id and call.id and id != call.id):
        return True
    is_whole = call.arguments.rstrip().endswith("}") and parse_arguments(call.arguments) is not None
    return is_whole and bool(arguments.strip())


def _attach(attached: dict[str, Json], delta: dict[str, Json]) -> None:
    """Gather the objects and lists that a server adds to the protocol, such as signatures."""
    for name in delta.keys() - _NOT_ATTACHED:
        value, earlier = delta[name], attached.get(name)
        if isinstance(value, dict) and value:
            attached[name] = conversation.merged(earlier if type(earlier) is dict else {}, value)
        elif isinstance(value, list) and value and all(type(item) is dict for item in value):
            items = attached[name] = earlier if type(earlier) is list else []
            for item in value:
                if not (items and _continue_detail(items[-1], item)):
                    items.append(item)


def _continue_detail(last: dict[str, Json], piece: dict[str, Json]) -> bool:
    """Add a piece of streamed reasoning to the detail that it continues, if it does."""
    fields = {"text", "summary", "thinking"} & last.keys()
    same = all(piece.get(key) == last.get(key) for key in ("type", "index"))
    if not fields or not same or last.get("signature"):
        return False
    for name, value in piece.items():
        if name in fields and isinstance(value, str) and isinstance(last[name], str):
            last[name] += value
        elif value:
            last[name] = value
    return True
