"""Running an agent between two channels until it has nothing left to read."""

from __future__ import annotations

from collections import deque
from typing import Any, TypeAlias, TypeVar

import trio

from ..halt import HaltChannel
from ..poles import Channel
from ..policies import Latest, Linear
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

    Retries if the agent does, or until `outbox` has room for all the outputs. Raises what the agent
    or a closed channel raises, and `ValueError` for outputs that could never fit at once, or for a
    `Latest` inbox, which is never empty.
    """
    _refuse_latest(inbox)
    is_linear = isinstance(inbox, HaltChannel) or inbox.policy == Linear()
    is_loop = inbox is outbox and is_linear and not inbox.inlet.is_closed(tx)
    step, capacity, written = agent.to_stm().step, outbox.inlet.statistics().capacity, 0

    def take(tx: Tx) -> list[A]:
        try:
            return [inbox.outlet.read(tx)]
        except trio.EndOfChannel:
            return []

    with tx.savepoint():  # all or nothing, even if the caller catches the error and commits
        if is_loop and isinstance(agent, Agent):
            # Keep intermediate values out of the channel: nothing can see or refuse them, and the
            # undo log would grow with every step.
            pending = deque[Any](inbox.outlet.drain(tx))
            while pending:
                state, outputs = agent.step(state, pending.popleft())
                pending += listed(outputs)
        while taken := tx.or_else(take, lambda tx: []):
            state, outputs = step(tx, state, taken[0])
            written += len(listed(outputs))
            if not _try_write(tx, outbox, outputs):
                tx.check(inbox is outbox or (capacity is not None and written > capacity))
                raise ValueError(
                    "`settle` is one transaction, and its outputs can never fit an outbox of "
                    f"{capacity}: give it more room, or use `settle_frames`"
                )
    return state


async def settle_frames(
    agent: SyncAgent[S, A, B], state: S, inbox: AnyChannel[A], outbox: AnyChannel[B]
) -> S:
    """Like `settle`, with one transaction for each bundle: all that `inbox` holds at the time.

    A bundle ends early where a bounded `outbox` fills, unless that is `inbox` too. It blocks while
    the agent retries, or the outputs of one step have no room. It raises what `settle` does, and
    `ValueError` for outputs that could never fit, whose input stays in `inbox`.

    Other tasks run between bundles, and so can a cancellation. The bundles that have committed then
    stand, and the state that they led to is lost.
    """
    _refuse_latest(inbox)
    run, capacity = agent.to_stm().run, outbox.inlet.statistics().capacity

    def frame(tx: Tx, state: S) -> tuple[S, bool]:
        size = inbox.outlet.size(tx)
        is_whole = inbox is outbox or capacity is None
        for done in range(min(size, 1) if is_whole else size):
            try:
                with tx.savepoint():
                    inputs = inbox.outlet.drain(tx) if is_whole else [inbox.outlet.read(tx)]
                    after, outputs = run(tx, state, inputs)
                    if not _try_write(tx, outbox, outputs):
                        raise _Full
            except _Full:
                if done:
                    break
                if capacity is not None and len(outputs) > capacity:
                    raise ValueError(
                        f"{len(outputs)} outputs at once can never fit an outbox of {capacity}: "
                        "give it more room, or let the agent output them as one list"
                    ) from None
                tx.retry()
            state = after
        return state, size > 0

    busy = True
    while busy:
        state, busy = await atomically(frame, state)
    return state


def _try_write(tx: Tx, outbox: AnyChannel[B], outputs: list[B]) -> bool:
    """Write all of `outputs`, or none if they have no room."""

    def write(tx: Tx) -> bool:
        for output in outputs:
            outbox.inlet.write(tx, output)
        return True

    return tx.or_else(write, lambda tx: False)


class _Full(Exception):
    """Undoes a step whose outputs have no room. A retry could also be the agent's own."""


def _refuse_latest(inbox: AnyChannel[Any]) -> None:
    if isinstance(inbox, Channel) and isinstance(inbox.policy, Latest):
        raise ValueError("a Latest channel is never empty, so it cannot settle: use SwapOne")
