"""Where Temporal's workers and submitters meet. Naming it needs no SDK."""

from __future__ import annotations

import shlex

import attrs

from .settings import Options


@attrs.frozen
class Place:
    address: str
    namespace: str | None = None
    task_queue: str | None = None

    @classmethod
    def of(cls, options: Options) -> Place | None:
        if (address := options.get("temporal")) is None:
            return None
        return cls(address, options.get("namespace"), options.get("task_queue"))

    @property
    def flags(self) -> str:
        """As they are typed, for a hint."""
        pairs = zip(["--temporal", "--namespace", "--task-queue"], attrs.astuple(self), strict=True)
        return shlex.join(word for pair in pairs if pair[1] for word in pair)
