"""Private instances: a network that is given one value at a time, and run until it is quiet.

Between values it has no tasks, only a snapshot. That makes it a Moore machine, and to forget a
value is just to keep the older snapshot.
"""

from __future__ import annotations

from typing import Any

from .._nursery import open_plain_nursery
from ..stm import Tx, atomically, atomically_nowait
from ._context import Caller, Context
from ._instance import Instance, Snapshot, stuck_error
from ._plan import Plan
from ._queue import Origin


async def step_private(
    plan: Plan, context: Context, snapshot: Snapshot | None, value: Any
) -> tuple[Snapshot, list[Any]]:
    """Give `value` to an instance that goes on from `snapshot`, or to a fresh one."""
    instance = Instance(plan, context, private=True)
    atomically_nowait(instance.start, snapshot)

    def feed(tx: Tx) -> None:
        tx.check(instance.failure.get(tx) or instance.feed(tx, value, Origin(0)))

    def finish(tx: Tx) -> tuple[Snapshot, list[Any]]:
        tx.check(instance.quiet.get(tx))
        if (failure := instance.failure.get(tx)) is not None:
            raise failure
        if any(actor.origin is not None for actor in instance.actors):
            raise stuck_error(instance.stuck(tx))  # half a turn cannot be saved
        return instance.save(tx), [output for output, _ in instance.output.drain(tx)]

    async with open_plain_nursery() as nursery:
        instance.launch(nursery)
        await Caller(context, "input", f"{context.prefix}<input>").commit(feed)
        result = await atomically(finish)
        nursery.cancel_scope.cancel()
    return result
