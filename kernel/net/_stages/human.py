"""A node that asks a person."""

from __future__ import annotations

from typing import Any

import attrs

from ..._types import Misfit, Type, checker
from ...door import Question
from ...errors import RunError
from .._graph import Queued
from .._host import Host

_ATTEMPTS = 4  # for a script; a terminal asks again by itself until the answer fits


@attrs.frozen(eq=False, repr=False)
class Human(Queued):
    prompt: str
    type: Type

    async def _step(self, host: Host, value: Any) -> None:
        for _ in range(_ATTEMPTS):
            answer = await host.call(Question(self.prompt, self.type, (value,)))
            try:
                answer = checker(self.type)(answer)
            except Misfit as misfit:
                complaint = str(misfit)
            else:
                return await host.emit(("out", answer))
        raise RunError(f"{host}: no answer fits, after {_ATTEMPTS}: {complaint}", "invalid")
