"""The ends that `Program.open` gives: inputs are checked, and outputs are copies."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import attrs
import msgspec

from kernel import In, Out, Poles

from .._runtime import Running
from .bridge import AsyncioPortal, Portal


@attrs.frozen(eq=False, repr=False)
class CheckedIn(In[Any]):
    _run: Running
    _accept: Callable[[Any], Any]
    _portal: Portal

    async def send(self, value: Any) -> None:
        await self._portal.run(partial(self._run.inlet.send_batch, (self._accept(value),)))

    async def send_batch(self, values: Iterable[Any]) -> None:
        """Check them all, then send each in turn. Cancelled, it may have sent the first few."""
        await self._portal.run(partial(self._run.inlet.send_batch, [*map(self._accept, values)]))

    async def aclose(self) -> None:
        await self._portal.run(self._run.inlet.aclose)


@attrs.frozen(eq=False, repr=False)
class CheckedOut(Out[Any]):
    _run: Running
    _portal: Portal
    _taken: deque[Any] = attrs.Factory(deque)  # by a receive that was cancelled too late

    async def receive(self) -> Any:
        if self._taken:
            return msgspec.to_builtins(self._taken.popleft())
        receiving = self._portal.run(self._run.outlet.receive, self._taken.append)
        return msgspec.to_builtins(await receiving)

    async def receive_batch(self) -> list[Any]:
        """Wait for an output, and take all that there are."""
        outputs = [self._taken.popleft() for _ in range(len(self._taken))]
        if not outputs:
            outputs = await self._portal.run(self._run.outlet.receive_batch, self._taken.extend)
        copies: list[Any] = msgspec.to_builtins(outputs)
        return copies

    async def aclose(self) -> None:
        self._taken.clear()
        await self._portal.run(self._run.outlet.aclose)


@attrs.frozen(eq=False, repr=False)
class CheckedRun(Poles[Any, Any]):
    inlet: CheckedIn
    outlet: CheckedOut

    async def exchange(self, value: Any) -> Any:
        """Send, then receive."""
        if isinstance(self.inlet._portal, AsyncioPortal):
            return await Poles.exchange(self, value)
        return msgspec.to_builtins(await self.inlet._run.exchange(self.inlet._accept(value)))
