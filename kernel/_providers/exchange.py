"""The requests of one model call, and the one policy for sending them again."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import TypeAlias

import attrs
import msgspec
import trio

from .._types import JSON, STRING, Misfit, checker
from .._util import is_racing
from ..door import ModelCall, Outcome, Permit, Reply, Site, Usage
from ..errors import RunError
from . import conversation
from .address import with_room
from .caching import marked
from .choice import held_to_choice, with_choice
from .decoder import Decoder, Garbled
from .dialect import Attempt, Dialect, adapted
from .encoding import encoding
from .endpoint import Endpoint
from .excess import turned_away
from .failures import Failure
from .habits import Habits
from .omissions import require_whole
from .prices import model_name
from .prose import with_value
from .speech import Narrator, whole_characters
from .throttle import FIRST_PAUSE

Build: TypeAlias = Callable[[ModelCall, Dialect], Attempt]

_LONG = 16_384  # tokens. Whoever allows a reply more than this expects a long one
_SLOW = 20.0  # seconds. Gateways give up on a silent request after 30, 60 or 100
_SILENCE = 1.0  # seconds. A request that fails sooner has not failed for its silence
_GATEWAY_TIMEOUTS = (504, 524)
_MEMORY = 300.0  # seconds for which a model that was slow has its replies streamed


class Exchange:
    """Each request takes a permit of the budget, then a slot of the run, then its turn to be sent.

    The agent's timeout does not run during the first two waits, which are the run's own choice.
    """

    def __init__(
        self, endpoint: Endpoint, slots: trio.Semaphore, request: ModelCall, site: Site
    ) -> None:
        self.endpoint = endpoint
        self.request = request
        self.usage = Usage()  # as reported, for all its requests
        self.seconds = 0.0  # of the timeout
        self._slots = slots
        self._record, self._meter = site.record, site.record.meter
        self._narrator = None if site.record.voice is None else Narrator(site.record.voice)
        self._throttle = endpoint.throttles[request.model.model]
        self._last_error = ""
        self._was_cut_off = False  # a request failed while it waited for a whole reply
        self._refused: set[Dialect] = set()
        self._trying: Dialect | None = None  # once a refusal has changed it
        self._refusal = ""  # the last
        self._outcome: Outcome = "unsent"  # of the request in hand, were it to end now

    async def send(self, build: Build, extra: int = 0) -> Reply:
        """Send a request until it has a reply, or raise `RunError`.

        `extra` is the tokens that `build` adds.
        """
        self._refused, self._trying, failures = set(), None, 0
        while True:
            try:
                return await self._send_once(build, extra)
            except Failure as failure:
                self.retract()
                if failure.kind == "other":
                    failures += 1
                    await self._back_off(failure, failures)
            except RunError:
                self.retract()
                raise

    def decoded(self, reply: Reply) -> Reply:
        """Give a final reply its plain text."""
        reply = held_to_choice(self.request, reply)
        if reply.stop != "end" or reply.fault:
            return reply
        if not reply.text.strip():
            return attrs.evolve(reply, fault="the reply was empty")
        if self.request.output == STRING:
            return reply
        return with_value(reply, self.request.output, encoding(self.request.output).decode)

    def retract(self) -> None:
        """Tell the listener that what it has heard is void."""
        if self._narrator is not None:
            self._narrator.retract()

    async def _send_once(self, build: Build, extra: int) -> Reply:
        request, meter, endpoint = self.request, self._meter, self.endpoint
        if meter is None:
            permit = Permit(attrs.evolve(request, model=with_room(request.model)))
        else:
            permit = await meter.permit(request, extra)
        self._outcome = "unsent"
        try:
            await endpoint.load()
            name = model_name(request.model)
            lessons, expected = endpoint.lessons[name], endpoint.habits(name)
            usual = Dialect(expected.api, expected.length_field)
            async with self._slots:
                with self._timed() as scope:
                    while True:  # a request that is turned away keeps its permit and its slot
                        # Others may have learnt the dialect while this one waited.
                        dialect = self._trying or lessons.recall() or usual
                        fitted = dialect.fit(request, permit.request)
                        attempt = build(fitted, self._with_streaming(dialect, fitted))
                        attempt = self._completed(attempt, dialect, expected)
                        if reply := await self._post(attempt, dialect, permit, scope):
                            if self._trying:
                                lessons.learn(dialect, usual, f"for {name}, {self._refusal}")
                            return reply
            raise AssertionError("unreachable")
        finally:
            await permit.settle(self._outcome)

    def _with_streaming(self, dialect: Dialect, request: ModelCall) -> Dialect:
        """A whole reply costs a fraction of a stream's CPU, so a stream needs a reason."""
        model = request.model
        has_reason = (
            self._narrator is not None
            or is_racing.get()  # a server stops, and bills no more, once its stream is closed
            or model.max_tokens > _LONG
            or trio.current_time() < self.endpoint.slow_until[model.model]
            or self._was_cut_off
            or model.client is not None  # its timeout for a read would bound the whole reply
        )
        is_free = dialect.streams is None
        return attrs.evolve(dialect, streams=True) if has_reason and is_free else dialect

    async def _watch(self, attempt: Attempt, relay: Callable[[], Awaitable[None]] | None) -> None:
        """Post the attempt, and learn whether this model is too slow for whole replies."""
        start, is_lost = trio.current_time(), False
        self._record.is_streamed = attempt.is_streamed
        try:
            await self.endpoint.post(attempt, relay)
        except Failure as failure:
            if failure.kind == "other" and not (attempt.is_streamed or attempt.decoder.has_begun):
                waited, gave_up = trio.current_time() - start, failure.status in _GATEWAY_TIMEOUTS
                self._was_cut_off = gave_up or waited > _SILENCE
                if failure.cost == "free" and waited > (_SILENCE if gave_up else _SLOW):
                    failure.cost = None  # behind the gateway, the model may have written it all
                is_lost = self._was_cut_off and failure.cost is None
            raise
        finally:
            if is_lost or trio.current_time() > start + _SLOW:
                self.endpoint.slow_until[self.request.model.model] = trio.current_time() + _MEMORY

    def _completed(self, attempt: Attempt, dialect: Dialect, expected: Habits) -> Attempt:
        """Add the cache's marks, and the user's `extra`, whose tools join the agent's."""
        body, optional, extra = attempt.body, attempt.optional, self.request.model.extra
        if expected.needs_cache_marks:
            body = marked(body, self.request, dialect.dropped)
            optional |= {"cache_control"} - extra.keys()
        if isinstance(own := extra.get("tools"), list) and "tools" in body:
            extra = {**extra, "tools": body["tools"] + own}
        attempt = attrs.evolve(attempt, body=conversation.merged(body, extra), optional=optional)
        return with_choice(attempt, dialect.dropped)

    async def _post(
        self, attempt: Attempt, dialect: Dialect, permit: Permit, scope: trio.CancelScope
    ) -> Reply | None:
        """Send a request in its turn. `None` means that it was turned away, at no cost."""
        decoder, round = attempt.decoder, 0
        narrator = self._narrator
        relay = None if narrator is None else partial(narrator.tell, decoder.pieces, scope)
        await self._throttle.wait()
        try:
            with self._throttle.sending() as round:
                await permit.begin()
                await trio.lowlevel.checkpoint_if_cancelled()
                try:
                    await self._watch(attempt, relay)
                finally:
                    self._outcome = decoder.billed
                    self.usage = _sum(self.usage, decoder.billed)
            self._throttle.answered()
            reply = self._finish(decoder)
            await require_whole(attempt, reply, self.endpoint.inquire)
        except Failure as failure:
            if failure.kind == "throttled" and not decoder.has_begun:
                failure.cost = "free"  # a stream may open before its server checks the limit
            self._outcome = failure.cost or self._outcome
            if failure.kind == "misfit":
                self.retract()
                fault = self.endpoint.printable(failure.message)
                return Reply(whole_characters(failure.said), model=decoder.model, fault=fault)
            if failure.kind == "other":
                raise
            if failure.kind == "refused":
                if excess := self._adapt(dialect, attempt, failure):
                    self.retract()
                    return excess
            else:
                self._require_time_for(failure)
                self._throttle.refused(round, failure.retry_after)
                self._last_error = failure.message
            if failure.cost != "free":  # what was written is paid for, so it needs a new permit
                raise
            permit.withdraw()
            return None
        if decoder.is_over:  # or else the count may be lost, with thinking that no event showed
            self._outcome = reply
        self._last_error = ""
        if narrator is not None:
            await narrator.tell(decoder.pieces, scope, is_whole=True)
        return reply

    def _adapt(self, dialect: Dialect, attempt: Attempt, failure: Failure) -> Reply | None:
        """Choose the next dialect, or else give the reply that asks for a smaller conversation."""
        self._refused.add(dialect)
        self._refusal = self.endpoint.printable(failure.message)
        self._trying = adapted(dialect, self.request, attempt, failure.said)
        if self._trying in self._refused:
            self._trying = None
        room = self._trying.room if self._trying else None
        if excess := turned_away(self.request, failure.said, self._refusal, room):
            self._trying = None
        elif self._trying is None:
            raise RunError(self._refusal) from None
        return excess

    def _finish(self, decoder: Decoder) -> Reply:
        """Take a decoder's reply, and make sure that a journal can store it."""
        try:
            reply = decoder.finish()
            try:
                msgspec.json.encode(reply)
            except UnicodeError:
                text = whole_characters(json.dumps(attrs.asdict(reply), ensure_ascii=False))
                reply = msgspec.convert(json.loads(text), Reply)
            for part in reply.native if isinstance(reply.native, list) else [reply.native]:
                checker(JSON)(part)
        except (Garbled, Misfit, RecursionError) as error:
            raise self.endpoint.garbled(error) from None
        return reply

    async def _back_off(self, failure: Failure, count: int) -> None:
        if count >= failure.attempts:
            message = self.endpoint.printable(failure.message)
            raise RunError(message if count == 1 else f"{message} (tried {count} times)")
        self._last_error = failure.message
        with self._timed():
            self._require_time_for(failure)
            pause = failure.retry_after or FIRST_PAUSE * 2 ** (count - 1)
            await trio.sleep_until(trio.current_time() + pause)

    def _require_time_for(self, failure: Failure) -> None:
        wait = failure.retry_after
        if wait and trio.current_time() + wait > trio.current_effective_deadline():
            raise RunError(
                f"{self.endpoint.printable(failure.message)} (it asks for a wait of "
                f"{wait:.0f} seconds, which is past the agent's timeout)"
            ) from None

    @contextmanager
    def _timed(self) -> Iterator[trio.CancelScope]:
        timeout, start = self.request.model.timeout, trio.current_time()
        with trio.move_on_after(max(0, timeout - self.seconds)) as scope:
            try:
                yield scope
            finally:
                self.seconds += trio.current_time() - start
        if scope.cancelled_caught:
            message = (
                f"timeout: no full reply from {self.endpoint.url} in {timeout:g} seconds; "
                "raise the agent's timeout to wait longer"
            )
            if self._last_error:
                message += f" (at last, {self.endpoint.printable(self._last_error)})"
            raise RunError(message, "timeout")


def _sum(first: Usage, second: Usage) -> Usage:
    return Usage(*map(sum, zip(attrs.astuple(first), attrs.astuple(second), strict=True)))
