"""A model agent as a node: its ports, and the control that it serves between turns."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Mapping
from functools import partial
from typing import Any, TypeAlias

import attrs

from ..._doors.genai import of_input, of_output
from ..._doors.spans import agent_span, spans_of
from ..._providers import refuses_temperature
from ..._types.model import Json
from ..._util.history import History
from ...agents.llm._memory import read_memory, write_memory
from ...agents.llm._settings import Settings
from ...agents.llm._turn import take_turn
from ...door import Message, Model, ModelCall, Reply, Server, Site, ToolCall, ToolResult
from ...errors import RunError
from ...stm import Tx
from .._engine.actor import Actor
from .._engine.queue import Entry
from .._graph import Sends, Worker
from .function import Function
from .tools import AnyTool, list_tools, use_tools

_Answer: TypeAlias = Callable[[Actor, Any], Awaitable[Sends]]


@attrs.define(eq=False, repr=False)
class _Control:
    message: dict[str, Json]


@attrs.define(eq=False, repr=False)  # never mutated; a frozen class is slow to make
class _State:
    model: Model
    history: History[tuple[Message, ...]] = attrs.Factory(History)
    paused: bool = False
    answered: int = 0
    tools: Mapping[str, AnyTool] | None = None


@attrs.frozen(eq=False, repr=False)
class ModelNode(Worker):
    """With `stand_in`, that function answers in the model's place, and the ports work as ever."""

    settings: Settings
    max_messages: int | None = None
    stand_in: Function | None = None
    tools: tuple[AnyTool, ...] = ()
    servers: tuple[Server, ...] = ()

    outputs = ("out", "ctrl_out", "telemetry", "tool_out", "oitl_out")

    @property
    def inputs(self) -> tuple[str, ...]:
        return ("in", "ctrl_in", "tool_in", "oitl_in")

    def _start(self) -> _State:
        return _State(self.settings.model)

    def _taker(self, actor: Actor) -> Callable[[Tx], Entry | None]:
        if "ctrl_in" in actor.inbox:
            return partial(_take_control_or_data, actor)
        return super()._taker(actor)

    def _stepper(self, actor: Actor) -> Callable[[Actor, Any], Awaitable[Sends | None]]:
        answer: _Answer = self._ask_model if self.stand_in is None else self.stand_in._step
        if spans_of(actor.context.door) is not None:
            answer = partial(self._in_span, answer)
        if "ctrl_in" in actor.inbox or self.max_messages is not None:
            return partial(self._screen, answer)
        return answer

    async def _screen(self, answer: _Answer, actor: Actor, value: Json) -> Sends | None:
        if type(value) is _Control:
            reply = self._control(actor, value.message)
            return (("ctrl_out", reply),) if actor.plan.outputs["ctrl_out"] else None
        state: _State = actor.state
        if self.max_messages is not None:
            if state.answered >= self.max_messages:
                limit = f"max_messages: {self.max_messages}"
                actor.context.notices.count(f"{actor} reached {limit}; inputs dropped")
                return None
            actor.state = attrs.evolve(state, answered=state.answered + 1)
        return await answer(actor, value)

    async def _in_span(self, answer: _Answer, actor: Actor, value: Json) -> Sends:
        model = actor.state.model if self.stand_in is None else None
        span = agent_span(actor.context.door, actor.name, actor.path, model, self.settings.output)
        with span, span.current():
            span.show(of_input, value)
            sends = await answer(actor, value)
            span.show(of_output, sends[0][1])
            return sends

    async def _ask_model(self, actor: Actor, value: Json) -> Sends:
        state: _State = actor.state
        if state.model.temperature is not None:
            _refuse_temperature(actor, state.model)
        if state.tools is None:  # listed once: a conversation's thinking is bound to its tools
            tools = await list_tools(actor, self.tools, self.servers, state.model.timeout)
            state = actor.state = attrs.evolve(state, tools=tools)
        assert state.tools is not None
        host, specs = _Host(actor, state.tools), tuple(tool.spec for tool in state.tools.values())
        try:
            turn = await take_turn(self.settings, state.model, state.history, value, host, specs)
        except RunError as error:
            error._calls = error._calls or host.unusable
            raise
        if not self.settings.amnesiac:
            actor.state = attrs.evolve(state, history=state.history.add(turn.messages))
        return ("out", turn.output), host.telemetry(turn.reply, last=True)

    def _control(self, actor: Actor, message: dict[str, Json]) -> Json:
        state: _State = actor.state
        if self.stand_in is not None and message.keys() <= _SETTERS.keys():
            return {"ok": True, "note": ""}  # a function has no use for them
        given = {key: value for key, value in message.items() if value is not None}
        changes = {}
        if self.stand_in is None:
            changes = {field: given[key] for key, field in _SETTERS.items() if key in given}
        answer: dict[str, Json] = {"ok": True, "note": ""}
        if "temperature" in changes and (reason := _refuse_temperature(actor, state.model)):
            del changes["temperature"]
            answer = {"ok": False, "note": reason}
        actor.state = _State(
            attrs.evolve(state.model, **changes) if changes else state.model,
            write_memory(given["set_memory"]) if "set_memory" in given else state.history,
            given.get("pause", state.paused),
            state.answered,
            state.tools,
        )
        if given.get("get_memory"):
            answer["memory"] = read_memory(actor.state.history)
        return answer


_SETTERS = {"set_temp": "temperature", "set_model": "model", "set_effort": "effort"}


def _refuse_temperature(actor: Actor, model: Model) -> str | None:
    if reason := refuses_temperature(model):
        actor.context.notices.once(f"temperature is ignored: {reason}")
    return reason


def _take_control_or_data(actor: Actor, tx: Tx) -> Entry | None:
    """Control goes first, except that control sent with a message waits for that message's turn.

    Otherwise a backlog of messages would all get the setting that was sent with the last of them.
    """
    control, data = actor.inbox["ctrl_in"], actor.inbox.get("in")
    if data is not None and not actor.state.paused and data.outlet.size(tx):
        if not control.outlet.size(tx):
            return data.take(tx)
        reached = control.outlet.peek(tx)[1].reached
        if data in reached and data.outlet.peek(tx)[1].reached is not reached:
            return data.take(tx)
    entry = control.take(tx)
    return entry and (_Control(entry[0]), entry[1])


@attrs.frozen(eq=False, repr=False)
class _Host:
    """A turn's way out, by the node's door and ports."""

    actor: Actor
    tools: Mapping[str, AnyTool]
    unusable: list[Site | None] = attrs.Factory(list)  # the calls from the first bad reply on

    async def call(self, request: ModelCall) -> Reply:
        reply: Reply = await self.actor.call(request)
        return reply

    async def use(self, calls: tuple[ToolCall, ...]) -> tuple[ToolResult, ...]:
        return await use_tools(self.actor, self.tools, calls)

    async def report(self, reply: Reply, *, last: bool) -> None:
        if last or self.unusable or not reply.tool_calls:
            self.unusable.append(self.actor.site)
        await self.actor.emit(self.telemetry(reply, last=last))

    def telemetry(self, reply: Reply, *, last: bool) -> tuple[str, Json]:
        return "telemetry", {
            "agent": self.actor.name,
            "model": reply.model,
            "input_tokens": reply.usage.input_tokens,
            "output_tokens": reply.usage.output_tokens,
            "cached_tokens": reply.usage.cached_tokens,
            "seconds": reply.seconds,
            "last": last,
            **({"thinking": reply.thinking} if reply.thinking else {}),
        }

    def __str__(self) -> str:
        return str(self.actor)
