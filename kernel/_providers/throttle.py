"""The pace of requests to one model at one endpoint. It sets none until it has seen a 429."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager

import trio

FIRST_PAUSE = 0.5  # seconds, doubled after each failure
_LONGEST_PAUSE = 30.0  # unless the server asks for more
_DOUBLING = 25.0  # seconds without a 429, after which the pace has doubled


class Throttle:
    """A 429 pauses everyone. Waiters then leave in order, and within two limits that adapt.

    The *window* bounds the requests in flight. It falls to the number that the server has accepted,
    and grows by one for each window's worth of replies.

    The *pace* bounds the requests in a second. A round runs from the end of one pause to the end
    of the next. Its accepted requests, over its whole length, are a rate that the server surely
    allows; over its length up to the 429, one that it does not. The next round starts between them.
    """

    def __init__(self) -> None:
        self._turnstile = trio.StrictFIFOLock()
        self._room = trio.Event()
        self._in_flight = 0
        self._window = self._pace = math.inf
        self._paused_until = self._next_send = -math.inf
        self._pause = FIRST_PAUSE
        self._is_stalled = True
        self._round = 0
        self._began: float | None = None  # this round
        self._hit: float | None = None  # its first 429
        self._accepted = 0
        self._best = 0.0  # the highest rate of a round since the pace was last given up

    async def wait(self) -> None:
        """Wait until a request may go. Enter `sending` next, before any checkpoint."""
        if self._window == math.inf:
            return
        async with self._turnstile:
            while True:  # others may extend the pause, or narrow the window
                if trio.current_time() < self._paused_until:
                    await trio.sleep_until(self._paused_until)
                elif self._hit is not None:
                    self._start_round(self._hit)
                elif trio.current_time() < self._next_send:
                    await trio.sleep_until(self._next_send)
                elif self._in_flight + 1 > self._window:
                    self._room = trio.Event()
                    await self._room.wait()
                else:
                    return

    @contextmanager
    def sending(self) -> Iterator[int]:
        """Count a request as in flight. Yields its round, for `refused`."""
        now = trio.current_time()
        if self._began is None:
            self._began = now
        self._next_send = now + 1 / (self._pace * (1 + ((now - self._began) / _DOUBLING) ** 2))
        self._accepted += 1
        self._in_flight += 1
        try:
            yield self._round
        finally:
            self._in_flight -= 1
            self._room.set()

    def answered(self) -> None:
        self._window += 1 / self._window

    def refused(self, round: int, retry_after: float) -> None:
        """Learn of a 429, for a request that has left `sending`."""
        now = trio.current_time()
        if round == self._round:
            self._accepted -= 1
            self._window = max(1, min(self._window, self._in_flight))
            if self._hit is None:
                self._hit, retry_after = now, retry_after or self._pause
        self._paused_until = max(self._paused_until, now + retry_after)

    def _start_round(self, hit: float) -> None:
        now = trio.current_time()
        assert self._began is not None
        # For a server that names no wait: seek the shortest pause after which it accepts again.
        self._pause *= 0.97**self._accepted if self._accepted else 2 if self._is_stalled else 1.2
        self._pause = min(max(self._pause, FIRST_PAUSE / 2), _LONGEST_PAUSE)
        self._is_stalled = not self._accepted
        if self._accepted > 1:
            allowed = self._accepted / max(now - self._began, 1e-3)
            refused = self._accepted / max(hit - self._began, 1e-3)
            self._pace, self._best = math.sqrt(allowed * refused), max(self._best, allowed)
            if allowed < 0.7 * self._best:  # to slow down has not helped: these 429s are no rate's
                self._pace, self._best = math.inf, 0
        self._round += 1
        self._began, self._hit, self._accepted, self._next_send = now, None, 0, now
