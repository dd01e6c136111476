"""Tells an audience of each tool call and its result, and what each model call has used."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import attrs
import msgspec

from kernel._events import Audience, Instrument, ToolResult, ToolUse, Usage
from kernel.door import ModelWork, ToolWork


@attrs.frozen(eq=False, repr=False)
class Reporting(Instrument):
    _audience: Audience
    _is_scripted: bool  # then no call uses anything

    follows = (ModelWork, ToolWork)

    @contextmanager
    def during(self, work: ModelWork | ToolWork) -> Iterator[None]:
        tell = self._audience.tell
        if isinstance(work, ModelWork):  # its usage holds no text, so it is told of every agent
            yield
            if (reply := work.result) is not None and not self._is_scripted:
                tell(
                    Usage(work.site.name, work.site.path, reply.model, **attrs.asdict(reply.usage))
                )
        elif self._audience.hears(work.agent, work.path):
            what = work.agent, work.path, work.call.name
            tell(ToolUse(*what, msgspec.to_builtins(work.call.input), work.call.id))
            yield
            if (result := work.result) is not None:
                content = msgspec.to_builtins(result.content)
                tell(ToolResult(*what, content, result.id, result.is_error))
        else:
            yield
