"""A model agent as a node: its ports, and the control that it serves between turns."""

from __future__ import annotations

from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from typing import Any, TypeAlias

import attrs
import msgspec

from ..._events import Voice
from ..._providers import refuses_temperature
from ..._types import Json
from ..._util import History
from ...agents.llm._memory import most_recent, read_memory, write_memory
from ...agents.llm._settings import Settings
from ...agents.llm._turn import take_turn
from ...door import Message, Model, ModelCall, Reply, Server, Site, ToolCall, ToolResult, TurnWork
from ...errors import RunError, Suspended
from ...stm import Tx
from .._graph import Queued, Stepper
from .._host import Entry, Host, Inbox, Sends
from .function import Function
from .tools import AnyTool, ProcessTool, list_tools, use_tools

_Answering: TypeAlias = Coroutine[Any, Any, Sends]
_Answer: TypeAlias = Callable[[Host, Any], _Answering]


@attrs.define(eq=False, repr=False)
class _Control:
    message: dict[str, Json]
    then: tuple[Json] | None = None  # the value that was sent with it, if that is taken too


@attrs.define(eq=False, repr=False)  # never mutated; a frozen class is slow to make
class ModelState:
    model: Model
    history: History[tuple[Message, ...]] = attrs.Factory(History)
    paused: bool = False
    answered: int = 0
    tools: Mapping[str, AnyTool] | None = None


@attrs.frozen(eq=False, repr=False)
class ModelNode(Queued):
    """With `stand_in`, that function answers in the model's place, and the ports work as ever."""

    settings: Settings
    max_messages: int | None = None
    stand_in: Function | None = None
    tools: tuple[AnyTool, ...] = ()
    servers: tuple[Server, ...] = ()

    @property
    def outputs(self) -> tuple[str, ...]:
        return ("out", "ctrl_out", "telemetry", "tool_out", "oitl_out")

    @property
    def inputs(self) -> tuple[str, ...]:
        return ("in", "ctrl_in", "tool_in", "oitl_in")

    @property
    def _runs_users_code(self) -> bool:
        return self.stand_in is not None

    def _stated_calls(self, in_loop: bool) -> int:
        settings = self.settings
        uses = settings.max_tool_calls if self.tools or self.servers else 0
        plans = [tool.network._plan for tool in self.tools if isinstance(tool, ProcessTool)]
        # Agents that are each other's tools multiply their limits, but not the default ones.
        times = 1 if uses == Settings().max_tool_calls else uses
        inner = times * max((plan.stated_calls for plan in plans), default=0)
        turns = (self.max_messages or 1) if in_loop else 1
        return turns * (1 + settings.max_retries + uses + inner)

    def _start(self) -> ModelState:
        return ModelState(self.settings.model)

    def _taker(self, host: Host) -> Callable[[Tx], Entry | None]:
        if "ctrl_in" in host.inbox:
            # A journal has a commit for each take, and a reply is a delivery of its own.
            combines = host.context.recorder is None and not host.is_wired("ctrl_out")
            queues = host.inbox["ctrl_in"], host.inbox.get("in")
            return partial(_take_control_or_data, host, *queues, combines)
        return super()._taker(host)

    def _stepper(self, host: Host) -> Stepper:
        answer: _Answer = self._ask_model if self.stand_in is None else self.stand_in._stepper(host)
        if host.context.events.follows(TurnWork):
            answer = partial(self._in_view, answer)
        if "ctrl_in" in host.inbox or self.max_messages is not None:
            return partial(self._screen, answer)
        return answer

    def _screen(self, answer: _Answer, host: Host, value: Json) -> _Answering | None:
        if type(value) is _Control:
            reply = self._control(host, value.message)
            if value.then is None:
                return _send("ctrl_out", reply) if host.is_wired("ctrl_out") else None
            (value,) = value.then
        state: ModelState = host.state
        if self.max_messages is not None:
            if state.answered >= self.max_messages:
                limit = f"max_messages: {self.max_messages}"
                host.context.notices.count(f"{host} reached {limit}; inputs dropped")
                return None
            host.state = attrs.evolve(state, answered=state.answered + 1)
        return answer(host, value)

    async def _in_view(self, answer: _Answer, host: Host, value: Json) -> Sends:
        model = host.state.model if self.stand_in is None else None
        work = TurnWork(host.name, host.path, model, value, self.settings.output)
        with work.begin(host.context.events.instruments), work.current():
            sends = await answer(host, value)
            work.end(sends[0][1])
            return sends

    async def _ask_model(self, host: Host, value: Json) -> Sends:
        state: ModelState = host.state
        if state.model.temperature is not None:
            _refuse_temperature(host, state.model)
        if state.tools is None:  # listed once: a conversation's thinking is bound to its tools
            tools = await list_tools(host, self.tools, self.servers, state.model.timeout)
            state = host.state = attrs.evolve(state, tools=tools)
        assert state.tools is not None
        voice = host.context.events.voice(host.name, host.path)
        around = _TurnHost(host, value, state.tools, voice)
        specs = tuple(tool.spec for tool in state.tools.values())
        try:
            turn = await take_turn(self.settings, state.model, state.history, value, around, specs)
        except BaseException as error:
            if isinstance(error, RunError):
                error._calls = error._calls or around.unusable
                if not isinstance(error, Suspended):
                    for site in around.at_fault:
                        if site.record.forget is not None:
                            site.record.forget()
            if voice is not None and not isinstance(error, Suspended):
                voice.retract()
            raise
        if not self.settings.amnesiac:
            history = most_recent(state.history.add(turn.messages), self.settings.max_history)
            host.state = attrs.evolve(state, history=history)
        return ("out", turn.output), around.telemetry(turn.reply, last=True)

    def _control(self, host: Host, message: dict[str, Json]) -> Json:
        state: ModelState = host.state
        if self.stand_in is not None and message.keys() <= _SETTERS.keys():
            return {"ok": True, "note": ""}  # a function has no use for them
        given = {key: value for key, value in message.items() if value is not None}
        changes = {}
        if self.stand_in is None:
            changes = {field: given[key] for key, field in _SETTERS.items() if key in given}
        answer: dict[str, Json] = {"ok": True, "note": ""}
        if "temperature" in changes and (reason := _refuse_temperature(host, state.model)):
            del changes["temperature"]
            answer = {"ok": False, "note": reason}
        host.state = ModelState(
            attrs.evolve(state.model, **changes) if changes else state.model,
            write_memory(given["set_memory"]) if "set_memory" in given else state.history,
            given.get("pause", state.paused),
            state.answered,
            state.tools,
        )
        if given.get("get_memory"):
            answer["memory"] = read_memory(host.state.history)
        return answer


_SETTERS = {"set_temp": "temperature", "set_model": "model", "set_effort": "effort"}


async def _send(port: str, value: Json) -> Sends:
    return ((port, value),)


def _refuse_temperature(host: Host, model: Model) -> str | None:
    if reason := refuses_temperature(model):
        host.context.notices.once(f"temperature is ignored: {reason}")
    return reason


def _take_control_or_data(
    host: Host, control: Inbox, data: Inbox | None, combines: bool, tx: Tx
) -> Entry | None:
    """With `combines`, control and the message that it was sent with make one step."""
    if host.state.paused:
        data = None
    if data is not None and _data_goes_first(tx, control, data):
        return data.take(tx)
    if (entry := control.take(tx)) is None:
        return None
    message, origin = entry
    if combines and data is not None and "pause" not in message:
        next = data.peek(tx)
        if next is not None and next[1] is origin and _data_goes_first(tx, control, data):
            data.take(tx)
            return _Control(message, (next[0],)), origin
    return _Control(message), origin


def _data_goes_first(tx: Tx, control: Inbox, data: Inbox) -> bool:
    """Control goes first, except that control sent with a message waits for that message's turn.

    Otherwise a backlog of messages would all get the setting that was sent with the last of them.
    """
    if (first := control.peek(tx)) is None:
        return True
    reached = first[1].reached
    return (
        data in reached and (next := data.peek(tx)) is not None and next[1].reached is not reached
    )


@attrs.frozen(eq=False, repr=False)
class _TurnHost:
    """A turn's way out, by the node's door and ports."""

    host: Host
    input: Json
    tools: Mapping[str, AnyTool]
    voice: Voice | None
    unusable: list[Site | None] = attrs.Factory(list)  # the calls from the first bad reply on
    answered: list[Site] = attrs.Factory(list)
    # What a cache must forget if the turn fails. If it gives up, that is every reply. If it fails
    # for another reason, that is the bad ones since the last good one, as a server may refuse them.
    at_fault: list[Site] = attrs.Factory(list)

    async def call(self, request: ModelCall) -> Reply:
        reply: Reply = await self.host.call(request, voice=self.voice)
        assert self.host.site is not None
        self.answered.append(self.host.site)
        if self.voice is not None:
            await self.voice.end_call(reply.thinking, reply.text)
        return reply

    async def use(self, calls: tuple[ToolCall, ...]) -> tuple[ToolResult, ...]:
        if self.voice is not None:
            for call in calls:
                await self.voice.use(call.name, msgspec.to_builtins(call.input))
        return await use_tools(self.host, self.tools, calls, self.input)

    async def report(self, reply: Reply, *, last: bool) -> None:
        if last:
            self.at_fault[:] = self.answered
        elif reply.fault or not reply.tool_calls:
            self.at_fault.append(self.answered[-1])
        else:
            self.at_fault.clear()
        if last or self.unusable or not reply.tool_calls:
            self.unusable.append(self.host.site)
        if self.voice is not None and (last or reply.fault or not reply.tool_calls):
            self.voice.retract()
        if last and (recorder := self.host.context.recorder) is not None:
            recorder.gave_up(self.unusable)
        await self.host.emit(self.telemetry(reply, last=last))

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

    def __str__(self) -> str:
        return str(self.host)
