"""Anthropic's Messages protocol. A reply's native form is its list of content blocks."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import takewhile

import attrs

from .._types import STRING, File, Json
from ..door import Model, Reply, ToolResult, Usage
from ..errors import SettingsError
from .address import habits_of
from .attempt import Attempt, effort, not_blank
from .conversation import Turn, files_of
from .failures import Failure
from .fields import Garbled, RawCall, record, records, text, tokens, with_fees
from .speech import split_thinking
from .text import result_text
from .tools import parse_arguments

_EFFORTS = ("low", "medium", "high", "xhigh", "max")
_MIN_BUDGET = 1024
_STREAMED = ("text", "thinking", "signature", "partial_json")
_THINKING = ("thinking", "redacted_thinking")


def reasoning(model: Model) -> tuple[Json, str | None]:
    """Return the `thinking` and the effort to send, or raise `SettingsError`."""
    if model.effort is not None and model.effort not in _EFFORTS:
        raise SettingsError(f"unknown effort {model.effort!r}: use one of {', '.join(_EFFORTS)}")
    budget, way = model.thinking_budget, habits_of(model).thinking
    if way != "budget":
        thinks = budget or way == "always"
        thinking = {"type": "adaptive", "display": "summarized"} if thinks else None
        return thinking, effort(model)
    if budget and not _MIN_BUDGET <= budget < model.max_tokens:
        raise SettingsError(
            f"thinking_budget is {budget}: make it at least {_MIN_BUDGET}, "
            f"and less than max_tokens ({model.max_tokens})"
        )
    return {"type": "enabled", "budget_tokens": budget} if budget else None, model.effort


@attrs.define(eq=False, repr=False)
class Messages(Attempt):
    path = "/v1/messages"

    _counts: dict[str, Json] = attrs.Factory(dict)
    _blocks: dict[str, dict[str, Json]] = attrs.Factory(dict)  # by index
    _fields: dict[tuple[str, str], list[str]] = attrs.Factory(dict)  # the pieces of blocks' fields

    def fields(self) -> dict[str, Json]:
        model, prompt = self.request.model, self.system_prompt()
        thinking, effort = reasoning(model)
        is_detached = any(isinstance(m, Reply) and m.detached for m in self.request.turn)
        if is_detached and thinking and "budget_tokens" in thinking:
            thinking = None  # with a budget, a turn that is under way must begin with its thinking
        config: dict[str, Json] = {"effort": effort} if effort else {}
        if self.format == "json_schema":
            config["format"] = {"type": "json_schema", "schema": self.schema}
        so_far = [{"role": "assistant", "content": self.paused}] if self.paused else []
        return {
            "max_tokens": model.max_tokens,
            "messages": [*self.conversation(), *so_far],
            "system": prompt and [{"type": "text", "text": prompt}],
            "thinking": thinking if model.thinking_budget or self.takes("thinking") else None,
            "output_config": config,
            "tools": self.toolbox.declared("input_schema"),
        }

    @property
    def format(self) -> str:
        return "json_schema" if super().format == "json_schema" else "none"  # it has no JSON mode

    def open_turn(self) -> Turn:
        return self.request.turn

    def of_reply(self, reply: Reply) -> Iterator[Json]:
        if isinstance(reply.native, list):
            blocks = [b for b in reply.native if not (reply.detached and b["type"] in _THINKING)]
        else:
            blocks = [{"type": "text", "text": reply.text}] if reply.text.strip() else []
            for id, name, arguments in map(self.toolbox.write, reply.tool_calls):
                blocks.append({"type": "tool_use", "id": id, "name": name, "input": arguments})
        yield {"role": "assistant", "content": blocks or not_blank("")}

    def of_results(self, results: tuple[ToolResult, ...]) -> Iterator[Json]:
        blocks = [
            {
                "type": "tool_result",
                "tool_use_id": result.id,
                "content": self.content(files_of(result), result_text(result)),
                "is_error": result.is_error,
            }
            for result in results
        ]
        yield {"role": "user", "content": blocks}

    def of_file(self, file: File) -> Json:
        source = {"type": "base64", "media_type": file.media_type, "data": file._base64}
        return {"type": "image" if file._is_image else "document", "source": source}

    def of_choice(self, tool: str | None) -> Json:
        return {"type": "tool", "name": tool} if tool else {"type": "any"}

    def feed(self, event: dict[str, Json]) -> None:
        match event.get("type"):
            case "content_block_delta":
                if (index := str(event.get("index"))) not in self._blocks:
                    raise Garbled(f"a delta for the block {index[:20]}, which has not started")
                self._extend(index, record(event.get("delta")))
            case "content_block_start":
                self._start(str(event.get("index")), record(event.get("content_block")))
            case "message_start":
                self._update(record(event.get("message")))
            case "message_delta":
                self._update({"usage": event.get("usage"), **record(event.get("delta"))})
            case "message_stop":
                self.is_over = True
            case "message" | None if "content" in event:
                self._update(event)
                for place, block in enumerate(records(event.get("content"))):
                    self._start(str(place), block)

    def _start(self, index: str, block: dict[str, Json]) -> None:
        self._blocks[index] = {**block, "type": text(block.get("type"))}
        self._extend(index, {field: block.get(field) for field in _STREAMED})

    def _extend(self, index: str, delta: dict[str, Json]) -> None:
        for field, value in delta.items():
            if field in _STREAMED:
                if piece := text(value):
                    self._fields.setdefault((index, field), []).append(piece)
                    if field in ("text", "thinking"):
                        self.pieces.append(("text" if field == "text" else "thinking", piece))
            elif field == "citation":
                block = self._blocks[index]
                block["citations"] = [*records(block.get("citations")), value]
            elif field != "type":  # such as the summary in a compaction, which comes whole
                self._blocks[index][field] = value

    def _update(self, message: dict[str, Json]) -> None:
        self.model = text(message.get("model")) or self.model
        self.stop = text(message.get("stop_reason")) or self.stop
        if self.stop == "refusal" and not self.refusal:
            details = record(message.get("stop_details"))
            words = filter(None, [text(details.get("category")), text(details.get("explanation"))])
            self.refusal = ": ".join(words) or "it gave no reason"
        if isinstance(counts := message.get("usage"), dict):  # they are running totals
            if not self.stop:  # the first count of the output must never pass for the last
                counts = {**counts, "output_tokens": None}
            self._counts |= {name: count for name, count in counts.items() if count}
            fresh, read, written, output = (
                tokens(self._counts, f"{name}_tokens")
                for name in ("input", "cache_read_input", "cache_creation_input", "output")
            )
            usage = Usage(fresh + read + written, read, written, output)
            self.usage = with_fees(usage, self._counts, self.request.model)

    def finish(self) -> Reply:
        if self.stop == "schema_enforcement_failed":
            why = "schema_enforcement_failed: check that the prompt agrees with the output type"
            raise Failure(why, attempts=3)
        for (index, field), pieces in self._fields.items():
            self._blocks[index]["input" if field == "partial_json" else field] = "".join(pieces)
        for block in self._blocks.values():
            if block["type"] != "tool_use" and isinstance(block.get("input"), str):
                block["input"] = parse_arguments(block["input"]) or {}  # the server has run it
        blocks = [*self.paused, *self._blocks.values()]
        written = [block for block in blocks if block["type"] == "text"]
        thoughts = [text(block.get("thinking")) for block in blocks]
        if written:
            thought, written[0]["text"] = split_thinking(text(written[0].get("text")))
            thoughts.append(thought)
        texts = [text(block.get("text")) for block in written]
        if any(block.get("citations") for block in written) and self.request.output != STRING:
            tail = takewhile(lambda block: block["type"] == "text", reversed(blocks))
            texts = [text(block.get("text")) for block in tail][::-1]  # citations split a text
        elif self.request.output != STRING:
            texts = [each for each in texts if each.strip()][-1:]
        # The service sends blank text blocks, and refuses to take them back.
        blocks = [b for b in blocks if b["type"] != "text" or text(b.get("text")).strip()]
        if self.stop == "pause_turn":
            return Reply("", usage=self.usage, fault="pause_turn", native=blocks)
        uses = [block for block in blocks if block["type"] == "tool_use"]
        calls = [RawCall.of(use, "id", "input") for use in uses]
        reply = self.reply("".join(texts), "\n\n".join(filter(None, thoughts)), calls)
        if reply.fault:
            return reply
        for use, call in zip(uses, calls, strict=True):
            use |= {"id": call.id, "input": parse_arguments(call.arguments)}
        return attrs.evolve(reply, native=blocks)
