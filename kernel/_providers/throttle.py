"""The pace of requests to one model at one endpoint. It sets none until it has seen a 429."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager

import trio

FIRST_PAUSE = 0.5  # seconds, doubled after each failure
_LONGEST_PAUSE = 30.0  # unless the server asks for more
_LONGER = 1.15  # the factor for a pause that has worked before, and now has not
_DOUBLING = 25.0  # seconds without a 429, after which the pace has doubled, if a pause is long
_SPACED_DOUBLING = 100.0  # slower, as no burst absorbs a pace that is a little too high
_PROBES = (2, 32, 512)  # after this many rounds in a row that accepted one request each


class Throttle:
    """A 429 pauses everyone. Waiters then leave in order, and within two limits that adapt.

    The *window* bounds the requests in flight. It falls to the number that the server has accepted,
    and grows by one for each window's worth of replies.

    The *pace* bounds the requests in a second. A round runs from the end of one pause to the end
    of the next. Its accepted requests, over its whole length, are a rate that the server surely
    allows; over its length up to the 429, one that it does not. The next round starts between them.

    A server that allows no burst accepts one request in a round, however fast it could go. So such
    rounds lead to a probe, whose pace rises quickly. If that gets more through, requests stay
    *spaced*, a little wider than the last gap that the server accepted.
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
        self._doubling = _DOUBLING
        self._singles = 0  # rounds in a row that accepted one request
        self._is_spaced = False
        self._sent = deque[float](maxlen=64)  # when this round's last accepted requests left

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
        self._next_send = now + 1 / (self._pace * (1 + ((now - self._began) / self._doubling) ** 2))
        self._sent.append(now)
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
            if self._sent:
                self._sent.pop()
            if not self._is_spaced:
                self._window = max(1, min(self._window, self._in_flight))
            if self._hit is None:
                # A pause that was just too short needs only its increase, not to be served again.
                is_short = not self._accepted and not self._is_stalled
                self._hit = now
                retry_after = retry_after or self._pause * (_LONGER - 1 if is_short else 1)
        self._paused_until = max(self._paused_until, now + retry_after)

    def _start_round(self, hit: float) -> None:
        now = trio.current_time()
        assert self._began is not None
        # For a server that names no wait: seek the shortest pause after which it accepts again.
        if self._accepted:
            self._pause *= 0.97**self._accepted
        else:
            self._pause *= 2 if self._is_stalled else _LONGER
        self._pause = min(max(self._pause, FIRST_PAUSE / 2), _LONGEST_PAUSE)
        self._is_stalled = not self._accepted
        if self._accepted:
            self._set_pace(max(now - self._began, 1e-3), max(hit - self._began, 1e-3))
        self._round += 1
        self._began, self._hit, self._accepted, self._next_send = now, None, 0, now
        self._sent.clear()

    def _set_pace(self, length: float, until_hit: float) -> None:
        """Choose the next round's pace, from the length of this one and the time of its 429."""
        allowed = self._accepted / length
        if self._accepted == 1:
            self._singles += 1
            if not self._is_spaced:
                if self._singles in _PROBES and length < 2:  # a long pause is not a rounded one
                    self._is_spaced, self._pace, self._doubling = True, 1.3 * allowed, length
            elif self._singles == 1:
                self._pace *= 0.9
            else:
                self._give_up_pace()
            return
        self._singles, self._best = 0, max(self._best, allowed)
        # The shorter a pause is, the less it costs to find out that the pace is too high.
        caution = math.sqrt(min(max(length - until_hit, 0.01), 1))
        if self._is_spaced and len(self._sent) > 1:
            self._pace = 0.96 / max(self._sent[-1] - self._sent[-2], 1e-3)
            self._doubling = _SPACED_DOUBLING * caution
            is_futile = self._pace < 0.7 * self._best
        else:
            self._pace = math.sqrt(allowed * self._accepted / until_hit)
            self._doubling = _DOUBLING * caution
            is_futile = allowed < 0.7 * self._best
        if is_futile:  # to slow down has not helped: these 429s are no rate's
            self._give_up_pace()

    def _give_up_pace(self) -> None:
        self._pace, self._best, self._is_spaced = math.inf, 0, False
