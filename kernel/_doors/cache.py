"""The door that answers a model call whose whole request has been seen before.

A request may have several replies, as three voters who are asked the same are three samples. Within
one input no sample is used twice. Each is stored with its *asker*, a path that leaves out the
input's position, so that a voter gets its own again in whatever order the three ask. The asker is
only a preference: any unused sample answers a request, so a renamed agent still hits.
"""

from __future__ import annotations

import os
import re
from collections import Counter
from collections.abc import Iterable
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
from .script import Script

_RECENT_INPUTS = 4096  # of one run, whose samples are remembered as used
_NOT_SENT = ("timeout", "api_key_env", "_is_foreign")


class Cache:
    """An open cache, which any number of runs on one event loop may share."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.file = CacheFile(path)
        self.hits: Counter[Charge] = Counter()
        self.under_way: dict[tuple[bytes, str], trio.Event] = {}  # by request and asker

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


@attrs.frozen(eq=False, repr=False)
class _Input:
    used: set[int] = attrs.Factory(set)
    asked: Counter[tuple[bytes, str]] = attrs.Factory(Counter)


class Cached(ModelDoor):
    """The cache as one run sees it. It stands in front of the budget, so a hit costs none."""

    def __init__(self, inner: Door, cache: Cache, script: Script | None) -> None:
        super().__init__(inner)
        self._cache, self._file, self._script = cache, cache.file, script
        self._inputs: dict[int, _Input] = {}  # by line, the latest last

    async def _call_model(self, site: Site, request: ModelCall) -> Reply:
        key, asker, used = self._identify(site, request)
        under_way = self._cache.under_way
        await trio.lowlevel.checkpoint()
        while (key, asker) in under_way:  # for an equal input
            await under_way[key, asker].wait()
        free = [sample for sample in self._file.samples(key) if sample[0] not in used]
        own = [id for id, its_asker in reversed(free) if its_asker == asker]
        for id in [*own, *(id for id, _ in free)]:
            if (reply := self._file.reply(id)) is not None:
                used.add(id)
                site._sample = id
                return self._hit(site, request, reply)
        done = under_way[key, asker] = trio.Event()
        try:
            fresh: Reply = await self.inner.call(site, request)
            if fresh.stop in ("end", "tools") and (new := self._file.add(key, asker, fresh)):
                used.add(new)
                site._sample = new
            return fresh
        finally:
            del under_way[key, asker]
            done.set()

    def _hit(self, site: Site, request: ModelCall, reply: Reply) -> Reply:
        model = request.model
        self._cache.hits[Charge(model_name(model), reply.usage, False, priced_endpoint(model))] += 1
        if site._ledger is not None:
            site._ledger.waive()
        return reply

    def _answered(self, site: Site, request: ModelCall, reply: Reply) -> None:
        key, _, used = self._identify(site, request)
        for id, _ in self._file.samples(key):
            if id not in used and self._file.reply(id) == reply:
                used.add(id)
                site._sample = id
                break

    def _turn_failed(self, sites: Iterable[Site]) -> None:
        for site in sites:
            if site._sample is not None:
                self._file.remove(site._sample)

    def _identify(self, site: Site, request: ModelCall) -> tuple[bytes, str, set[int]]:
        """The request's hash, its asker, and the samples that its input has used."""
        line, element = site._origin
        input = self._inputs[line] = self._inputs.pop(line, _Input())
        if len(self._inputs) > _RECENT_INPUTS:
            del self._inputs[next(iter(self._inputs))]
        scripted = None
        if self._script is not None:
            with suppress(RunError):  # the script reports it
                scripted = self._script.pick(site)
        key = _hash(request, scripted)
        path = re.sub(r"^input\[\d+\]/|\[\d+\]", "", site.path)
        place = f"{path}{[index for index in element if isinstance(index, int)]}"
        input.asked[key, place] += 1
        return key, f"{place}#{input.asked[key, place]}", input.used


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
