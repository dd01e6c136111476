"""The ends that `Program.open` gives: inputs are checked, and outputs are copies."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import attrs
import msgspec

from kernel import In, Out, Poles

from .._runtime import Running


@attrs.frozen(eq=False, repr=False)
class CheckedIn(In[Any]):
    _run: Running
    _accept: Callable[[Any], Any]

    async def send(self, value: Any) -> None:
        await self._run.inlet.send_batch((self._accept(value),))

    async def send_batch(self, values: Iterable[Any]) -> None:
        """Check them all, then send each in turn. Cancelled, it may have sent the first few."""
        await self._run.inlet.send_batch(list(map(self._accept, values)))

    async def aclose(self) -> None:
        await self._run.inlet.aclose()


@attrs.frozen(eq=False, repr=False)
class CheckedOut(Out[Any]):
    _run: Running

    async def receive(self) -> Any:
        return msgspec.to_builtins(await self._run.outlet.receive())

    async def receive_batch(self) -> list[Any]:
        """Wait for an output, and take all that there are."""
        outputs: list[Any] = msgspec.to_builtins(await self._run.outlet.receive_batch())
        return outputs

    async def aclose(self) -> None:
        await self._run.outlet.aclose()


@attrs.frozen(eq=False, repr=False)
class CheckedRun(Poles[Any, Any]):
    inlet: CheckedIn
    outlet: CheckedOut

    async def exchange(self, value: Any) -> Any:
        """Send, then receive."""
        return msgspec.to_builtins(await self.inlet._run.ends.exchange(self.inlet._accept(value)))
