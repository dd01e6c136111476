"""Private instances: a network that is given one value at a time, and run until it is quiet.

Between values it is only a snapshot. That makes it a Moore machine, and to forget a
value is just to keep the older snapshot.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from ..._util import open_plain_nursery
from ...errors import Fatal, RunError, Suspended
from ...stm import Tx, atomically, atomically_nowait
from .._context import Caller, Context, Host, Origin
from .._plan import Plan
from .instance import Instance, Snapshot, stuck_error
from .queues import Ready
from .workers import Workers

T = TypeVar("T")


async def step_private(
    plan: Plan, context: Context, snapshot: Snapshot | None, value: Any
) -> tuple[Snapshot, list[Any]]:
    """Give `value` to an instance that goes on from `snapshot`, or to a fresh one."""
    instance = Instance(plan, context, private=True)
    woken = atomically_nowait(instance.start, snapshot)

    def feed(tx: Tx) -> list[Ready]:
        if (failure := instance.failure.get(tx)) is not None:
            raise failure
        woken = instance.feed(tx, value, Origin(0, context.input or 0, context.trail, []))
        return tx.retry() if woken is None else woken

    def finish(tx: Tx) -> tuple[Snapshot, list[Any]]:
        tx.check(instance.quiet.get(tx))
        if (failure := instance.failure.get(tx)) is not None:
            raise failure
        if instance.is_in_mid_step(tx):
            raise stuck_error(instance.stuck(tx))
        trails = instance.trails.drain(tx) if instance.trails else ()
        trail = context.join(tuple(post for trail in trails for post in trail))
        return instance.save(tx, trail), instance.output.drain(tx)

    async with open_plain_nursery() as nursery:
        workers = Workers(instance, nursery)
        try:
            workers.dispatch(woken)
            workers.dispatch(
                await Caller(context, "input", f"{context.prefix}<input>").commit(feed)
            )
            result = await atomically(finish)
        finally:
            workers.stop()
    instance.report_drops()
    instance.discard()
    return result


def fresh_job(
    plan: Plan, caller: Host, context: Context, value: Any
) -> Callable[[], Awaitable[Any]]:
    """The job of giving one value to a new instance, which then ends. It returns the outputs."""

    async def job() -> list[Any]:
        snapshot, outputs = await step_private(plan, context, None, value)
        if snapshot.stuck:
            raise stuck_error(snapshot.stuck)
        caller.trail = context.join(caller.trail + snapshot.trail)
        return outputs

    return job


async def gather(caller: Host, jobs: Sequence[Callable[[], Awaitable[T]]], most: int) -> list[T]:
    """Run `most` jobs at once. A failure cancels the rest, and a suspension starts no more."""
    results: dict[int, T] = {}
    errors: dict[int, RunError] = {}
    pending = deque(enumerate(jobs))

    async def attempt(place: int, job: Callable[[], Awaitable[T]]) -> None:
        try:
            results[place] = await job()
        except Suspended:
            raise
        except RunError as error:
            await caller.mark(f"job {place}")  # at the end of a replay, this is suspended too
            errors[-1] = error
            pending.clear()
            nursery.cancel_scope.cancel()

    async def work() -> None:
        while pending:
            place, job = pending.popleft()
            try:
                await attempt(place, job)
            except Suspended as error:
                errors[place] = error
                # In a replay this job keeps its place until the end, so none may have taken it.
                pending.clear()

    async with open_plain_nursery() as nursery:
        for _ in range(min(most, len(jobs))):
            nursery.start_soon(work)
    if errors:
        raise errors[min(errors, key=lambda place: (not isinstance(errors[place], Fatal), place))]
    return [results[place] for place in range(len(jobs))]
