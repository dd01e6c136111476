"""A model agent as a node: its ports, and the control that it serves between turns."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any, TypeAlias

import attrs

from ..._queue import Queue
from ..._types import Json
from ...door import Server, TurnWork
from ...errors import RunError
from ...net import Entry, Function, Host, Origin, Queued, Sends, Stepper, plan_of
from ...stm import Tx
from ._memory import read_memory, write_memory
from ._tools import AnyTool, ProcessTool, list_tools
from ._turn import ModelState, Settings, in_view, refuse_temperature, take_turn

_Answering: TypeAlias = Coroutine[Any, Any, Sends]
_Answer: TypeAlias = Callable[[Host, Any], _Answering]


@attrs.define(eq=False, repr=False)
class _Control:
    message: dict[str, Json]
    then: tuple[Json] | None = None  # the value that was sent with it, if that is taken too


@attrs.frozen(eq=False, repr=False)
class ModelNode(Queued):
    """With `stand_in`, that function answers in the model's place, and the ports work as ever."""

    settings: Settings
    max_messages: int | None = None
    stand_in: Function | None = None
    tools: tuple[AnyTool, ...] = ()
    servers: tuple[Server, ...] = ()
    approve: frozenset[str] = frozenset()  # the tools that the operator is asked about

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
        plans = [plan_of(tool.network) for tool in self.tools if isinstance(tool, ProcessTool)]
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
        if self.stand_in is not None and self.settings.ensure is not None:
            answer = partial(self._ensured, answer)
        if host.context.events.follows(TurnWork):
            answer = partial(in_view, answer, self.settings.output, self.stand_in is None)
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

    async def _ensured(self, answer: _Answer, host: Host, value: Json) -> Sends:
        """A function cannot be asked again, so it fails."""
        sends = await answer(host, value)
        try:
            self.settings.check(value, sends[0][1])
        except ValueError as error:
            raise RunError(f"{host}: its result does not fit: {error}", "invalid") from None
        return sends

    async def _ask_model(self, host: Host, value: Json) -> Sends:
        state: ModelState = host.state
        if state.model.temperature is not None:
            refuse_temperature(host, state.model)
        # They are listed once: a conversation's thinking is bound to its tools.
        if state.tools is None and (self.tools or self.servers):
            timeout = state.model.timeout
            tools = await list_tools(host, self.tools, self.servers, self.approve, timeout)
            host.state = attrs.evolve(state, tools=tools)
        return await take_turn(self.settings, host, value)

    def _control(self, host: Host, message: dict[str, Json]) -> Json:
        state: ModelState = host.state
        if self.stand_in is not None and message.keys() <= _SETTERS.keys():
            return {"ok": True, "note": ""}  # a function has no use for them
        given = {key: value for key, value in message.items() if value is not None}
        changes = {}
        if self.stand_in is None:
            changes = {field: given[key] for key, field in _SETTERS.items() if key in given}
        answer: dict[str, Json] = {"ok": True, "note": ""}
        if "temperature" in changes and (reason := refuse_temperature(host, state.model)):
            del changes["temperature"]
            answer = {"ok": False, "note": reason}
        host.state = ModelState(
            attrs.evolve(state.model, **changes) if changes else state.model,
            write_memory(given["set_memory"]) if "set_memory" in given else state.history,
            given.get("pause", state.paused),
            state.answered,
            state.tools,
            None if "model" in changes else state.context,
        )
        if given.get("get_memory"):
            answer["memory"] = read_memory(host.state.history)
        return answer


_SETTERS = {"set_temp": "temperature", "set_model": "model", "set_effort": "effort"}


async def _send(port: str, value: Json) -> Sends:
    return ((port, value),)


def _take_control_or_data(
    host: Host, control: Queue, data: Queue | None, combines: bool, tx: Tx
) -> Any:
    """With `combines`, control and the message that it was sent with make one step."""
    if (first := control.peek(tx)) is None:
        return None if data is None or host.state.paused else data.take(tx)
    message, origin = first
    if data is None or host.state.paused or (next := data.peek(tx)) is None:
        control.take(tx)
        return _Control(message), origin
    if _waits_behind(origin, next[1], data):
        return data.take(tx)
    control.take(tx)
    if combines and next[1] is origin and "pause" not in message:
        second = control.peek(tx)
        if second is None or _waits_behind(second[1], origin, data):
            data.take(tx)
            return _Control(message, (next[0],)), origin
    return _Control(message), origin


def _waits_behind(control: Origin, message: Origin, data: Queue) -> bool:
    """Control goes first, except that control sent with a message waits for that message's turn.

    Otherwise a backlog of messages would all get the setting that was sent with the last of them.
    """
    return message.reached is not control.reached and data in control.reached
