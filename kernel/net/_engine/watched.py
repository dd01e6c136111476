"""A way to learn that a coroutine is about to sleep."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any, Protocol

import attrs

_UNSTARTED = object()


class Watcher(Protocol):
    enter: Any  # calls a function, under the context variables that the coroutine is to see

    def about_to_sleep(self) -> None: ...


@attrs.define(eq=False, repr=False)
class Watched:
    """Awaits a coroutine, and tells the watcher each time that it suspends.

    It shows the coroutine's frames as its own, for trio's and the simulator's reports.
    """

    _coroutine: Any
    _watcher: Watcher
    _request: object = _UNSTARTED  # what it has asked of trio, if it has been started

    def __await__(self) -> Generator[Any, Any, Any]:
        return self  # type: ignore[return-value]  # it has a generator's methods

    def __next__(self) -> object:
        if self._request is _UNSTARTED:
            return self.send(None)
        request, self._request = self._request, _UNSTARTED
        self._watcher.about_to_sleep()
        return request

    def send(self, value: object) -> object:
        request = self._watcher.enter(self._coroutine.send, value)
        self._watcher.about_to_sleep()
        return request

    def throw(self, *error: object) -> object:
        request = self._watcher.enter(self._coroutine.throw, *error)
        self._watcher.about_to_sleep()
        return request

    def close(self) -> None:
        self._coroutine.close()

    @property
    def cr_frame(self) -> object:
        return self._coroutine.cr_frame

    @property
    def cr_await(self) -> object:
        return self._coroutine.cr_await
