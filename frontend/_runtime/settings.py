"""The settings of one run: the flags of `plumb run`, as keyword arguments."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import Any, TypedDict

import attrs

from kernel.errors import SettingsError


class Options(TypedDict, total=False):
    bind: Mapping[str, Callable[[Any], Any]] | None
    overlap: bool
    each: bool
    jobs: int | None
    journal: str | os.PathLike[str] | None
    provider: str | None
    model: str | None
    endpoint: str | None
    script: str | os.PathLike[str] | Mapping[str, Any] | None
    trace: str | os.PathLike[str] | None
    max_calls: int | None
    max_tokens: int | None
    max_cost: float | None
    prices: str | os.PathLike[str] | Mapping[str, Any] | None
    max_in_flight: int | None
    seed: int | None
    temporal: str | None
    namespace: str | None
    task_queue: str | None
    batch: str | None
    span_content: bool | None


@attrs.frozen
class Cast:
    """Who plays each agent: all of a run's settings that lowering depends on."""

    bind: dict[str, Callable[[Any], Any]]
    provider: str | None
    model: str | None
    endpoint: str | None
    scripted: bool

    @classmethod
    def of(cls, options: Options) -> Cast:
        if unknown := options.keys() - Options.__optional_keys__:
            known = ", ".join(sorted(Options.__optional_keys__))
            raise TypeError(f"unknown option {min(unknown)!r}; the options are {known}")
        if options.get("temporal") is None:
            if any(options.get(key) is not None for key in ("namespace", "task_queue", "batch")):
                raise SettingsError("--namespace, --task-queue and --batch go with --temporal")
        elif not options.get("each"):
            raise SettingsError("--temporal runs a batch: add --each")
        bind = dict(options.get("bind") or {})
        for name, function in bind.items():
            if not callable(function):
                raise SettingsError(f"bind needs a function for {name!r}, not {function!r}")
        return cls(
            bind,
            options.get("provider") or os.environ.get("PLUMB_PROVIDER") or None,
            options.get("model") or os.environ.get("PLUMB_MODEL") or None,
            options.get("endpoint") or os.environ.get("PLUMB_ENDPOINT") or None,
            options.get("script") is not None,
        )
