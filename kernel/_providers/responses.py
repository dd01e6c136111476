"""OpenAI's Responses protocol. A reply's native form is `{"output": its items}`.

The server stores nothing. Each request holds the whole conversation, with its encrypted reasoning.
"""

from __future__ import annotations

from collections.abc import Iterator

import attrs

from .._types import File, Json
from ..door import Reply, ToolResult
from .attempt import Attempt, effort, not_blank
from .conversation import files_of
from .failures import classify
from .fields import RawCall, openai_usage, record, records, text, tokens
from .text import dumps, result_text


@attrs.define(eq=False, repr=False)
class Responses(Attempt):
    path = "/responses"
    text_type = "input_text"

    _items: dict[str, dict[str, Json]] = attrs.Factory(dict)  # by index
    _error: Json = None

    def fields(self) -> dict[str, Json]:
        model = self.request.model
        reasoning = {"effort": level} if (level := effort(model)) else {}
        if level and level != "none" and self.takes("summary"):
            reasoning["summary"] = "auto"
        format: dict[str, Json] = {"type": self.format}
        if self.format == "json_schema":
            format |= {"name": "reply", "strict": True, "schema": self.schema}
        functions = self.toolbox.declared("parameters")
        return {
            "max_output_tokens": model.max_tokens,
            "store": False if self.takes("store") else None,
            "include": ["reasoning.encrypted_content"] * self.takes("include", "encrypted"),
            "instructions": self.system_prompt(),
            "input": [*self.conversation()],
            "temperature": model.temperature,
            "reasoning": reasoning,
            "tools": [{"type": "function", **function, "strict": False} for function in functions],
            "text": None if self.format == "none" else {"format": format},
        }

    def of_reply(self, reply: Reply) -> Iterator[Json]:
        if isinstance(reply.native, dict) and "output" in reply.native and not reply.detached:
            yield from reply.native["output"]
            return
        if reply.text.strip() or not reply.tool_calls:
            yield {"role": "assistant", "content": not_blank(reply.text)}
        for id, name, given in map(self.toolbox.write, reply.tool_calls):
            yield {"type": "function_call", "call_id": id, "name": name, "arguments": dumps(given)}

    def of_results(self, results: tuple[ToolResult, ...]) -> Iterator[Json]:
        for result in results:
            words = "Error: " * result.is_error + result_text(result)
            output = self.content(files_of(result), words)
            yield {"type": "function_call_output", "call_id": result.id, "output": output}

    def of_file(self, file: File) -> Json:
        if file._is_image:
            return {"type": "input_image", "image_url": file._url, "detail": "high"}
        return {"type": "input_file", "filename": file.name, "file_data": file._url}

    def of_choice(self, tool: str | None) -> Json:
        return {"type": "function", "name": tool} if tool else "required"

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
        unexplained = {"code": "server_error"} if status == "failed" else None
        self._error = response.get("error") or unexplained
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
        calls = [RawCall.of(use, "call_id", "arguments") for use in uses]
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
