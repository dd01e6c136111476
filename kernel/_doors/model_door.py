"""The base of the doors that look only at model calls."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Awaitable
from typing import Any

from ..door import InFront, ModelCall, Reply, Request, Site


class ModelDoor(InFront):
    """Gives each model call to `_call_model`, and passes on any other request untouched."""

    def call(self, site: Site, request: Request) -> Awaitable[Any]:
        if isinstance(request, ModelCall):
            return self._call_model(site, request)
        return self.inner.call(site, request)

    @abstractmethod
    async def _call_model(self, site: Site, request: ModelCall) -> Reply: ...

    def _only_runs_functions(self) -> bool:
        return self.inner._only_runs_functions()
