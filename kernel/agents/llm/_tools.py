"""A model's tools, and the serving of the calls in one reply."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Mapping
from contextlib import ExitStack
from functools import partial
from threading import TIMEOUT_MAX, Lock
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

import attrs

from ... import door, net
from ..._doors import FunctionFailed
from ..._providers import as_text
from ..._types import BOOL, STRING, Field, Json, Misfit, Record, Type, checker, preview
from ...door import Model, Question, Server, Tool, ToolCall, ToolResult, ToolWork
from ...errors import RunError, Suspended
from ...net import Caller, Context, Host, Origin, blame
from ...stm import Tx

_LANES: WeakKeyDictionary[Host, Lock] = WeakKeyDictionary()  # of agents whose calls run in order
_OVERDUE: WeakSet[Host] = WeakSet()  # those of them whose lane a thread may still hold


@attrs.frozen(eq=False, repr=False)
class AnyTool:
    spec: Tool
    is_guarded: bool = attrs.field(default=False, kw_only=True)  # the operator approves each call


@attrs.frozen(eq=False, repr=False)
class ProcessTool(AnyTool):
    network: net.Network


@attrs.frozen(eq=False, repr=False)
class FunctionTool(AnyTool):
    function: net.Function


@attrs.frozen(eq=False, repr=False)
class WiredTool(AnyTool):
    output: Type


@attrs.frozen(eq=False, repr=False)
class OperatorTool(AnyTool):
    spec: Tool = Tool(  # noqa: RUF009
        "ask_operator",
        "Ask the person who runs this program a question, and wait for the answer.",
        Record((Field("question", STRING),)),
    )


@attrs.frozen(eq=False, repr=False)
class ServerTool(AnyTool):
    server: Server
    name: str  # the server's own, where `spec` had to take another
    timeout: float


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
        for spec in await caller.call(door.ListTools(server, timeout)):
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
            tools[name] = attrs.evolve(tool, is_guarded=True)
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
    lane = None if at_once else _LANES.setdefault(host, Lock())
    results: list[ToolResult] = []
    for together in [calls] if at_once else zip(calls):
        results += await _Serving(host, input, lane).serve(together, tools)
    return tuple(results)


@attrs.define(eq=False, repr=False)
class _Serving:
    host: Host
    input: Json  # the agent's
    lane: Lock | None
    results: dict[ToolWork, ToolResult] = attrs.Factory(dict)
    jobs: list[Callable[[], Awaitable[None]]] = attrs.Factory(list)
    awaited: dict[str, tuple[str, ToolWork, Type]] = attrs.Factory(dict)  # by id, with its port

    async def serve(
        self, calls: tuple[ToolCall, ...], tools: Mapping[str, AnyTool]
    ) -> list[ToolResult]:
        host, works = self.host, []
        with ExitStack() as unanswered:
            for call in calls:
                tool = tools.get(call.name)
                work = ToolWork(host.name, host.path, call, tool.spec if tool else None)
                works.append(unanswered.enter_context(work))
                work.begin(host.context.events.instruments)
                if tool is None:
                    known = ", ".join(tools) or "none"
                    why = f"unknown tool {preview(call.name)}; the tools are {known}"
                    self._set(work, why, True)
                else:
                    await self._start(work, tool)
            await net.gather(host, self.jobs, len(self.jobs))
            while self.awaited:
                host.waits_for = f"an answer at {self.awaited[min(self.awaited)][0]}"
                self._accept(*await host.until(self._take_answer))
        return [self.results[work] for work in works]

    def _set(self, work: ToolWork, content: Json, is_error: bool = False) -> None:
        self.results[work] = ToolResult(work.call.id, content, is_error)
        work.end(self.results[work])

    def _add_job(self, work: ToolWork, job: Callable[..., Awaitable[None]], *args: object) -> None:
        self.jobs.append(partial(work.around, partial(job, work, *args)))

    def _within(self, path: str) -> Context:
        context = self.host.within(path, fresh=True)
        context.agent_input = (self.input,)
        return context

    async def _start(self, work: ToolWork, tool: AnyTool) -> None:
        host, call, spec = self.host, work.call, tool.spec.input
        try:
            input = call.input if isinstance(spec, dict) else checker(spec)(call.input)
        except Misfit as misfit:
            return self._set(work, f"the arguments do not fit: {misfit}", True)
        if tool.is_guarded and not await self._is_approved(call.name, input):
            return self._set(work, "the operator refused this call, so it did not run", True)
        # Also the id on the wires, where the model's own might meet another agent's.
        number = host.context.number(f"{host.path}/{call.name}[]")
        path = f"{host.path}/{call.name}[{number}]"
        if self.lane is not None and host in _OVERDUE and not await self._wait(self.lane, path):
            return self._set(work, f"{call.name} did not run, as an earlier call still runs", True)
        match tool:
            case ProcessTool():
                job = net.fresh_job(net.plan_of(tool.network), host, self._within(path), input)
                self._add_job(work, self._run_process, job)
            case FunctionTool():
                self._add_job(work, self._call_python, tool.function, path, input)
            case ServerTool():
                self._add_job(work, self._call_server, tool, path)
            case WiredTool():
                self.awaited[path] = "tool_in", work, tool.output
                await self._send("tool_out", {"id": path, "name": call.name, "input": input})
            case OperatorTool():
                if "oitl_in" in host.inbox:
                    self.awaited[path] = "oitl_in", work, STRING
                else:
                    self._add_job(work, self._ask_operator, input["question"], number)
                await self._send("oitl_out", {"id": path, **input})
        return None

    async def _is_approved(self, tool: str, input: Json) -> bool:
        """Asked before any job of the reply starts, so a run that waits has none under way."""
        host = self.host
        question = Question(f"May {host.name} call {tool}?", BOOL, (input,), _is_approval=True)
        answer = await self._ask("approve", question, host.context.number(f"{host.path}/approve[]"))
        if not isinstance(answer, bool):
            rule = f"{host}: an approval is true or false"
            raise RunError(f"{rule}, not {preview(answer)}", "invalid", _discreet=rule)
        return answer

    async def _ask_operator(self, work: ToolWork, question: str, number: int) -> None:
        self._set(work, as_text(await self._ask("ask_operator", Question(question), number)))

    async def _ask(self, name: str, question: Question, number: int) -> Json:
        path = f"{self.host.path}/{name}"
        caller = Caller(self.host.within(path, fresh=False), name, path)
        try:
            answer = await caller.call(question, number)
        except RunError as error:
            blame(self.host, error)
            raise
        self.host.trail += caller.trail
        return answer

    async def _wait(self, lane: Lock, path: str) -> bool:
        """Whether the lane comes free in time. This is a call, so that a replay finds the same."""

        def comes_free(_: None) -> bool:
            if is_free := lane.acquire(timeout=min(self.host.state.model.timeout, TIMEOUT_MAX)):
                lane.release()
            return is_free

        caller = Caller(self._within(path), "wait", f"{path}/<wait>")
        if await caller.call(door.FunctionCall(comes_free, None, repeatable=True)):
            _OVERDUE.discard(self.host)
        return self.host not in _OVERDUE

    async def _run_process(self, work: ToolWork, job: Callable[[], Awaitable[Any]]) -> None:
        try:
            outputs = await job()
        except RunError as error:
            return self._fail(work, error)
        if len(outputs) != 1:
            return self._set(work, f"the tool gave {len(outputs)} results, not one", True)
        return self._set(work, outputs[0])

    async def _call_python(self, work: ToolWork, fn: net.Function, path: str, input: Json) -> None:
        caller = Caller(self._within(path), work.call.name, path)
        request = fn._request(input, caller.context)
        request.timeout, request._lane = self.host.state.model.timeout, self.lane
        has_ended = False
        try:
            self._set(work, await caller.call(request))
            has_ended = True
        except RunError as error:
            self._fail(work, error)
            has_ended = error.reason != "timeout"
        finally:
            if self.lane is not None and caller.site and not (has_ended or request.is_async):
                _OVERDUE.add(self.host)
        self.host.trail += caller.trail

    async def _call_server(self, work: ToolWork, tool: ServerTool, path: str) -> None:
        caller = Caller(self.host.within(path, fresh=True), self.host.name, path)
        call = attrs.evolve(work.call, name=tool.name)
        request = door.ServerCall(tool.server, call, tool.timeout, tool.spec.repeatable)
        try:
            result: ToolResult = await caller.call(request)
            self._set(work, result.content, result.is_error)
        except RunError as error:
            if not error.may_have_run:  # the server has failed, which no model can mend
                raise
            self._fail(work, error)
        self.host.trail += caller.trail

    def _fail(self, work: ToolWork, error: RunError) -> None:
        """Tell the model. Nobody else would learn of an exception, so log it; a replay has none."""
        if isinstance(error, Suspended):
            raise error
        log, who = logging.getLogger("plumb"), (self.host, work.call.name)
        if isinstance(error, FunctionFailed):
            message = "%s: the tool %s raised an exception, which goes to the model"
            log.warning(message, *who, exc_info=error.__cause__)
        elif error.reason == "timeout":
            log.warning("%s: the tool %s timed out, and may have had its effect", *who)
        elif error.reason == "invalid" and error._discreet:
            log.warning("%s: the tool %s failed: %s", *who, error)
        self._set(work, error._told(), True)

    async def _send(self, port: str, request: Json) -> None:
        """Send a request. Earlier answers may fill a buffer on its way, so take those meanwhile."""
        while answer := await self.host.emit_or(((port, request),), self._take_answer):
            self._accept(*answer)

    def _take_answer(self, tx: Tx) -> tuple[str, Any, Origin]:
        inbox = self.host.inbox
        ports = [port for port in ("tool_in", "oitl_in") if port in inbox and inbox[port].size(tx)]
        tx.check(ports)
        answer, origin = inbox[ports[0]].take(tx)
        return ports[0], answer, origin

    def _accept(self, port: str, answer: dict[str, Json], origin: Origin) -> None:
        """An answer with an unknown id is another agent's, or that of a cancelled turn."""
        if self.awaited.get(answer["id"], [None])[0] != port:
            return
        self.host.trail += origin.trail
        _, work, type = self.awaited.pop(answer["id"])
        content = answer["content" if port == "tool_in" else "answer"]
        try:
            failed = bool(answer.get("is_error"))
            self._set(work, content if failed else checker(type)(content), failed)
        except Misfit as misfit:
            self._set(work, f"the tool's result does not fit: {misfit}", True)
