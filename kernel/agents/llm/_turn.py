"""A model as an agent. One step is a turn: calls, tools and repairs, until there is an output."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any

import attrs
import msgspec

from ..._allowance import Allowances
from ..._doors import open_door
from ..._events import Trimmed, Voice
from ..._providers import as_text, dumps, read_reply, refuses_temperature
from ..._types import STRING, Condition, Json, Type, files_in
from ..._util import History
from ...door import (
    Attached,
    CallRecord,
    Door,
    Message,
    Model,
    ModelCall,
    Reply,
    Site,
    ToolResult,
    TurnWork,
)
from ...errors import Reason, RunError, Suspended
from ...net import Context, ExpressionFailed, Host, Sends
from .._log import body_of
from .._moore import AsyncAgent
from ._memory import Turns, most_recent, without_failures
from ._tools import AnyTool, instructed, use_tools
from ._window import Window

_LONGEST_QUOTE = 600  # characters of a reply, in a message
_TRIMMED = "its model could not take the whole conversation, so parts were left out or shrunk"


@attrs.frozen
class Settings:
    model: Model = attrs.field(factory=Model)
    output: Type = STRING
    max_retries: int = 3
    amnesiac: bool = False
    max_tool_calls: int = 25
    max_history: int | None = None
    parallel_tools: bool = attrs.field(default=True, kw_only=True)
    message: Callable[[Json], Json] | None = None  # words each input for the model
    ensure: Condition | None = attrs.field(default=None, kw_only=True)

    def check(self, input: Json, output: Json) -> None:
        if self.ensure and not self.ensure.holds({"input": input, "output": output}):
            raise ValueError(f"it must meet the condition {self.ensure.explained}")


@attrs.define(eq=False, repr=False)  # never mutated; a frozen class is slow to make
class ModelState:
    model: Model
    history: History[tuple[Message, ...]] = attrs.Factory(History)
    paused: bool = False
    answered: int = 0
    tools: Mapping[str, AnyTool] | None = None  # once they have been listed
    context: int | None = None  # the model's, in tokens, once a reply has told it


def model_agent(
    name: str,
    model: Model = Model(),  # noqa: B008
    *,
    output: Any = str,
    max_retries: int = 3,
    door: Door | None = None,
) -> AsyncAgent[Sequence[Any], Any, Any]:
    """An agent that answers each input with one value of type `output`, a Python annotation.

    Its state is its conversation: start it with `()`. Given a `Post`, it reads the body. Agents
    with the same `door` share its script, budget and connections; without one, each turn opens its
    own.

    Raises `TypeError` if `output` has no JSON schema. A step blocks until the model has answered,
    and sends a reply that does not fit back up to `max_retries` times. It raises `RunError` if the
    call fails or no reply fits, and `BudgetSpent` if the door's budget has no room.
    """
    from ..._types import from_annotation

    settings = Settings(model, from_annotation(output), max_retries)
    counters: dict[str, int] = {}

    async def step(history: Sequence[Any], input: Any) -> tuple[Sequence[Any], list[Any]]:
        async with open_door() if door is None else nullcontext(door) as opened:
            opened.admit(1)
            allowances = Allowances(1 + max_retries + settings.max_tool_calls)
            host = Host(Context(opened, counters=counters, allowances=allowances), name, name)
            host.state = ModelState(model, History.of(history))
            answer = partial(take_turn, settings)
            (_, value), _ = await in_view(answer, settings.output, True, host, body_of(input))
        return host.state.history, [value]

    return AsyncAgent(step)


async def in_view(
    answer: Callable[[Host, Json], Awaitable[Sends]],
    output: Type,
    is_model: bool,
    host: Host,
    value: Json,
) -> Sends:
    """Answer as work that instruments can follow."""
    model = host.state.model if is_model else None
    work = TurnWork(host.name, host.path, model, value, output)
    with work.begin(host.context.events.instruments), work.current():
        sends = await answer(host, value)
        work.end(sends[0][1])
        return sends


async def take_turn(settings: Settings, host: Host, value: Json) -> Sends:
    """Answer `value`, with an output and its telemetry. Only then does `host.state` move on."""
    state: ModelState = host.state
    turn = _Turn(settings, host, host.context.events.voice(host.name, host.path), state.context)
    try:
        output, reply, history = await turn.run(state, value)
    except BaseException as error:
        turn.end_with(error)
        raise
    if not settings.amnesiac:
        history = most_recent(history, settings.max_history)
        host.state = ModelState(
            state.model, history, state.paused, state.answered, state.tools, turn.context
        )
    return ("out", output), turn.telemetry(reply, last=True)


def refuse_temperature(host: Host, model: Model) -> str | None:
    if reason := refuses_temperature(model):
        host.context.notices.once(f"temperature is ignored: {reason}")
    return reason


@attrs.define(eq=False, repr=False)
class _Turn:
    settings: Settings
    host: Host
    voice: Voice | None
    context: int | None
    refused_at: int | None = None  # tokens by our estimate, which holds only for this conversation
    unusable: list[Site | None] = attrs.Factory(list)  # the calls from the first bad reply on
    answered: list[Site] = attrs.Factory(list)  # those that a cache holds
    # What a cache must forget if the turn fails. If it gives up, that is every reply. If it fails
    # for another reason, that is the bad ones since the last good one, as a server may refuse them.
    at_fault: list[Site] = attrs.Factory(list)

    async def run(self, state: ModelState, value: Json) -> tuple[Json, Reply, Turns]:
        """Returns the output, its reply, and the history with this turn in it."""
        settings, tools = self.settings, state.tools or {}
        model = instructed(state.model, tools)
        specs = tuple([tool.spec for tool in tools.values()])
        worded = self._worded(value)
        text, files = as_text(value) if worded is None else worded, files_in(value)
        sent: tuple[Message, ...] = (Attached(text, files) if files else text,)
        history, is_last = state.history, partial(self._is_last, state)
        request_for = partial(ModelCall, model, value, message=worded, is_last=is_last)
        retries = tool_calls = 0
        while True:
            request, reply = await self._ask(request_for(sent, history, settings.output, specs))
            sent, history = (*request.turn, reply), History.of(request.history)
            if reply.stop == "refused":
                words = reply.fault or reply.text
                raise await self._give_up(reply, "the model refused", "refused", f": {words}")
            if reply.stop == "cut":
                why = reply.fault or f"it reached max_tokens ({model.max_tokens})"
                raise await self._give_up(reply, f"the reply was cut off: {why}", "invalid")
            if reply.tool_calls and not reply.fault:
                if (tool_calls := tool_calls + len(reply.tool_calls)) > settings.max_tool_calls:
                    why = f"reached max_tool_calls ({settings.max_tool_calls}) on one input"
                    raise await self._give_up(reply, why, "limit")
                sent += (await self._use(reply, tools, value),)
                continue
            try:
                settings.check(value, output := read_reply(reply, settings.output))
                return output, reply, history.add(without_failures(sent) if retries else sent)
            except ValueError as error:
                complaint = error
            if (retries := retries + 1) > settings.max_retries:
                attempts = f"{retries} attempt{'s' * (retries > 1)}"
                why = f"gave up after {attempts}; the reply does not fit"
                quote = f": {complaint}{_quoted(reply.text)}"
                raise await self._give_up(reply, why, "invalid", quote)
            failed = attrs.evolve(reply, fault=str(complaint))
            sent = (*request.turn, failed, await self._send_back(reply, complaint))

    def _is_last(self, state: ModelState) -> bool:
        """Whether no other turn's request begins as this one's does."""
        history, most = state.history, self.settings.max_history
        if self.settings.amnesiac or most == 0:
            return True
        if not history:
            return self.host.context.is_single_pass
        # Once the window moves, which detaches its replies, each turn begins with another message.
        return len(history) == most and any(isinstance(m, Reply) and m.detached for m in history[0])

    def _worded(self, value: Json) -> str | None:
        try:
            return as_text(self.settings.message(value)) if self.settings.message else None
        except ArithmeticError as error:
            raise ExpressionFailed.on(value, f"{self.host}: its `message`", error) from error

    async def _ask(self, request: ModelCall) -> tuple[ModelCall, Reply]:
        """Get the next reply, and the request as it was once the server could take it."""
        refusal: Reply | None = None
        while True:
            window = self._fitted(request, refusal)
            if refusal is not None:
                if window.request is request:
                    raise await self._give_up(refusal, refusal.fault, "error")
                await self.host.emit(self.telemetry(refusal, last=False))
            if any(window.lost):
                self.host.context.events.tell(Trimmed(self.host.name, self.host.path, *window.lost))
                self.host.context.notices.once(f"{self.host}: {_TRIMMED}")
            reply = await self._call(request := window.request, is_again=refusal is not None)
            if reply.context and (reply.stop == "full" or request.model.context is None):
                self.context = min(reply.context, self.context or reply.context)
            if reply.stop not in ("full", "images", "stale"):
                return request, reply
            if reply.text or reply.thinking:
                self._retract()
            refusal = reply

    def _fitted(self, request: ModelCall, refusal: Reply | None) -> Window:
        window, stated = Window(request), request.model.context
        if refusal is not None and refusal.stop == "images":
            window.spare_images()
        elif refusal is not None and refusal.stop == "stale":
            window.unsign()
        elif stated != "fail":
            if refusal is not None:
                self.refused_at = min(window.tokens(), self.refused_at or window.tokens())
            window.fit(min(filter(None, [stated, self.context, self.refused_at]), default=None))
            if refusal is not None and window.request is request:
                window.remove_newest()
        return window

    async def _call(self, request: ModelCall, is_again: bool) -> Reply:
        context = self.host.context
        # The refused call has paid for its repeat. Each repeat sends less, so they come to an end.
        allowance = None if is_again else context.allowances.of(self.host.input)
        record = CallRecord(context.events, self.voice, allowance, context.element, context.jobs)
        reply: Reply = await self.host.call(request, record=record)
        if record.forget is not None and self.host.site is not None:
            self.answered.append(self.host.site)
        if self.voice is not None:
            await self.voice.end_call(reply.thinking, reply.text)
        return reply

    # What becomes of a reply that is not the answer.

    async def _use(
        self, reply: Reply, tools: Mapping[str, AnyTool], value: Json
    ) -> tuple[ToolResult, ...]:
        self.at_fault.clear()
        if self.unusable:
            self.unusable.append(self.host.site)
        await self.host.emit(self.telemetry(reply, last=False))
        if self.voice is not None:
            for call in reply.tool_calls:
                await self.voice.use(call.name, msgspec.to_builtins(call.input), call.id)
        at_once = self.settings.parallel_tools
        return await use_tools(self.host, tools, reply.tool_calls, value, at_once)

    async def _send_back(self, reply: Reply, complaint: object) -> Message:
        self.at_fault += [site for site in self.answered[-1:] if site is self.host.site]
        if self.unusable or not reply.tool_calls:
            self.unusable.append(self.host.site)
        self._retract()
        self.host.context.post("sent back", (), (self.host.site, str(complaint)))
        await self.host.emit(self.telemetry(reply, last=False))
        again = f"That reply cannot be used: {complaint}. Answer again, in the required form."
        # Every call needs a result, even one that was never run.
        return tuple(ToolResult(call.id, again, True) for call in reply.tool_calls) or again

    async def _give_up(self, reply: Reply, why: str, reason: Reason, quote: str = "") -> RunError:
        """`quote` shows what the model wrote, which is for the operator alone."""
        self.at_fault[:] = self.answered
        self.unusable.append(self.host.site)
        self._retract()
        if (recorder := self.host.context.recorder) is not None:
            recorder.gave_up(self.unusable)
        self.host.context.post("unusable", (), (self.host.site, why + quote))
        await self.host.emit(self.telemetry(reply, last=True))
        told = f"{self.host}: {why}"
        return RunError(told + quote, reason, _discreet=told if quote else None)

    def end_with(self, error: BaseException) -> None:
        if isinstance(error, RunError):
            error._calls = error._calls or self.unusable
        if isinstance(error, Suspended):
            return
        for site in self.at_fault if isinstance(error, RunError) else ():
            if site.record.forget is not None:
                site.record.forget()
        self._retract()

    def _retract(self) -> None:
        if self.voice is not None:
            self.voice.retract()

    def telemetry(self, reply: Reply, *, last: bool) -> tuple[str, Json]:
        return "telemetry", {
            "agent": self.host.name,
            "model": reply.model,
            "input_tokens": reply.usage.input_tokens,
            "output_tokens": reply.usage.output_tokens,
            "cached_tokens": reply.usage.cached_tokens,
            "seconds": reply.seconds,
            "last": last,
            **({"thinking": reply.thinking} if reply.thinking else {}),
        }


def _quoted(text: str) -> str:
    if len(text) > _LONGEST_QUOTE:
        text = f"{text[: _LONGEST_QUOTE // 2]} ... {text[-_LONGEST_QUOTE // 2 :]}"
    return f"; the last reply was {dumps(text)}" if text else ""
