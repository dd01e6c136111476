"""The requests of one model call, and the one policy for sending them again."""

from __future__ import annotations

import json
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

import attrs
import msgspec
import trio

from .._types import JSON, STRING, Json, Misfit, checker
from .._util import is_racing
from ..door import ModelCall, Outcome, Permit, Reply, Site, Usage
from ..errors import RunError
from .address import DEFAULT_LENGTH, habits_of, is_length_given, with_room
from .anthropic import Messages
from .attempt import BROKEN_ARGUMENTS, Attempt, Offer, forced
from .chat import Chat
from .encoding import encoding
from .endpoint import Endpoint, Relay
from .failures import Failure
from .fields import Garbled
from .habits import Habits
from .omissions import require_whole
from .prices import model_name
from .refusals import MEMORY, adapted, fitted, turned_away
from .responses import Responses
from .speech import Narrator, whole_characters
from .text import dumps, with_value
from .throttle import FIRST_PAUSE
from .tools import Toolbox

_MAX_PAUSES = 8
_LONG_TASK = 8_000  # characters. To translate or rewrite as much takes a model half a minute
_SLOW = 20.0  # seconds. Gateways give up on a silent request after 30, 60 or 100
_SILENCE = 1.0  # seconds. A request that fails sooner has not failed for its silence
_GATEWAY_TIMEOUTS = (504, 524)


class Exchange:
    """Each request takes a permit of the budget, then a slot of the run, then its turn to be sent.

    The agent's timeout does not run during the first two waits, which are the run's own choice.
    """

    def __init__(
        self, endpoint: Endpoint, slots: trio.CapacityLimiter, request: ModelCall, site: Site
    ) -> None:
        self._endpoint, self._slots, self._request = endpoint, slots, request
        self._record, self._name = site.record, model_name(request.model)
        self._narrator = Narrator(site.record.voice)
        self._lessons = endpoint.lessons[self._name]
        self._throttle = endpoint.throttles[self._name]
        self._toolbox = Toolbox(request.tools)
        self._usage = Usage()  # as reported, for all its requests
        self._seconds = 0.0  # of the timeout, and of the listener
        self._last_error = ""
        self._was_cut_off = False  # a request failed while it waited for a whole reply
        self._refused: list[Habits] = []
        self._trying: Habits | None = None  # once a refusal has changed them
        self._refusal = ""  # the last
        self._outcome: Outcome = "unsent"  # of the request in hand, were it to end now

    async def ask(self) -> Reply:
        """Return the call's reply, with the usage of all its requests, or raise `RunError`."""
        try:
            reply = await self._answer()
        except RunError:
            self._narrator.retract()
            raise
        context = (reply if reply.stop == "full" else self._endpoint.habits(self._name)).context
        usage, last = self._usage, reply.usage
        surplus = usage.input_tokens + usage.output_tokens - last.input_tokens - last.output_tokens
        return attrs.evolve(
            reply, usage=usage, seconds=self._seconds, context=context, surplus=surplus
        )

    async def _answer(self) -> Reply:
        """A local server that is given a schema never calls a tool, and says nothing of that.

        So the schema is held back until the model is done with its tools, and is needed only if
        its answer does not fit as it is.
        """
        request = self._request
        has_both = request.tools and request.output != STRING
        if not has_both or habits_of(request.model).mixes_schema_and_tools:
            return await self._finished("both")
        draft = await self._finished("tools")
        if draft.stop != "end" or draft.fault in ("", BROKEN_ARGUMENTS) or forced(request):
            return draft
        self._narrator.retract()
        return await self._finished("schema")

    async def _finished(self, offer: Offer) -> Reply:
        """Get a reply, and have its server go on with it for as long as that pauses."""
        paused: list[Json] = []
        written = 0
        for _ in range(_MAX_PAUSES):
            reply = await self._send(offer, paused, written)
            if reply.fault != "pause_turn":
                return _judged(self._request, reply)
            paused = reply.native
            written = max(written + reply.usage.output_tokens, len(dumps(paused).encode()))
        raise RunError(f"the model paused {_MAX_PAUSES} times without finishing its reply")

    async def _send(self, offer: Offer, paused: list[Json], written: int) -> Reply:
        """Send a request until it has a reply. `written` is the tokens in `paused`."""
        request, meter = self._request, self._record.meter
        self._refused, self._trying, failures = [], None, 0
        while True:
            if meter is None:
                permit = Permit(attrs.evolve(request, model=with_room(request.model)))
            else:
                permit = await meter.permit(request, written)
            self._outcome = "unsent"
            try:
                try:
                    return await self._use(permit, offer, paused)
                finally:
                    await permit.settle(self._outcome)
            except Failure as failure:
                self._narrator.retract()
                if failure.kind == "other":
                    failures += 1
                    await self._back_off(failure, failures)

    async def _use(self, permit: Permit, offer: Offer, paused: list[Json]) -> Reply:
        await self._endpoint.load()
        usual = self._endpoint.habits(self._name)
        async with self._slots:
            with self._timed() as scope:
                while True:  # a request that is turned away keeps its permit and its slot
                    # Others may have learnt a lesson while this one waited.
                    habits = self._trying or self._lessons.recall(usual)
                    attempt = self._attempt(habits, permit, offer, paused)
                    if reply := await self._post(attempt, permit, scope):
                        if self._trying:
                            self._lessons.learn(habits, usual, f"for {self._name}, {self._refusal}")
                        return reply
        raise AssertionError("unreachable")

    def _attempt(self, habits: Habits, permit: Permit, offer: Offer, paused: list[Json]) -> Attempt:
        request, model = fitted(habits, self._request, permit.request), self._request.model
        of_openai = Responses if (model.api or habits.api) == "responses" else Chat
        protocol = Messages if model.provider == "anthropic" else of_openai
        streams = self._needs_stream(request) if habits.streams is None else habits.streams
        return protocol(request, habits, self._toolbox, streams, offer, paused)

    def _needs_stream(self, request: ModelCall) -> bool:
        """A whole reply costs a fraction of a stream's CPU, so a stream needs a reason."""
        # By default there is room for the thinking that a model does unasked, and seldom uses up.
        ordinary = DEFAULT_LENGTH if is_length_given(self._request.model) else 2 * DEFAULT_LENGTH
        return (
            self._record.voice is not None
            or is_racing.get()  # a server stops, and bills no more, once its stream is closed
            or request.model.client is not None  # its timeout for a read would bound the reply
            or self._was_cut_off
            or trio.current_time() < self._lessons.slow_until
            or request.model.max_tokens > ordinary
            or not isinstance(task := request.turn[0], str)  # its files may be of any length
            or len(task) > _LONG_TASK
        )

    async def _post(
        self, attempt: Attempt, permit: Permit, scope: trio.CancelScope
    ) -> Reply | None:
        """Send a request in its turn. `None` means that it was turned away, at no cost."""
        body, narrator, voice, round = attempt.body(), self._narrator, self._record.voice, 0
        relay = None if voice is None else partial(narrator.tell, attempt.pieces, scope)
        await self._throttle.wait()
        try:
            with self._throttle.sending() as round:
                await permit.begin()
                await trio.lowlevel.checkpoint_if_cancelled()
                await self._watch(attempt, body, relay)
            self._throttle.answered()
            reply = self._finish(attempt)
            await require_whole(attempt, reply, self._endpoint)
        except Failure as failure:
            if failure.kind == "throttled" and not attempt.has_begun:
                failure.cost = "free"  # a stream may open before its server checks the limit
            self._outcome = failure.cost or self._outcome
            if failure.kind == "other":
                raise
            narrator.retract()
            if failure.kind == "misfit":
                fault = self._endpoint.printable(failure.message)
                return Reply(whole_characters(failure.said), model=attempt.model, fault=fault)
            if failure.kind == "throttled":
                self._require_time_for(failure)
                self._throttle.refused(round, failure.retry_after)
                self._last_error = failure.message
            elif excess := self._adapt(attempt, failure):
                return excess
            if failure.cost != "free":  # what was written is paid for, so it needs a new permit
                raise
            permit.withdraw()
            return None
        if attempt.is_over:  # or else the count may be lost, with thinking that no event showed
            self._outcome = reply
        self._last_error = ""
        if relay is not None:
            await relay(is_whole=True)
        return reply

    async def _watch(self, attempt: Attempt, body: Json, relay: Relay | None) -> None:
        """Post the attempt. Note its cost, and whether this model is too slow for whole replies."""
        start, is_lost = trio.current_time(), False
        self._record.is_streamed = attempt.is_streamed
        try:
            await self._endpoint.post(attempt, body, relay)
        except Failure as failure:
            if failure.kind == "other" and not (attempt.is_streamed or attempt.has_begun):
                waited, gave_up = trio.current_time() - start, failure.status in _GATEWAY_TIMEOUTS
                self._was_cut_off = gave_up or waited > _SILENCE
                if failure.cost == "free" and waited > (_SILENCE if gave_up else _SLOW):
                    failure.cost = None  # behind the gateway, the model may have written it all
                is_lost = self._was_cut_off and failure.cost is None
            raise
        finally:
            self._outcome, self._usage = attempt.billed, _sum(self._usage, attempt.billed)
            if is_lost or trio.current_time() > start + _SLOW:
                self._lessons.slow_until = trio.current_time() + MEMORY

    def _adapt(self, attempt: Attempt, failure: Failure) -> Reply | None:
        """Choose the habits to try, or else give the reply that asks for a smaller conversation."""
        self._refused.append(attempt.habits)
        self._refusal = self._endpoint.printable(failure.message)
        habits = adapted(self._request, attempt, failure.said)
        if habits in self._refused:
            habits = None
        room = habits.room if habits else None
        excess = turned_away(self._request, failure.said, self._refusal, room)
        if not (habits or excess):
            raise RunError(self._refusal) from None
        self._trying = None if excess else habits
        return excess

    def _finish(self, attempt: Attempt) -> Reply:
        """Take an attempt's reply, and make sure that a journal can store it."""
        try:
            reply = attempt.finish()
            try:
                msgspec.json.encode(reply)
            except UnicodeError:
                text = whole_characters(json.dumps(attrs.asdict(reply), ensure_ascii=False))
                reply = msgspec.convert(json.loads(text), Reply)
            for part in reply.native if isinstance(reply.native, list) else [reply.native]:
                checker(JSON)(part)
        except (Garbled, Misfit, RecursionError) as error:
            raise self._endpoint.garbled(error) from None
        return reply

    async def _back_off(self, failure: Failure, count: int) -> None:
        if count >= failure.attempts:
            message = self._endpoint.printable(failure.message)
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
                f"{self._endpoint.printable(failure.message)} (it asks for a wait of "
                f"{wait:.0f} seconds, which is past the agent's timeout)"
            ) from None

    @contextmanager
    def _timed(self) -> Iterator[trio.CancelScope]:
        timeout, start = self._request.model.timeout, trio.current_time()
        with trio.move_on_after(max(0, timeout - self._seconds + self._narrator.seconds)) as scope:
            try:
                yield scope
            finally:
                self._seconds += trio.current_time() - start
        if scope.cancelled_caught:
            message = (
                f"timeout: no full reply from {self._endpoint.url} in {timeout:g} seconds; "
                "raise the agent's timeout to wait longer"
            )
            if self._last_error:
                message += f" (at last, {self._endpoint.printable(self._last_error)})"
            raise RunError(message, "timeout")


def _sum(first: Usage, second: Usage) -> Usage:
    return Usage(*map(sum, zip(attrs.astuple(first), attrs.astuple(second), strict=True)))


def _judged(request: ModelCall, reply: Reply) -> Reply:
    """Give a final reply its plain text, or the fault for which it is sent back."""
    if reply.fault or reply.stop not in ("end", "tools"):
        return reply
    names = forced(request)  # some models refuse `tool_choice`, and some servers ignore it
    if names and not any(call.name in names for call in reply.tool_calls):
        return attrs.evolve(reply, fault=f"you must first call the tool {' or '.join(names)}")
    if reply.stop == "end" and not reply.text.strip():
        return attrs.evolve(reply, fault="the reply was empty")
    if reply.stop == "tools" or request.output == STRING:
        return reply
    return with_value(reply, request.output, encoding(request.output).decode)
