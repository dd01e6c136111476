import json
import subprocess
import sys
from pathlib import Path

import pytest
from opentelemetry import trace

import frontend
from kernel._doors import open_door
from kernel.agents.llm import model_agent
from kernel.door import events_of
from tests.frontend.runtime.stages.playing import ECHO, after, fail, perform, use
from tests.support.server import Say, Status

ALONE = "let main : !string -> !string = agent { ... }"
PAIR = """
let a : !string -> !string = agent { ... }
let b : !string -> !string = agent { ... }
"""
TOOLS = """
let inner : !string -> !string = agent { ... }
let helper : string -> string = tool { process: inner, description: "Helps." }
let wired : string -> string = tool { description: "Wired." }
let a : !string -> !string = agent { prompt: "SECRET", tools: [helper, wired], operator: true }
let main : !string -> !string = plumb(i, o) {
  i ; a ; o
  a@tool_out ; map({id, content: input}) ; a@tool_in
}"""
RUN = "invoke_workflow main"


def paths(spans):
    """Each span's name, after those of its ancestors."""
    by_id = {span.context.span_id: span for span in spans}

    def path(span):
        return f"{path(by_id[span.parent.span_id])} > {span.name}" if span.parent else span.name

    return sorted(map(path, spans))


def named(spans, name):
    return [span for span in spans if span.name == name]


def errors(spans):
    failed = [span for span in spans if not span.status.is_ok]
    return {span.name: span.attributes["error.type"] for span in failed}


def turn(parent, agent):
    return [f"{parent} > invoke_agent {agent}", f"{parent} > invoke_agent {agent} > chat script"]


async def test_a_real_call_has_one_client_span_with_its_usage(spans, server, provider, tmp_path):
    (tmp_path / "greet.plumb").write_text(ALONE)
    server.answers.append(Say("hello"))
    program = frontend.load(tmp_path / "greet.plumb")
    await program.call("hi", provider=provider, model="m", endpoint=server.url)
    chat, agent, run = spans()
    assert paths(spans())[-1] == "invoke_workflow greet > invoke_agent main > chat m"
    assert [span.kind.name for span in spans()] == ["CLIENT", "INTERNAL", "INTERNAL"]
    assert run.attributes["gen_ai.operation.name"] == "invoke_workflow"
    assert agent.attributes["gen_ai.agent.name"] == "main"
    said = chat.attributes
    assert (said["gen_ai.provider.name"], said["gen_ai.request.model"]) == (provider, "m")
    assert f"http://{said['server.address']}:{said['server.port']}" == server.url
    assert said["gen_ai.response.finish_reasons"] == ("stop",)
    assert min(said["gen_ai.usage.input_tokens"], said["gen_ai.usage.output_tokens"]) > 0


async def test_a_failed_request_fails_its_span_and_those_above(spans, server, provider):
    server.answers.append(Status(400))
    options = {"provider": provider, "model": "m", "endpoint": server.url}
    await perform(frontend.compile(ALONE), ["x"], **options)
    assert errors(spans()) == dict.fromkeys(["chat m", "invoke_agent main", RUN], "error")


async def test_a_function_as_a_tool_has_a_span_that_fails_with_it(spans):
    program = frontend.compile('let main : !int -> !int = agent { tools: ["nowhere:halve"] }')
    script = {"main": [{"$tools": [{"name": "halve", "input": {"n": "x"}}]}, 0]}
    await program.call(1, script=script, bind={"halve": lambda n: n / 2})
    assert f"{RUN} > invoke_agent main > execute_tool halve" in paths(spans())
    assert [*errors(spans())] == ["execute_tool halve"]


async def use_every_tool(**options):
    calls = [("helper", "SECRET"), ("wired", "SECRET"), ("ask_operator", {"question": "SECRET"})]
    script = {
        "a": [use(*calls, ("SECRET", 1)), "SECRET", {"$tools": [{"name": "wired", "input": 1}]}],
        "inner": ECHO,
        "ask_operator": ["SECRET"],
    }
    return await perform(frontend.compile(TOOLS), ["SECRET"] * 2, script=script, **options)


async def test_each_kind_of_tool_has_a_span_under_its_agent(spans):
    await use_every_tool()
    under = f"{RUN} > invoke_agent a > execute_tool"
    assert [path for path in paths(spans()) if path.startswith(under)] == [
        under,
        f"{under} ask_operator",
        f"{under} helper",
        *turn(f"{under} helper", "inner"),
        *[f"{under} wired"] * 2,
    ]
    assert [span.status.is_ok for span in named(spans(), "execute_tool wired")] == [True, False]
    assert errors(spans())["execute_tool"] == "tool_error"
    (helper,) = named(spans(), "execute_tool helper")
    assert helper.attributes["gen_ai.tool.description"] == "Helps."
    assert helper.attributes["gen_ai.tool.call.id"]


async def test_a_tool_of_an_mcp_server_has_a_span(spans, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    args = ["-I", "-S", str(Path(__file__).parents[3] / "kernel/doors/tools/flaky_server.py")]
    server = f"{{command: {json.dumps(sys.executable)}, args: {json.dumps(args)}}}"
    program = frontend.compile(f"let main : !string -> !string = agent {{ mcp: [{server}] }}")
    await program.call("x", script={"main": [use(("greet", {}), ("reject", {})), "done"]})
    assert f"{RUN} > invoke_agent main > execute_tool greet" in paths(spans())
    assert errors(spans())["execute_tool reject"] == "tool_error"


@pytest.mark.parametrize(
    ("variable", "option", "shown"),
    [
        ("", None, False),
        ("NO_CONTENT", None, False),
        ("true", False, False),
        ("True", None, True),
        ("SPAN_ONLY", None, True),
        ("", True, True),
    ],
)
async def test_there_is_no_content_unless_asked_for(spans, monkeypatch, variable, option, shown):
    monkeypatch.setenv("OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT", variable)
    await use_every_tool(span_content=option)
    assert any("SECRET" in span.to_json() for span in spans()) is shown
    assert any(span.status.description for span in spans()) is shown


async def test_content_is_the_conversation_in_order(spans):
    script = {"main": ["one", "two", use(("t", 1)), "three"]}
    await perform(frontend.compile(ALONE), ["a", "b", "c"], script=script, span_content=True)
    said = named(spans(), "chat script")[-1].attributes
    *talk, call, result = json.loads(said["gen_ai.input.messages"])
    assert [message["parts"][0]["content"] for message in talk] == ["a", "one", "b", "two", "c"]
    assert (call["role"], result["role"]) == ("assistant", "tool")
    assert call["parts"][0]["id"] == result["parts"][0]["id"]
    parts = [{"type": "text", "content": "three"}]
    answer = {"role": "assistant", "parts": parts, "finish_reason": "stop"}
    assert json.loads(said["gen_ai.output.messages"]) == [answer]


async def test_private_instances_keep_their_run_and_a_loser_has_not_failed(spans, autojump_clock):
    source = f"""{PAIR} let first : !string -> !string = race(a, b)
    let main : ![string] -> ![string] = each(first)"""
    await frontend.compile(source).call(["x", "y"], script={"a": [after(1)], "b": [after(2)]})
    assert paths(spans()) == sorted([RUN, *turn(RUN, "a") * 2, *turn(RUN, "b") * 2])
    assert not errors(spans())
    assert all(span.attributes["plumb.cancelled"] for span in named(spans(), "invoke_agent b"))


async def test_each_input_of_a_batch_is_a_run_with_its_own_outcome(spans, autojump_clock):
    script = {"main": [after(1)], "input[2]/main": [fail("timeout")]}
    await perform(frontend.compile(ALONE), ["x", "y", "z"], script=script, each=True)
    assert paths(spans()) == sorted([RUN, *turn(RUN, "main")] * 3)
    runs = {span.context.span_id: span.attributes for span in named(spans(), RUN)}
    for agent in named(spans(), "invoke_agent main"):
        assert agent.attributes["plumb.path"] == runs[agent.parent.span_id]["plumb.path"] + "/main"
    failures = {run["plumb.path"]: run.get("error.type") for run in runs.values()}
    assert failures == {"input[1]": None, "input[2]": "timeout", "input[3]": None}


def test_a_run_from_plain_code_lies_between_the_spans_of_its_caller_and_its_stages(spans):
    tracer = trace.get_tracer("app")

    def stage(value):
        tracer.start_span("inside").end()
        return value

    with tracer.start_as_current_span("request"):
        frontend.compile(ALONE).call_sync("x", bind={"main": stage})
    assert paths(spans())[-1] == f"request > {RUN} > invoke_agent main > inside"


async def test_an_open_run_is_no_parent_to_its_caller(spans):
    program = frontend.compile(ALONE)
    async with program.open(script={}), program.open(script={}):
        pass
    assert paths(spans()) == [RUN, RUN]


async def test_stuck_values_fail_the_run_even_if_the_caller_catches_that(spans):
    source = """let main : !int -> !(int, int) = plumb(i, o) {
      i ; (id * filter(. > 0)) ; barrier ; o }"""
    await perform(frontend.compile(source), [0])
    assert errors(spans()) == {RUN: "Stuck"}


async def test_a_call_that_the_budget_refuses_has_no_span(spans):
    await perform(frontend.compile(ALONE), ["x"], script={"main": ECHO}, max_calls=0)
    assert errors(spans()) == {RUN: "BudgetSpent", "invoke_agent main": "BudgetSpent"}
    assert len(spans()) == 2


async def test_a_call_that_the_journal_recalls_has_no_span(spans, tmp_path):
    program = frontend.compile(ALONE)
    for _ in range(2):
        assert await program.call("x", script={"main": ECHO}, journal=tmp_path / "j") == ["x"]
    assert (len(named(spans(), RUN)), len(named(spans(), "chat script"))) == (2, 1)


async def test_agents_outside_a_run_have_spans_too(spans):
    async with open_door(script={"solo": ECHO}) as door:
        await model_agent("solo", door=door).step((), "x")
    async with frontend.compile(ALONE).open_agent(script={"main": ECHO}) as agent:
        await agent.step(None, "x")
    assert [path for path in paths(spans()) if "chat" not in path] == [
        "invoke_agent solo",
        RUN,
        f"{RUN} > invoke_agent main",
    ]


async def test_a_simulated_run_has_none(spans):
    assert await frontend.compile(ALONE).call("x", script={"main": ECHO}, seed=1) == ["x"]
    assert not spans()


async def test_without_a_provider_no_door_is_added():
    async with open_door() as door:
        assert not events_of(door).instruments


def test_a_run_does_not_import_opentelemetry():
    code = f"""import sys, frontend
frontend.compile({ALONE!r}).call_sync("x", provider="random")
print([name for name in sys.modules if name.startswith("opentelemetry")])"""
    assert subprocess.check_output([sys.executable, "-c", code]) == b"[]\n"
