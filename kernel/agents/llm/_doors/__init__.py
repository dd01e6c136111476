"""The doors that a run goes through, one in front of the other."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from typing import Any

from ....door import Door
from ....errors import SettingsError
from .budget import Budget
from .outside import Outside
from .script import Script
from .trace import Trace


@asynccontextmanager
async def open_door(
    *,
    script: str | os.PathLike[str] | Mapping[str, Any] | None = None,
    trace: str | os.PathLike[str] | None = None,
    max_calls: int | None = None,
    seed: int | None = None,
) -> AsyncIterator[Door]:
    """Open the way to real models, or to a script: a JSON file, or what one would hold.

    Without `max_calls`, the budget is 100 model calls for each input. `seed` fixes the replies
    of the provider "random".
    """
    async with AsyncExitStack() as stack:
        door: Door = Outside(stack, None if script is None else Script.load(script), seed)
        if trace is not None:
            try:
                door = Trace(door, stack.enter_context(open(trace, "wb", buffering=0)))  # noqa: SIM115
            except OSError as error:
                raise SettingsError(f"cannot write the trace {trace}: {error.strerror}") from None
        yield Budget(door, max_calls)
