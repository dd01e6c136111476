"""Running an agent between two channels until it has nothing left to read."""

from __future__ import annotations

from collections import deque
from typing import Any, TypeAlias, TypeVar

import trio

from ..halt import HaltChannel
from ..poles import Channel
from ..policies import Latest
from ..stm import Tx, atomically
from ._moore import Agent, SyncAgent, listed

S = TypeVar("S")
A = TypeVar("A")
B = TypeVar("B")

AnyChannel: TypeAlias = Channel[A, Any] | HaltChannel[A]


def settle(
    tx: Tx, agent: SyncAgent[S, A, B], state: S, inbox: AnyChannel[A], outbox: AnyChannel[B]
) -> S:
    """Step until `inbox` is empty, and return the state. `outbox` may be the same channel.

    Retries if the agent does, or if `outbox` fills. Raises what the agent or a closed channel
    raises, and `ValueError` for a `Latest` inbox, which is never empty.
    """
    _refuse_latest(inbox)
    unbounded = inbox.inlet.statistics().capacity is None
    if inbox is outbox and isinstance(agent, Agent) and unbounded and not inbox.inlet.is_closed(tx):
        # Keep intermediate values out of the channel: nothing can see or refuse them, and the
        # undo log would grow with every step.
        pending = deque[Any](inbox.outlet.drain(tx))
        while pending:
            state, outputs = agent.step(state, pending.popleft())
            pending += listed(outputs)
        return state
    step = agent.to_stm().step

    def take(tx: Tx) -> list[A]:
        try:
            return [inbox.outlet.read(tx)]
        except trio.EndOfChannel:
            return []

    while taken := tx.or_else(take, lambda tx: []):
        state, outputs = step(tx, state, taken[0])
        for output in listed(outputs):
            outbox.inlet.write(tx, output)
    return state


async def settle_frames(
    agent: SyncAgent[S, A, B], state: S, inbox: AnyChannel[A], outbox: AnyChannel[B]
) -> S:
    """Like `settle`, with one transaction for each bundle: all that `inbox` holds at the time.

    Blocks where `settle` retries, and raises what it does. Other tasks run between bundles, and so
    can a cancellation. The bundles that have committed then stand, and the state that they led to
    is lost.
    """
    _refuse_latest(inbox)

    def frame(tx: Tx, state: S) -> tuple[S, bool]:
        bundle = inbox.outlet.drain(tx)
        state, outputs = agent.to_stm().run(tx, state, bundle)
        for output in outputs:
            outbox.inlet.write(tx, output)
        return state, bool(bundle)

    busy = True
    while busy:
        state, busy = await atomically(frame, state)
    return state


def _refuse_latest(inbox: AnyChannel[Any]) -> None:
    if isinstance(inbox, Channel) and isinstance(inbox.policy, Latest):
        raise ValueError("a Latest channel is never empty, so it cannot settle: use SwapOne")
