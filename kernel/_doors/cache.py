"""The door that answers a model call whose whole request has been seen before."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from hashlib import sha256

import attrs
import msgspec
import trio

from .._providers import charge_of, endpoint_of, model_name
from .._types import files_in, json_schema, marked
from ..door import Attached, Charge, Door, Message, ModelCall, Reply, Site, ToolResult
from ..errors import RunError
from .budget import ModelDoor
from .cache_file import CacheFile
from .samples import Asker, Samples
from .script import Script


class Cache:
    """An open cache, which any number of runs on one event loop may share."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.file = CacheFile(path)
        self.hits: Counter[Charge] = Counter()

    def close(self) -> None:
        self.file.close()


class Cached(ModelDoor):
    """The cache as one run sees it. It stands in front of the budget, so a hit costs none."""

    def __init__(
        self,
        inner: Door,
        cache: Cache,
        script: Script | None,
        samples: Samples | None = None,
        number: int = 0,
    ) -> None:
        """The runs of a batch share their `samples`, and each has its `number` there."""
        super().__init__(inner)
        self._cache, self._file, self._script = cache, cache.file, script
        self._samples = samples or Samples()
        self._input = self._samples.start(number)

    async def _call_model(self, site: Site, request: ModelCall) -> Reply:
        key, asker = self._identify(site, request)
        await trio.lowlevel.checkpoint()
        for id, last, reply in self._free(key, asker):
            self._take(site, id)
            if last != asker:  # a resume skips finished inputs, so only the file can say this
                self._file.reassign(id, asker)
            return self._hit(site, request, reply)
        fresh: Reply = await self.inner.call(site, request)
        if fresh.stop in ("end", "tools") and (new := self._file.add(key, asker, fresh)):
            self._take(site, new)
        return fresh

    def _free(self, key: bytes, asker: Asker) -> Iterator[tuple[int, Asker, Reply]]:
        for id, last in self._samples.free(key, asker, self._file.samples):
            if (reply := self._file.reply(id)) is None:
                self._samples.used.add(id)
            else:
                yield id, last, reply

    def _take(self, site: Site, id: int) -> None:
        self._samples.used.add(id)
        site.record.forget = partial(self._file.remove, id)

    def _hit(self, site: Site, request: ModelCall, reply: Reply) -> Reply:
        self._cache.hits[charge_of(request.model, reply.usage)] += 1
        if site.record.ledger is not None:
            site.record.ledger.waive()
        return reply

    def _answered(self, site: Site, request: ModelCall, reply: Reply) -> None:
        for id, _, stored in self._free(*self._identify(site, request)):
            if stored == reply:
                self._take(site, id)
                break

    def _identify(self, site: Site, request: ModelCall) -> tuple[bytes, Asker]:
        scripted = None
        if self._script is not None:
            with suppress(RunError):  # the script reports it
                scripted = self._script.pick(site).encoded()
        path = re.sub(r"^input\[\d+\]/|\[\d+\]", "", site.path)
        place = f"{path}{[index for index in site.record.element if isinstance(index, int)]}"
        return _hash(request, scripted), attrs.evolve(self._input, place=place)


def _hash(request: ModelCall, scripted: object) -> bytes:
    """A request's key. These names, and their order, are format 1: to change one empties caches.

    A new setting that is sent goes in only where it is set.
    """
    model = request.model
    encode = msgspec.json.encode
    settings = {
        "_length_is_given": model.is_length_given,
        "api": model.api,
        "effort": model.effort,
        "endpoint": endpoint_of(model),
        "extra": model.extra,
        "max_tokens": model.max_tokens,
        "model": model_name(model),
        "prompt": model.prompt,
        "provider": model.provider,
        "temperature": model.temperature,
        "thinking_budget": model.thinking_budget,
    }
    tools = [
        (tool.name, tool.description, input if isinstance(input, dict) else json_schema(input))
        for tool in request.tools
        for input in [tool.input]
    ]
    turns = [[*map(_content, turn)] for turn in (*reversed(request.history), request.turn)]
    # Nothing is sorted, as the order of a schema's fields is part of the prompt.
    whole = [json_schema(request.output), tools, marked(turns), scripted]
    return sha256(encode(settings) + encode(whole)).digest()


def _content(message: Message) -> object:
    """What a model sees of a message."""
    if isinstance(message, Reply):
        calls = [{"id": c.id, "input": c.input, "name": c.name} for c in message.tool_calls]
        return [message.text, calls, message.native, message.detached]
    if isinstance(message, Attached):
        return {"text": message.text, "files": message.files}
    if isinstance(message, tuple):
        return [*map(_result, message)]
    return message


def _result(result: ToolResult) -> object:
    if files_in(result.content):  # format 1 has these in another order
        return {"id": result.id, "content": result.content, "is_error": result.is_error}
    return {"content": result.content, "id": result.id, "is_error": result.is_error}
