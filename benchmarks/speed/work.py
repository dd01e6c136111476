"""The work that every side does. Both environments import this, so it needs only Python.

The agents answer at once and keep no state. Each marks the text that passes through it, so an
output is right only if every step ran, in order, on that input.
"""

from __future__ import annotations

import json
import time
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

Record: TypeAlias = dict[str, Any]
Batch: TypeAlias = Callable[[list[str]], Awaitable[list[str]]]

INPUTS = [f"brief {n}:" for n in range(100)]
LEAST_SECONDS = 0.3
PASS_MARK = 85
# Journals go beside the code: the temporary folder may be in memory, where `fsync` is free.
DISK = Path(__file__).parent


class Job(NamedTuple):
    steps: int  # agent calls for each input
    marks: str  # what they add to it


REVIEW = Job(8, "wcwgw")
DEBATE = Job(9, "+-+-+-")


async def writer(message: str) -> str:
    """Feedback arrives as JSON text, as it would for a model."""
    if message.startswith("{"):
        feedback = json.loads(message)
        message = feedback.get("notes") or feedback["advice"]
    return message + "w"


async def checker(draft: str) -> Record:
    return {"sound": not draft.endswith(":w"), "notes": draft + "c", "draft": draft}


async def critic(check: Record) -> Record:
    draft = check["draft"]
    return {"score": 90 if draft.endswith("gw") else 60, "advice": draft + "g", "draft": draft}


async def proposer(topic: str) -> str:
    return topic + "+"


async def opposer(topic: str) -> str:
    return topic + "-"


async def chair(speeches: Sequence[str]) -> Record:
    pro, con = speeches
    topic = pro + con[-1]
    expect(pro[:-1], con[:-1])
    return {"settled": topic.endswith(DEBATE.marks), "ruling": topic, "topic": topic, "heat": 0.5}


def messages(count: int) -> list[str]:
    return [f"{number:0100}" for number in range(count)]


def expect(found: object, wanted: object) -> None:
    if found != wanted:
        raise AssertionError(f"wrong result: {found!r:.200}, and not {wanted!r:.200}")


async def per_step(job: Job, batch: Batch) -> float:
    """Microseconds for each agent call, over as many batches as fill `LEAST_SECONDS`."""
    await batch(INPUTS[:3])
    seconds, steps = 0.0, 0
    while seconds < LEAST_SECONDS:
        start = time.perf_counter()
        outputs = await batch(INPUTS)
        seconds += time.perf_counter() - start
        steps += job.steps * len(INPUTS)
        expect(sorted(outputs), sorted(brief + job.marks for brief in INPUTS))
    return seconds / steps * 1e6
