"""Our side of the rows that run a program from Python."""

from __future__ import annotations

import resource
import statistics
import sys
import time
from contextlib import suppress
from functools import partial
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import trio
import trio.testing

import frontend

from . import work

PROGRAMS = Path(__file__).parent / "programs"
REVIEWERS: dict[str, Any] = {"writer": work.writer, "checker": work.checker, "critic": work.critic}
DEBATERS: dict[str, Any] = {"proposer": work.proposer, "opposer": work.opposer, "chair": work.chair}


async def in_turn(program: frontend.Program, inputs: list[str], **options: Any) -> list[str]:
    async with program.open(bind=REVIEWERS, **options) as run:
        outputs = [await run.exchange(brief) for brief in inputs]
        await run.inlet.aclose()
        return outputs + [extra async for extra in run.outlet]


async def at_once(program: frontend.Program, bind: dict[str, Any], inputs: list[str]) -> list[str]:
    async with program.open(bind=bind, overlap=True) as run, trio.open_nursery() as nursery:

        @nursery.start_soon
        async def feed() -> None:
            async with run.inlet:
                await run.inlet.send_batch(inputs)

        outputs: list[str] = []
        with suppress(trio.EndOfChannel):
            while True:
                outputs += await run.outlet.receive_batch()
        return outputs


def review() -> float:
    program = frontend.load(PROGRAMS / "review.plumb")
    return trio.run(work.per_step, work.REVIEW, partial(in_turn, program))


def overlap() -> float:
    program = frontend.load(PROGRAMS / "review.plumb")
    return trio.run(work.per_step, work.REVIEW, partial(at_once, program, REVIEWERS))


def debate() -> float:
    program = frontend.load(PROGRAMS / "debate.plumb")
    return trio.run(work.per_step, work.DEBATE, partial(at_once, program, DEBATERS))


def journal() -> float:
    program = frontend.load(PROGRAMS / "review.plumb")
    with TemporaryDirectory(dir=work.DISK) as folder:
        files = (Path(folder, f"{n}.db") for n in count())
        return trio.run(
            work.per_step,
            work.REVIEW,
            lambda inputs: in_turn(program, inputs, journal=next(files)),
        )


def memory(graphs: int = 10_000) -> float:
    """Resident kB for each graph, while every one waits on its writer. Needs a new process."""
    program = frontend.load(PROGRAMS / "review.plumb")
    answer, waiting = trio.Event(), set()

    async def slow_writer(message: str) -> str:
        if not answer.is_set():
            waiting.add(message)
            await answer.wait()
        return await work.writer(message)

    async def call(brief: str) -> None:
        outputs = await program.call(brief, bind=REVIEWERS | {"writer": slow_writer})
        work.expect(outputs, [brief + work.REVIEW.marks])

    def peak_bytes() -> int:
        unit = 1 if sys.platform == "darwin" else 1024
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit

    async def main() -> float:
        before = peak_bytes()
        async with trio.open_nursery() as nursery:
            for n in range(graphs):
                nursery.start_soon(call, f"brief {n}:")
            await trio.testing.wait_all_tasks_blocked()
            work.expect(len(waiting), graphs)
            grown = peak_bytes() - before
            answer.set()
        return grown / graphs / 1000

    return trio.run(main)


def turn(number: int) -> float:
    """Microseconds for a turn of one conversation: the median of the 100 that end at `number`."""
    program = frontend.load(PROGRAMS / "chat.plumb")

    async def main() -> float:
        seconds = []
        async with program.open(script={"partner": [{"$repeat": "$echo"}]}) as run:
            for n in range(number):
                message = f"This is message {n} of a long conversation."
                start = time.perf_counter()
                reply = await run.exchange(message)
                seconds.append(time.perf_counter() - start)
                work.expect(reply, message)
        return statistics.median(seconds[-100:]) * 1e6

    return trio.run(main)
