"""A cancellation that gives the calls under way a few seconds to finish."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import attrs
import trio

_SECONDS = 5

_current: ContextVar[Grace | None] = ContextVar("grace", default=None)


@attrs.define(eq=False, repr=False)
class Grace:
    """Like a cancel scope, but `stop` first waits for the calls that were made in `delaying`."""

    scope: trio.CancelScope = attrs.Factory(trio.CancelScope)
    is_stopping: bool = False
    _calls: int = 0

    @classmethod
    def current(cls) -> Grace:
        """The innermost that is open, or else one that nobody can stop."""
        return _current.get() or cls()

    @contextmanager
    def open(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            with self.scope:
                yield
        finally:
            _current.reset(token)

    def stop(self) -> None:
        if not self._calls:
            self.scope.cancel()
        elif not self.is_stopping:
            self.scope.relative_deadline = _SECONDS
            message = "stopping: the tools and Python stages under way get %d s to finish"
            logging.getLogger("plumb").warning(message, _SECONDS)
        self.is_stopping = True

    @contextmanager
    def delaying(self) -> Iterator[None]:
        self._calls += 1
        try:
            yield
        finally:
            self._calls -= 1
            if self.is_stopping:
                self.stop()
