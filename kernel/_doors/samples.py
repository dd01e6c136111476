"""Which of the cached replies to a request a call may take.

Each reply is a sample, and a run or batch uses none twice. A sample is stored with its last asker,
so that a rerun gives each call its own again, in whatever order they ask. The asker is only a
preference, so a renamed agent or an edited input still hits.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from hashlib import sha256
from typing import TypeAlias

import attrs
import msgspec

from .._types import Json, marked

_FEW = 16  # a request with more samples is read only once, and kept
_ASKER = re.compile(r"(?:(\w+)\.(\d+) )?(.*?)(?:#\d+)?", re.DOTALL)


@attrs.frozen
class Asker:
    """A call's input, as its hash and the number of equal inputs before it, and its agent."""

    input: str = ""  # empty outside a batch
    copy: int = 0
    place: str = ""

    @classmethod
    def parse(cls, text: str) -> Asker:
        match = _ASKER.fullmatch(text)
        assert match is not None
        return cls(match[1] or "", int(match[2] or 0), match[3])

    def __str__(self) -> str:
        return f"{self.input}.{self.copy} {self.place}" if self.input else self.place

    @property
    def wishes(self) -> list[object]:
        """Two askers share the first if they are equal, and the last in any case."""
        return [self, (self.input, self.copy), self.place, None]


Sample: TypeAlias = tuple[int, Asker]
_Pool: TypeAlias = defaultdict[object, list[Sample]]  # by wish, the best last


@attrs.frozen(eq=False, repr=False)
class Samples:
    """What one run or batch knows of the cache."""

    used: set[int] = attrs.Factory(set)
    _copies: Counter[str] = attrs.Factory(Counter)  # by an input's hash
    _waiting: dict[int, Asker] = attrs.Factory(dict)  # by number, the inputs that have not started
    _pools: dict[bytes, _Pool] = attrs.Factory(dict)

    def reserve(self, value: Json) -> str:
        """Keep the samples of this input from every other. Returns its hash."""
        input = sha256(msgspec.json.encode(marked(value), order="sorted")).hexdigest()[:16]
        self._copies.setdefault(input, 0)
        return input

    def enter(self, number: int, value: Json) -> None:
        """Note an input of a batch. Equal ones are told apart by the order of these calls."""
        if number not in self._waiting:
            input = self.reserve(value)
            self._waiting[number] = Asker(input, self._copies[input])
            self._copies[input] += 1

    def start(self, number: int) -> Asker:
        return self._waiting.pop(number, Asker())

    def free(
        self, request: bytes, asker: Asker, read: Callable[[bytes], list[Sample]]
    ) -> Iterator[Sample]:
        """The samples that `asker` may take, best first."""

        def is_free(sample: Sample) -> bool:
            id, last = sample
            is_own = (last.input, last.copy) == (asker.input, asker.copy)
            return id not in self.used and (is_own or last.input not in self._copies)

        if (pool := self._pools.get(request)) is None:
            pool = _pool(samples := read(request))
            if len(samples) > _FEW:
                self._pools[request] = pool
        for wish in asker.wishes:
            samples = pool.get(wish, [])
            while samples and not is_free(samples[-1]):  # its input finds it under another wish
                samples.pop()
            yield from filter(is_free, reversed(samples))


def _pool(samples: list[Sample]) -> _Pool:
    """A new input draws on the latest one. Drawing on the next, it would displace them all."""
    inputs: defaultdict[object, list[Sample]] = defaultdict(list)
    for id, asker in samples:
        inputs[asker.input, asker.copy].append((id, asker))
    pool: _Pool = defaultdict(list)
    for own in inputs.values():
        for sample in reversed(own):
            for wish in sample[1].wishes:
                pool[wish].append(sample)
    return pool
