"""A node that asks a person."""

from __future__ import annotations

from typing import Any

import attrs

from .._types.check import Misfit, checker
from .._types.model import Type
from ..door import Question
from ..errors import RunError
from ._actor import Actor
from ._context import Caller
from ._graph import Worker

_ATTEMPTS = 4  # for a script; a terminal asks again by itself until the answer fits


@attrs.frozen
class Human(Worker):
    prompt: str
    type: Type

    async def _step(self, actor: Actor, value: Any) -> None:
        await actor.emit(("out", await ask(actor, Question(self.prompt, self.type, (value,)))))


async def ask(caller: Caller, question: Question) -> Any:
    for _ in range(_ATTEMPTS):
        try:
            return checker(question.type)(await caller.call(question))
        except Misfit as misfit:
            complaint = str(misfit)
    raise RunError(f"{caller}: no answer fits, after {_ATTEMPTS}: {complaint}", "invalid")
