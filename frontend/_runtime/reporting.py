"""Tells an audience how each tool call has ended, and what each model call has used."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

import attrs
import msgspec

from kernel._events import Audience, Instrument, ToolResult, Usage
from kernel.door import ModelWork, ToolWork


@attrs.frozen(eq=False, repr=False)
class Reporting(Instrument):
    _audience: Audience
    _is_scripted: bool  # then no call uses anything

    follows = (ModelWork, ToolWork)

    @contextmanager
    def during(self, work: ModelWork | ToolWork) -> Iterator[None]:
        yield
        if (result := work.result) is None:
            return
        if isinstance(work, ToolWork):
            if self._audience.hears(work.agent, work.path):
                what = work.call.name, msgspec.to_builtins(result.content), result.id
                self._audience.tell(ToolResult(work.agent, work.path, *what, result.is_error))
        elif not self._is_scripted:  # it holds no text, so it is told of every agent
            who, used = (work.site.name, work.site.path, result.model), result.usage
            prompt = used.input_tokens, used.cached_tokens, used.cache_write_tokens
            self._audience.tell(Usage(*who, *prompt, used.output_tokens))
