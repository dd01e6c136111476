"""The door that writes model calls, replies and outputs to a file, as JSON Lines."""

from __future__ import annotations

from contextlib import suppress
from typing import IO, Any

import attrs
import msgspec
import trio

from .._providers import read_reply
from .._util import inert
from ..door import Door, ModelCall, Reply, Site, Usage
from ..errors import RunError, Suspended
from .model_door import ModelDoor


class Trace(ModelDoor):
    def __init__(self, inner: Door, file: IO[bytes]) -> None:
        super().__init__(inner)
        self._file = file
        self._start = trio.current_time()

    def emitted(self, values: list[Any]) -> None:
        self.inner.emitted(values)
        with suppress(Suspended):  # still deliver the outputs; the next call reports the error
            for value in values:
                self._write("output", value=value)

    async def _call_model(self, site: Site, request: ModelCall) -> Reply:
        who = {"agent": site.name, "path": site.path}
        last = request.turn[-1]
        self._write(
            "call",
            **who,
            input=request.input,
            **({} if request._message is None else {"message": request._message}),
            history=len(request.history),
            temperature=request.model.temperature,
            effort=request.model.effort,
            model=request.model.model,
            tool_results=[result.content for result in last] if isinstance(last, tuple) else [],
        )
        try:
            reply: Reply = await self.inner.call(site, request)
        except (RunError, trio.Cancelled) as error:
            why = str(error) if isinstance(error, RunError) else "cancelled"
            self._write("reply", **who, error=why, **attrs.asdict(Usage()))
            raise
        self._write("reply", **who, **_outcome(request, reply), **attrs.asdict(reply.usage))
        return reply

    def _write(self, event: str, **fields: Any) -> None:
        line = {"event": event, "time": round(trio.current_time() - self._start, 6), **fields}
        text = inert(msgspec.json.encode(line, enc_hook=repr).decode())  # it may go to a terminal
        try:
            self._file.write(f"{text}\n".encode())
        except OSError as error:
            raise Suspended(f"cannot write the trace: {error.strerror}") from None


def _outcome(request: ModelCall, reply: Reply) -> dict[str, Any]:
    if reply.stop in ("refused", "cut"):
        return {"error": reply.fault or reply.stop}
    if reply.tool_calls:
        return {"output": None, "tool_calls": reply.tool_calls}
    try:
        return {"output": read_reply(reply, request.output)}
    except ValueError as error:
        return {"error": str(error), "text": reply.text}
