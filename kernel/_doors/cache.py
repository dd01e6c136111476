"""The door that answers a model call whose whole request has been seen before."""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import sha256

import attrs
import msgspec
import trio

from .._charges import Charge
from .._providers import Prices, endpoint_of, model_name, priced_endpoint
from .._types import json_schema, marked
from ..door import Door, Message, ModelCall, Reply, Site
from ..errors import RunError
from .cache_file import CacheFile
from .model_door import ModelDoor
from .samples import Asker, Samples
from .script import Script

_NOT_SENT = ("timeout", "api_key_env", "_is_foreign")


class Cache:
    """An open cache, which any number of runs on one event loop may share."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.file = CacheFile(path)
        self.hits: Counter[Charge] = Counter()

    def saved(self, prices: Prices) -> float | None:
        """What the hits would have cost, or `None` if a price is unknown."""
        total = 0.0
        for charge, count in self.hits.items():
            if (cost := prices.cost(charge.model, charge.usage, charge.endpoint)) is None:
                return None
            total += cost * count
        return total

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
        site._sample = id

    def _hit(self, site: Site, request: ModelCall, reply: Reply) -> Reply:
        model = request.model
        self._cache.hits[Charge(model_name(model), reply.usage, False, priced_endpoint(model))] += 1
        if site._ledger is not None:
            site._ledger.waive()
        return reply

    def _answered(self, site: Site, request: ModelCall, reply: Reply) -> None:
        for id, _, stored in self._free(*self._identify(site, request)):
            if stored == reply:
                self._take(site, id)
                break

    def _turn_failed(self, sites: Iterable[Site]) -> None:
        for site in sites:
            if site._sample is not None:
                self._file.remove(site._sample)

    def _identify(self, site: Site, request: ModelCall) -> tuple[bytes, Asker]:
        scripted = None
        if self._script is not None:
            with suppress(RunError):  # the script reports it
                scripted = self._script.pick(site)
        path = re.sub(r"^input\[\d+\]/|\[\d+\]", "", site.path)
        place = f"{path}{[index for index in site._element if isinstance(index, int)]}"
        return _hash(request, scripted), attrs.evolve(self._input, place=place)


def _hash(request: ModelCall, scripted: object) -> bytes:
    """A change to what goes in here empties every cache, and so needs a new format."""
    model = request.model
    settings = attrs.asdict(model, filter=lambda field, _: field.name not in _NOT_SENT)
    settings |= {"model": model_name(model), "endpoint": endpoint_of(model)}
    tools = [
        (tool.name, tool.description, input if isinstance(input, dict) else json_schema(input))
        for tool in request.tools
        for input in [tool.input]
    ]
    turns = [[*map(_content, turn)] for turn in (*reversed(request.history), request.turn)]
    # The order of a schema's fields is part of the prompt, so only the settings are sorted.
    whole = [json_schema(request.output), tools, marked(turns), scripted]
    encode = msgspec.json.encode
    settings["extra"] = msgspec.Raw(encode(settings["extra"]))  # it may hold a schema too
    return sha256(encode(settings, order="sorted") + encode(whole)).digest()


def _content(message: Message) -> object:
    """What a model sees of a message."""
    if isinstance(message, Reply):
        return [message.text, message.tool_calls, message.native, message.detached]
    return message
