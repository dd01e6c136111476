"""One value from whichever outlet has one."""

from __future__ import annotations

from functools import partial
from typing import Protocol, TypeVar

import trio

from ..stm import Tx

A = TypeVar("A", covariant=True)


class _Readable(Protocol[A]):
    def read(self, tx: Tx, /) -> A: ...


def select(tx: Tx, *outlets: _Readable[A]) -> tuple[int, A]:
    """Take one value from the first outlet that has one, and return `(index, value)`.

    It passes over outlets that have ended, and retries while the rest are empty. Raises
    `trio.EndOfChannel` once all have ended, `trio.ClosedResourceError` on reaching an outlet that
    was itself closed, and `TypeError` if an outlet has no `read(tx)`.
    """
    for outlet in outlets:
        if not hasattr(outlet, "read"):
            raise TypeError(
                f"select takes outlets that have `read(tx)`, not {outlet!r}: "
                "pass a channel's `.outlet`, and feed any other source into a channel"
            )
    ended = 0
    for index, outlet in enumerate(outlets):
        try:
            with tx.savepoint():
                taken = tx.or_else(partial(_take, outlet), lambda tx: None)
        except trio.EndOfChannel:
            ended += 1
        else:
            if taken is not None:
                return index, taken[0]
    tx.check(ended == len(outlets))
    raise trio.EndOfChannel


def _take(outlet: _Readable[A], tx: Tx) -> tuple[A]:
    return (outlet.read(tx),)
