"""A nursery that raises a lone error without a group, and a way to flatten groups."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import trio
from trio.lowlevel import enable_ki_protection


class open_plain_nursery:
    """Like `trio.open_nursery`, but a lone error is raised as itself, not in a group."""

    __slots__ = ("_manager",)

    @enable_ki_protection
    async def __aenter__(self) -> trio.Nursery:
        if not trio.lowlevel.in_trio_run():
            raise RuntimeError(
                "this call starts tasks in a nursery, so it needs trio: run it under `trio.run`. "
                "Under asyncio, use channels and start the tasks yourself"
            )
        self._manager = trio.open_nursery()
        return await self._manager.__aenter__()

    @enable_ki_protection
    async def __aexit__(self, *exc_info: Any) -> bool:
        try:
            return bool(await self._manager.__aexit__(*exc_info))
        except BaseExceptionGroup as group:
            # A cancellation that is dropped here is delivered again at the next checkpoint.
            errors = [error for error in group.exceptions if not isinstance(error, trio.Cancelled)]
            if len(errors) > 1:
                raise
            error = (errors or group.exceptions)[0]
        if error is exc_info[1]:
            return False
        context = error.__context__
        try:
            raise error
        finally:
            error.__context__ = context  # or it would be the block's own `Cancelled`


def leaves(error: BaseException | None) -> Iterator[BaseException]:
    """Yield the error itself, or the errors at any depth in it if it is a group."""
    if isinstance(error, BaseExceptionGroup):
        for inner in error.exceptions:
            yield from leaves(inner)
    elif error is not None:
        yield error
