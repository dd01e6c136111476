"""A node that calls Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import attrs

from ..door import FunctionCall
from ._actor import Actor
from ._graph import Worker


@attrs.frozen
class Function(Worker):
    """Answers each value with `function(value)`, which may be async. A plain one gets a thread.

    `check` returns the result as it is to be sent on, or raises `ValueError`.
    """

    function: Callable[[Any], Any]
    check: Callable[[Any], Any] | None = None

    async def _step(self, actor: Actor, value: Any) -> None:
        await actor.emit(("out", await actor.call(FunctionCall(self.function, value, self.check))))
