"""From outputs to lines."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any

import attrs
import msgspec
import trio

_encoder = msgspec.json.Encoder()


@attrs.frozen(eq=False, repr=False)
class Sink:
    _write: Callable[[bytes], Awaitable[None]]
    _text: bool

    async def send(self, values: list[Any]) -> None:
        """Write one line for each. They have left the run, so cancellation waits for this."""
        if values:
            lines = b"".join(map(_as_text, values)) if self._text else _encoder.encode_lines(values)
            with trio.CancelScope(shield=True):
                await self._write(lines)


def _as_text(value: Any) -> bytes:
    return (value.encode() if isinstance(value, str) else _encoder.encode(value)) + b"\n"
