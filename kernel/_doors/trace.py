"""The instrument that writes model calls, replies and outputs to a file, as JSON Lines."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import IO, Any

import attrs
import msgspec
import trio

from .._events import Event, Instrument, Output, Trimmed
from .._providers import read_reply
from .._util import inert
from ..door import ModelCall, ModelWork, Reply, Usage
from ..errors import RunError, Suspended


class Trace(Instrument):
    """If the file cannot be written, a call raises `Suspended`."""

    follows = ModelWork, Output, Trimmed

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._start = trio.current_time()

    def tell(self, event: Event) -> None:
        with suppress(Suspended):  # still deliver the output; the next call reports the error
            self._write(type(event).__name__.lower(), **attrs.asdict(event, recurse=False))

    @contextmanager
    def during(self, work: ModelWork) -> Iterator[None]:
        request, who = work.request, {"agent": work.site.name, "path": work.site.path}
        last = request.turn[-1]
        self._write(
            "call",
            **who,
            input=request.input,
            **({} if request.message is None else {"message": request.message}),
            history=len(request.history),
            temperature=request.model.temperature,
            effort=request.model.effort,
            model=request.model.model,
            tool_results=[result.content for result in last] if isinstance(last, tuple) else [],
        )
        yield
        if (reply := work.result) is not None:
            self._write("reply", **who, **_outcome(request, reply), **_tokens(reply.usage))
        elif isinstance(work.error, RunError | trio.Cancelled):
            why = str(work.error) if isinstance(work.error, RunError) else "cancelled"
            self._write("reply", **who, error=why, **_tokens(Usage()))

    def _write(self, event: str, **fields: Any) -> None:
        line = {"event": event, "time": round(trio.current_time() - self._start, 6), **fields}
        text = inert(msgspec.json.encode(line, enc_hook=repr).decode())  # it may go to a terminal
        try:
            self._file.write(f"{text}\n".encode())
        except OSError as error:
            raise Suspended(f"cannot write the trace: {error.strerror}") from None


def _tokens(usage: Usage) -> dict[str, int]:
    return {
        "input_tokens": usage.input_tokens,
        "cached_tokens": usage.cached_tokens,
        "cache_write_tokens": usage.cache_write_tokens,
        "output_tokens": usage.output_tokens,
    }


def _outcome(request: ModelCall, reply: Reply) -> dict[str, Any]:
    if reply.stop not in ("end", "tools"):
        return {"error": reply.fault or reply.stop}
    if reply.tool_calls:
        return {"output": None, "tool_calls": reply.tool_calls}
    try:
        return {"output": read_reply(reply, request.output)}
    except ValueError as error:
        return {"error": str(error), "text": reply.text}
