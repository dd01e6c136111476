"""The agents that return records, with their results checked; and two ways to give inputs."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeAlias

from pydantic import BaseModel

from .. import work

Call: TypeAlias = Callable[[str], Awaitable[str]]


class Check(BaseModel, strict=True):
    sound: bool
    notes: str
    draft: str

    def feedback(self) -> str:
        return self.model_dump_json(include={"sound", "notes"})


class Grade(BaseModel, strict=True):
    score: int
    advice: str
    draft: str

    def passes(self) -> bool:
        return self.score >= work.PASS_MARK

    def feedback(self) -> str:
        return self.model_dump_json(include={"score", "advice"})


class Ruling(BaseModel, strict=True):
    settled: bool
    ruling: str
    topic: str
    heat: float


async def checker(draft: str) -> Check:
    return Check.model_validate(await work.checker(draft))


async def critic(check: Check) -> Grade:
    return Grade.model_validate(await work.critic(vars(check)))


async def chair(pro: str, con: str) -> Ruling:
    return Ruling.model_validate(await work.chair((pro, con)))


def in_turn(call: Call) -> work.Batch:
    async def batch(inputs: list[str]) -> list[str]:
        return [await call(brief) for brief in inputs]

    return batch


def at_once(call: Call) -> work.Batch:
    async def batch(inputs: list[str]) -> list[str]:
        return await asyncio.gather(*map(call, inputs))

    return batch
