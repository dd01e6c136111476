"""The settings of one run: the flags of `plumb run`, as keyword arguments."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Mapping
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING, Any, TypeAlias, TypedDict

import attrs
import trio

from kernel._doors import Script
from kernel._providers import Prices
from kernel.errors import SettingsError

from .._loops import Library

if TYPE_CHECKING:
    from kernel._doors import Cache

_Path: TypeAlias = str | os.PathLike[str]


class Options(TypedDict, total=False):
    """The keyword arguments, as a caller gives them."""

    bind: Mapping[str, Callable[..., Any]] | None
    set: Mapping[str, Any] | None
    overlap: bool
    each: bool
    jobs: int | None
    journal: _Path | None
    cache: _Path | None
    provider: str | None
    model: str | None
    endpoint: str | None
    script: _Path | Mapping[str, Any] | None
    trace: _Path | None
    max_calls: int | None
    max_tokens: int | None
    max_cost: float | None
    prices: _Path | Mapping[str, Any] | None
    max_in_flight: int | None
    loop: Library | None
    seed: int | None
    temporal: str | None
    namespace: str | None
    task_queue: str | None
    batch: str | None
    span_content: bool | None


@attrs.frozen
class TemporalTarget:
    """Where Temporal's workers and submitters meet."""

    address: str
    namespace: str | None = None
    task_queue: str | None = None

    @property
    def flags(self) -> str:
        """The command-line flags that name this target, for a hint."""
        pairs = zip(["--temporal", "--namespace", "--task-queue"], attrs.astuple(self), strict=True)
        return shlex.join(word for pair in pairs if pair[1] for word in pair)


_NOT_WITH_TEMPORAL = {
    "journal": "--journal: Temporal keeps the record",
    "cache": "--cache: the calls are made on the workers",
    "trace": "--trace: each call is in its workflow's history",
    "seed": "--seed: the simulator runs in one process",
    "max_in_flight": "--max-in-flight: give that to `plumb worker`",
    "bind": "bind: a function cannot travel to a worker",
}


@attrs.frozen(kw_only=True, eq=False, repr=False)
class RunSettings:
    """`Options` with their defaults. Options that do not go together raise `SettingsError`.

    The kernel checks the limits and the files, when `open_door` is given them.
    """

    bind: Mapping[str, Callable[..., Any]] = attrs.Factory(dict)
    overlap: bool = False
    each: bool = False
    jobs: int | None = None
    journal: _Path | None = None
    cache: _Path | Cache | None = None
    records: bool = False  # a batch gives a `Record` for each input, in place of its outputs
    provider: str | None = None
    model: str | None = None
    endpoint: str | None = None
    script: _Path | Mapping[str, Any] | Script | None = None
    trace: _Path | None = None
    max_calls: int | None = None
    max_tokens: int | None = None
    max_cost: float | None = None
    prices: _Path | Mapping[str, Any] | None = None
    max_in_flight: int | None = None
    seed: int | None = None
    temporal: str | None = None
    namespace: str | None = None
    task_queue: str | None = None
    batch: str | None = None
    span_content: bool | None = None
    loop: Library = "trio"  # of the user's async functions

    @classmethod
    def of(cls, options: Options) -> RunSettings:
        """Check a caller's options. The environment gives the default provider, model and URL.

        Call it in the caller's own task, whose library is the default `loop`.
        """
        if unknown := options.keys() - Options.__optional_keys__:
            known = ", ".join(sorted(Options.__optional_keys__))
            raise TypeError(f"unknown option {min(unknown)!r}; the options are {known}")
        given: dict[str, Any] = {**options, "bind": dict(options.get("bind") or {})}
        for key in "journal", "cache", "trace":
            if not isinstance(given.get(key), str | os.PathLike | None):
                raise SettingsError(f"{key} needs the path of a file, not {given[key]!r}")
        given.pop("set", None)  # it makes another program: see `Compiled.with_constants`
        for key in "overlap", "each":
            given[key] = bool(given.get(key))
        for key in "provider", "model", "endpoint":
            given[key] = given.get(key) or os.environ.get(f"PLUMB_{key.upper()}") or None
        if given.get("prices") is not None:  # read once, as it may be a pipe
            given["prices"] = Prices.load(given["prices"]).content
        is_trio = trio.lowlevel.in_trio_task() or given.get("seed") is not None
        given["loop"] = given.get("loop") or ("trio" if is_trio else "asyncio")
        if options.get("loop") and given.get("temporal"):
            raise SettingsError("--temporal does not go with --loop: give that to `plumb worker`")
        return cls(**given)

    def __attrs_post_init__(self) -> None:
        if self.loop not in ("asyncio", "trio"):
            raise SettingsError(f'loop is "asyncio" or "trio", not {self.loop!r}')
        if self.loop == "asyncio" and self.seed is not None:
            raise SettingsError("--seed does not go with --loop asyncio: the simulator is trio's")
        if self.jobs is not None and not self.each:
            raise SettingsError("--jobs goes with --each")
        if self.records and not self.each:
            raise SettingsError("--records goes with --each")
        files = {"cache": self.cache, "journal": self.journal, "trace": self.trace}
        paths = {
            k: os.path.realpath(v) for k, v in files.items() if isinstance(v, str | os.PathLike)
        }
        for one, other in combinations(paths, 2):
            if paths[one] == paths[other]:
                raise SettingsError(f"--{one} and --{other} each need a file of their own")
        if self.jobs is not None and self.jobs < 1:
            raise SettingsError(f"--jobs must be 1 or more, not {self.jobs}")
        if self.temporal is None:
            if (self.namespace, self.task_queue, self.batch) != (None, None, None):
                raise SettingsError("--namespace, --task-queue and --batch go with --temporal")
        else:
            if not self.each:
                raise SettingsError("--temporal runs a batch: add --each")
            for option, why in _NOT_WITH_TEMPORAL.items():
                if getattr(self, option) not in (None, {}):
                    raise SettingsError(f"--temporal does not go with {why}")
        for name, function in self.bind.items():
            if not callable(function):
                raise SettingsError(f"bind needs a function for {name!r}, not {function!r}")

    @property
    def limits(self) -> tuple[int | None, int | None, float | None]:
        return self.max_calls, self.max_tokens, self.max_cost

    @property
    def inputs_compete(self) -> bool:
        """For a budget or a cache's samples, which the earlier ones of a batch should get."""
        return self.each and any(shared is not None for shared in (*self.limits, self.cache))

    @property
    def scripted(self) -> bool:
        return self.script is not None

    @cached_property
    def replies(self) -> Script | None:
        """The script, which is read once, as it may be a pipe."""
        return None if self.script is None else Script.load(self.script)

    @property
    def temporal_target(self) -> TemporalTarget | None:
        if self.temporal is None:
            return None
        return TemporalTarget(self.temporal, self.namespace, self.task_queue)
