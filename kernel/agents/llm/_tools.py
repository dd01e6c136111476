"""A model's tools, and the serving of the calls in one reply."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from functools import partial
from threading import TIMEOUT_MAX, Lock
from typing import Any, TypeAlias
from weakref import WeakKeyDictionary, WeakSet

import attrs

from ..._doors import FunctionFailed
from ..._providers import as_text
from ..._types import BOOL, STRING, Field, Json, Misfit, Record, Type, checker, preview
from ...door import (
    FunctionCall,
    ListTools,
    Model,
    Question,
    Server,
    ServerCall,
    Tool,
    ToolCall,
    ToolResult,
    ToolWork,
)
from ...errors import RunError, Suspended
from ...net import (
    Caller,
    Context,
    Function,
    Host,
    Network,
    Origin,
    blame,
    fresh_job,
    gather,
    plan_of,
)
from ...stm import Tx

_LANES: WeakKeyDictionary[Host, Lock] = WeakKeyDictionary()  # of agents whose calls run in order
_OVERDUE: WeakSet[Host] = WeakSet()  # those of them whose lane a thread may still hold


@attrs.frozen(eq=False, repr=False)
class ProcessTool:
    spec: Tool
    network: Network


@attrs.frozen(eq=False, repr=False)
class FunctionTool:
    spec: Tool
    function: Function


@attrs.frozen(eq=False, repr=False)
class WiredTool:
    spec: Tool
    output: Type


@attrs.frozen(eq=False, repr=False)
class OperatorTool:
    spec: Tool = Tool(  # noqa: RUF009
        "ask_operator",
        "Ask the person who runs this program a question, and wait for the answer.",
        Record((Field("question", STRING),)),
    )


@attrs.frozen(eq=False, repr=False)
class ServerTool:
    spec: Tool
    server: Server
    name: str  # the server's own, where `spec` had to take another
    timeout: float


@attrs.frozen(eq=False, repr=False)
class GuardedTool:
    """One that runs only if the operator approves the call."""

    spec: Tool
    inner: AnyTool


AnyTool: TypeAlias = (
    ProcessTool | FunctionTool | WiredTool | OperatorTool | ServerTool | GuardedTool
)


async def list_tools(
    host: Host,
    own: tuple[AnyTool, ...],
    servers: tuple[Server, ...],
    approve: frozenset[str],
    timeout: float,
) -> dict[str, AnyTool]:
    tools = {tool.spec.name: tool for tool in own}
    caller = Caller(host.context, host.name, f"{host.path}/<mcp>")
    repeatable = {name for server in servers for name in server.repeatable}
    for server in servers:
        for spec in await caller.call(ListTools(server, timeout)):
            name = spec.name
            while name in tools:
                name += "_"
            told = attrs.evolve(spec, name=name, repeatable=spec.repeatable or name in repeatable)
            tools[name] = ServerTool(told, server, spec.name, timeout)
    for key, names in ("repeatable", repeatable), ("approve", approve):
        if (unknown := names - tools.keys()) and len(tools) > len(own):  # `explore` lists none
            problem = f"`{key}` names {preview(min(unknown))}, which is not one of its tools"
            raise RunError(f"{host}: {problem}: they are {', '.join(tools)}")
    for name, tool in tools.items():
        # A server's tool is guarded under its own name too, if it had to take another.
        if name in approve or (isinstance(tool, ServerTool) and tool.name in approve):
            tools[name] = GuardedTool(tool.spec, tool)
    return tools


def instructed(model: Model, tools: Mapping[str, AnyTool]) -> Model:
    """The model, with what its MCP servers say about their tools after its own prompt."""
    notes = [tool.spec.instructions for tool in tools.values() if tool.spec.instructions]
    if not notes:
        return model
    quoted = (f"An MCP server gives these instructions for its tools:\n{note}" for note in notes)
    return attrs.evolve(model, prompt="\n\n".join([model.prompt, *quoted]).lstrip())


async def use_tools(
    host: Host,
    tools: Mapping[str, AnyTool],
    calls: tuple[ToolCall, ...],
    input: Json,
    at_once: bool,
) -> tuple[ToolResult, ...]:
    """One result for each call, in order. What the model could mend comes back as an error."""
    if not at_once and len(calls) > 1:
        return tuple([(await use_tools(host, tools, (call,), input, False))[0] for call in calls])
    serving = _Serving(host, calls, input, None if at_once else _LANES.setdefault(host, Lock()))
    with ExitStack() as unanswered:
        for place, call in enumerate(calls):
            tool = tools.get(call.name)
            work = ToolWork(host.name, host.path, call, None if tool is None else tool.spec)
            serving.work.append(unanswered.enter_context(work))
            work.begin(host.context.events.instruments)
            await serving.start(place, tools)
        await gather(host, serving.jobs, len(serving.jobs))
        while serving.awaited:
            host.waits_for = f"an answer at {serving.awaited[min(serving.awaited)][0]}"
            serving.accept(*await host.until(serving.take_answer))
    return tuple(serving.results[place] for place in range(len(calls)))


@attrs.define(eq=False, repr=False)
class _Serving:
    host: Host
    calls: tuple[ToolCall, ...]
    input: Json  # the agent's
    lane: Lock | None
    results: dict[int, ToolResult] = attrs.Factory(dict)
    work: list[ToolWork] = attrs.Factory(list)
    jobs: list[Callable[[], Awaitable[None]]] = attrs.Factory(list)
    awaited: dict[str, tuple[str, int, Type]] = attrs.Factory(dict)  # by id: port, place, type

    def _set(self, place: int, content: Json, is_error: bool = False) -> None:
        self.results[place] = ToolResult(self.calls[place].id, content, is_error)
        self.work[place].end(self.results[place])

    def _add_job(self, place: int, job: Callable[..., Awaitable[None]], *args: object) -> None:
        self.jobs.append(partial(self.work[place].around, partial(job, place, *args)))

    def _within(self, path: str) -> Context:
        context = self.host.within(path, fresh=True)
        context.agent_input = (self.input,)
        return context

    async def start(self, place: int, tools: Mapping[str, AnyTool]) -> None:
        host, call = self.host, self.calls[place]
        if (tool := tools.get(call.name)) is None:
            known = ", ".join(tools) or "none"
            return self._set(
                place, f"unknown tool {preview(call.name)}; the tools are {known}", True
            )
        try:
            spec = tool.spec.input
            input = call.input if isinstance(spec, dict) else checker(spec)(call.input)
        except Misfit as misfit:
            return self._set(place, f"the arguments do not fit: {misfit}", True)
        if isinstance(tool, GuardedTool):
            if not await self._is_approved(call.name, input):
                return self._set(place, "the operator refused this call, so it did not run", True)
            tool = tool.inner
        # Also the id on the wires, where the model's own might meet another agent's.
        path = f"{host.path}/{tool.spec.name}"
        number = host.context.number(f"{path}[]")
        path = f"{path}[{number}]"
        if self.lane is not None and host in _OVERDUE and not await self._wait(self.lane, path):
            return self._set(place, f"{call.name} did not run, as an earlier call still runs", True)
        match tool:
            case ProcessTool():
                job = fresh_job(plan_of(tool.network), host, self._within(path), input)
                self._add_job(place, self._run_process, job)
            case FunctionTool():
                self._add_job(place, self._call_function, tool, path, input)
            case ServerTool():
                self._add_job(place, self._call_server, tool, path)
            case WiredTool():
                self.awaited[path] = "tool_in", place, tool.output
                await self._ask("tool_out", {"id": path, "name": call.name, "input": input})
            case OperatorTool():
                if "oitl_in" in host.inbox:
                    self.awaited[path] = "oitl_in", place, STRING
                else:
                    self._add_job(place, self._ask_operator, input["question"], number)
                await self._ask("oitl_out", {"id": path, **input})
        return None

    async def _is_approved(self, tool: str, input: Json) -> bool:
        """Asked before any job of the reply starts, so a run that waits has none under way."""
        host, path = self.host, f"{self.host.path}/approve"
        caller = Caller(host.within(path, fresh=False), "approve", path)
        question = Question(f"May {host.name} call {tool}?", BOOL, (input,), _is_approval=True)
        try:
            answer = await caller.call(question, host.context.number(f"{path}[]"))
            if not isinstance(answer, bool):
                raise RunError(f"an approval is true or false, not {preview(answer)}", "invalid")
        except RunError as error:
            blame(host, error)
            raise
        host.trail += caller.trail
        return answer

    async def _wait(self, lane: Lock, path: str) -> bool:
        """Whether the lane comes free in time. This is a call, so that a replay finds the same."""

        def comes_free(_: None) -> bool:
            if is_free := lane.acquire(timeout=min(self.host.state.model.timeout, TIMEOUT_MAX)):
                lane.release()
            return is_free

        caller = Caller(self._within(path), "wait", f"{path}/<wait>")
        if await caller.call(FunctionCall(comes_free, None, repeatable=True)):
            _OVERDUE.discard(self.host)
        return self.host not in _OVERDUE

    async def _ask(self, port: str, request: Json) -> None:
        """Send a request. Earlier answers may fill a buffer on its way, so take those meanwhile."""
        while answer := await self.host.emit_or(((port, request),), self.take_answer):
            self.accept(*answer)

    async def _run_process(self, place: int, job: Callable[[], Awaitable[Any]]) -> None:
        try:
            outputs = await job()
        except Suspended:
            raise
        except RunError as error:
            return self._fail(place, error)
        if len(outputs) != 1:
            return self._set(place, f"the tool gave {len(outputs)} results, not one", True)
        return self._set(place, outputs[0])

    async def _call_function(self, place: int, tool: FunctionTool, path: str, input: Json) -> None:
        caller = Caller(self._within(path), tool.spec.name, path)
        request = tool.function._request(input, caller.context)
        request.timeout, request._lane = self.host.state.model.timeout, self.lane
        has_ended = False
        try:
            self._set(place, await caller.call(request))
            has_ended = True
        except Suspended:
            raise
        except RunError as error:
            has_ended = error.reason != "timeout"
            self._fail(place, error)
        finally:
            if self.lane is not None and caller.site and not (has_ended or request.is_async):
                _OVERDUE.add(self.host)
        self.host.trail += caller.trail

    def _fail(self, place: int, error: RunError) -> None:
        """Tell the model. Nobody else would learn of an exception, so log it; a replay has none."""
        log, who = logging.getLogger("plumb"), (self.host, self.calls[place].name)
        if isinstance(error, FunctionFailed):
            message = "%s: the tool %s raised an exception, which goes to the model"
            log.warning(message, *who, exc_info=error.__cause__)
        elif error.reason == "timeout":
            log.warning("%s: the tool %s timed out, and may have had its effect", *who)
        elif error.reason == "invalid" and error._discreet:
            log.warning("%s: the tool %s failed: %s", *who, error)
        self._set(place, error._told(), True)

    async def _call_server(self, place: int, tool: ServerTool, path: str) -> None:
        caller = Caller(self.host.within(path, fresh=True), self.host.name, path)
        call = attrs.evolve(self.calls[place], name=tool.name)
        request = ServerCall(tool.server, call, tool.timeout, tool.spec.repeatable)
        try:
            result: ToolResult = await caller.call(request)
            self._set(place, result.content, result.is_error)
        except RunError as error:
            if not error.may_have_run:  # the server has failed, which no model can mend
                raise
            self._fail(place, error)
        self.host.trail += caller.trail

    async def _ask_operator(self, place: int, question: str, number: int) -> None:
        path = f"{self.host.path}/ask_operator"
        caller = Caller(self.host.within(path, fresh=False), "ask_operator", path)
        try:
            self._set(place, as_text(await caller.call(Question(question), number)))
        except RunError as error:
            blame(self.host, error)
            raise
        self.host.trail += caller.trail

    def take_answer(self, tx: Tx) -> tuple[str, Any, Origin]:
        inbox = self.host.inbox
        ports = [port for port in ("tool_in", "oitl_in") if port in inbox and inbox[port].size(tx)]
        tx.check(ports)
        answer, origin = inbox[ports[0]].take(tx)
        return ports[0], answer, origin

    def accept(self, port: str, answer: dict[str, Json], origin: Origin) -> None:
        """An answer with an unknown id is another agent's, or that of a cancelled turn."""
        if self.awaited.get(answer["id"], [None])[0] != port:
            return
        self.host.trail += origin.trail
        _, place, type = self.awaited.pop(answer["id"])
        content = answer["content" if port == "tool_in" else "answer"]
        try:
            failed = bool(answer.get("is_error"))
            self._set(place, content if failed else checker(type)(content), failed)
        except Misfit as misfit:
            self._set(place, f"the tool's result does not fit: {misfit}", True)
