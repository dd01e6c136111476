"""The chat completions protocol. A reply's native form is its assistant message."""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from .._events import Kind
from .._types import File, Json
from ..door import Reply, ToolResult
from .attempt import Attempt, effort, merged, not_blank
from .conversation import files_of
from .fields import RawCall, openai_usage, record, records, text
from .text import dumps, result_text
from .tools import parse_arguments

_REASONING = ("reasoning_content", "reasoning")
_OF_A_MESSAGE = {"role", "content", "tool_calls"}
_OF_A_CALL = {"id", "type", "function"}
_NOT_ATTACHED = {*_OF_A_MESSAGE, *_OF_A_CALL, "annotations", "audio", "function_call", "logprobs"}


@attrs.define(eq=False, repr=False)
class Chat(Attempt):
    path = "/chat/completions"

    _calls: list[RawCall] = attrs.Factory(list)
    _growing: dict[str, RawCall] = attrs.Factory(dict)  # by index
    _attached: dict[str, Json] = attrs.Factory(dict)
    _reasoning_field: str = ""

    def fields(self) -> dict[str, Json]:
        model, prompt = self.request.model, self.system_prompt()
        system = [{"role": "system", "content": prompt}] if prompt else []
        format: dict[str, Json] = {} if self.format == "none" else {"type": self.format}
        if self.format == "json_schema":
            format["json_schema"] = {"name": "reply", "strict": True, "schema": self.schema}
        asks_for_usage = self.is_streamed and self.takes("stream_options")
        functions = self.toolbox.declared("parameters")
        return {
            self.habits.length_field: model.max_tokens,
            "messages": [*system, *self.conversation()],
            "temperature": model.temperature,
            "reasoning_effort": effort(model),
            "tools": [{"type": "function", "function": function} for function in functions],
            "stream_options": {"include_usage": True} if asks_for_usage else None,
            "response_format": format,
        }

    def of_reply(self, reply: Reply) -> Iterator[Json]:
        """A reply goes back with what its server attached to it."""

        def taken(fields: dict[str, Json], own: set[str]) -> dict[str, Json]:
            return {name: fields[name] for name in fields if name in own or self.takes(name)}

        if not (isinstance(reply.native, dict) and "role" in reply.native):
            calls = map(self.toolbox.write, reply.tool_calls)
            yield _assistant(reply.text, [RawCall(id, name, dumps(a)) for id, name, a in calls])
            return
        message = taken(reply.native, _OF_A_MESSAGE)
        if reply.detached:  # plain reasoning has no signature, and some servers need it
            unsigned = {*_OF_A_MESSAGE, *_REASONING}
            message = {name: value for name, value in message.items() if name in unsigned}
        if "tool_calls" in message:
            message["tool_calls"] = [taken(call, _OF_A_CALL) for call in message["tool_calls"]]
        yield message

    def of_results(self, results: tuple[ToolResult, ...]) -> Iterator[Json]:
        for result in results:
            content = "Error: " * result.is_error + result_text(result)
            yield {"role": "tool", "tool_call_id": result.id, "content": content}
        if files := files_of(results):  # a tool's message can hold only text
            words = "These files are part of the tool results above."
            yield {"role": "user", "content": self.content(files, words)}

    def of_file(self, file: File) -> Json:
        if file._is_image:
            return {"type": "image_url", "image_url": {"url": file._url, "detail": "high"}}
        return {"type": "file", "file": {"filename": file.name, "file_data": file._url}}

    def of_choice(self, tool: str | None) -> Json:
        return {"type": "function", "function": {"name": tool}} if tool else "required"

    def feed(self, event: dict[str, Json]) -> None:
        self.model = text(event.get("model")) or self.model
        counts = event.get("usage")
        for choice in records(event.get("choices"))[:1]:
            self._take(record(choice.get("delta") or choice.get("message")))
            self.stop = text(choice.get("finish_reason")) or self.stop
            counts = counts or choice.get("usage")
        if counts:
            model = self.request.model
            self.usage = openai_usage(counts, "prompt_tokens", "completion_tokens", model)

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
        piece = RawCall.of(record(part.get("function")) | {"id": part.get("id")}, "id", "arguments")
        call = self._growing.get(index := str(part.get("index")))
        if call is None or (piece.name and call.name and _starts_another(call, piece)):
            call = self._growing[index] = RawCall()
            self._calls.append(call)
        call.id, call.name = call.id or piece.id, call.name or piece.name
        call.arguments += piece.arguments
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


def _assistant(answer: str, calls: list[RawCall]) -> dict[str, Json]:
    if not calls:
        return {"role": "assistant", "content": not_blank(answer)}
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


def _starts_another(call: RawCall, piece: RawCall) -> bool:
    """Whether a piece with a name begins a new call, or only repeats the name of this one."""
    if piece.name != call.name or (piece.id and call.id and piece.id != call.id):
        return True
    is_whole = call.arguments.rstrip().endswith("}") and parse_arguments(call.arguments) is not None
    return is_whole and bool(piece.arguments.strip())


def _attach(attached: dict[str, Json], delta: dict[str, Json]) -> None:
    """Gather the objects and lists that a server adds to the protocol, such as signatures."""
    for name in delta.keys() - _NOT_ATTACHED:
        value, earlier = delta[name], attached.get(name)
        if isinstance(value, dict) and value:
            attached[name] = merged(earlier if type(earlier) is dict else {}, value)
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
