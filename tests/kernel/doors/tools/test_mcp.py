import json
import logging
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import trio

import frontend
from kernel._doors import mcp as servers
from tests.frontend.cli.harness import plumb
from tests.frontend.runtime.stages.playing import perform, use
from tests.kernel.journal.commands import sql
from tests.support.server import Say

HERE = Path(__file__).parent


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stdio(*args):
    return f"{{command: {json.dumps(sys.executable)}, args: {json.dumps([*map(str, args)])}}}"


def flaky(*args):
    return stdio("-I", "-S", HERE / "flaky_server.py", *args)


def agent(mcp, settings=""):
    return frontend.compile(f"let main : !string -> !string = agent {{ mcp: [{mcp}], {settings} }}")


def assert_gone(*pids):
    assert pids
    for pid in pids:
        with pytest.raises(ProcessLookupError):
            os.kill(int(pid), 0)


def started():
    return Path("pids").read_text().split()


async def call_through_both_providers(server, mcp):
    """Returns the pid of the one server that served them."""
    program = frontend.compile(f"""
    let a : !string -> !string = agent {{
      provider: "anthropic", endpoint: "{server.url}", mcp: [{mcp}] }}
    let b : !string -> !string = agent {{
      provider: "openai", endpoint: "{server.url}", model: "m", mcp: [{mcp}] }}
    let main : !string -> !string = plumb(i, o) {{ i ; a ; b ; o }}""")
    calls = ("math_add", {"a": 20, "b": 22}), ("pid", {}), ("math_add", {"a": "one"})
    server.answers += [Say(calls=calls, thinking="Add."), "done"] * 2
    run = await perform(program, ["x"])
    assert (run.values, server.refusals) == (["done"], [])
    _, claude, _, other = (request.body for request in server.requests)
    assert claude["tools"][0]["description"] == "Add two numbers."
    results = claude["messages"][-1]["content"]
    assert (results[0]["content"], results[2]["is_error"]) == ("42", True)
    assert [m["content"] for m in other["messages"][-3:-1]] == ["42", results[1]["content"]]
    return int(results[1]["content"])


async def test_a_server_on_stdio_serves_both_providers_and_ends_with_the_run(server):
    assert_gone(await call_through_both_providers(server, stdio(HERE / "real_server.py")))


async def test_a_server_on_http_serves_both_providers_and_its_death_is_an_error(server):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url, fd = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp", listener.fileno()
        argv = [sys.executable, HERE / "real_server.py", str(fd)]
        process = subprocess.Popen(argv, pass_fds=[fd])
    try:
        mcp = f'{{url: "{url}"}}'
        assert await call_through_both_providers(server, mcp) == process.pid
        run = await perform(agent(mcp, "timeout: 20"), ["x"], script={"main": [use(("die", {}))]})
        assert f"the MCP server {url} failed" in str(run.error)
    finally:
        process.kill()
        process.wait()


async def test_every_page_of_tools_is_listed_and_a_rejected_call_goes_back_to_the_model():
    script = {"main": [use(("greet", {}), ("reject", {}), ("greet", 1)), "done"]}
    run = await perform(agent(flaky()), ["x"], script=script)
    assert run.values == ["done"]
    results = ["hello", "n is missing", "the arguments must be an object"]
    assert run.calls("main", "tool_results")[1] == results


async def test_instances_share_a_server_and_a_tool_of_the_program_keeps_its_name():
    program = frontend.compile(f"""
    let own : !json -> !string = map("own")
    let greet : json -> string = tool {{ process: own }}
    let a : !string -> !string = agent {{ tools: [greet], mcp: [{flaky()}] }}
    let main : ![string] -> ![string] = each(a, jobs: 1)""")
    script = {"a": [use(("greet", {}), ("greet_", {})), "done"]}
    run = await perform(program, [["x", "y"]], script=script)
    assert run.calls("a", "tool_results") == [[], ["own", "hello"]] * 2
    assert len(started()) == 1


@pytest.mark.parametrize(
    ("args", "tool", "words"),
    [
        ((), "die", "failed: Connection closed; the call of die may have run"),
        (("exit",), "greet", "failed: Connection closed"),
        ((), "hang", "did not answer hang within the timeout of 1 s; the call may have run"),
        (("mute",), "greet", "did not start within 0.3 s"),
    ],
)
async def test_a_server_that_dies_or_hangs_is_named_and_does_not_outlive_the_run(
    args, tool, words, monkeypatch
):
    if "mute" in args:
        monkeypatch.setattr(servers, "_START_SECONDS", 0.3)
    settings = "timeout: 1" * (tool == "hang")
    run = await perform(agent(flaky(*args), settings), ["x"], script={"main": [use((tool, {}))]})
    assert "main: the MCP server" in str(run.error)
    assert words in str(run.error)
    assert_gone(*started())


async def test_a_cancelled_run_ends_its_server():
    script = {"main": ["ready", use(("hang", {}))]}
    with trio.CancelScope() as scope:
        async with agent(flaky()).open(script=script) as run:
            await run.inlet.send("x")
            await run.inlet.send("y")
            await run.outlet.receive()
            scope.cancel()
            await trio.sleep_forever()
    assert_gone(*started())


async def test_a_server_outlives_the_racer_that_started_it():
    program = frontend.compile(f"""
    let a : !string -> !string = agent {{ mcp: [{flaky()}] }}
    let b : !string -> !string = plumb(i, o) {{ i ; filter(. = "x") ; o }}
    let main : !string -> !string = race(a, b)""")
    run = await perform(program, ["x", "y"], script={"a": [use(("greet", {})), "done"]})
    assert (run.values, len(started())) == (["x", "done"], 1)


@pytest.mark.parametrize(
    ("mcp", "flags", "code", "words"),
    [
        ('{command: "./no-such-server"}', [], 3, "no-such-server failed: "),
        (stdio("-c", "print('hello')"), [], 3, "failed: Connection closed"),
        (flaky(), ["--seed", 1], 2, "MCP"),
    ],
    ids=["missing", "no server", "simulated"],
)
def test_a_server_that_cannot_be_started_is_a_clear_error(mcp, flags, code, words, monkeypatch):
    monkeypatch.setattr(logging.root, "handlers", [])  # as outside pytest
    Path("p.plumb").write_text(f"let main : !string -> !string = agent {{ mcp: [{mcp}] }}")
    Path("s.json").write_text('{"main": ["done"]}')
    result = plumb("run", "p.plumb", "--script", "s.json", "--input", "x", *flags)
    assert (result.code, result.out) == (code, "")
    assert words in result.err
    assert "Traceback" not in result.err


@pytest.mark.parametrize(
    ("hint", "settings", "calls"),
    [
        ("openWorldHint", "", 0),
        ("readOnlyHint", "", 1),
        ("idempotentHint", "", 1),
        ("openWorldHint", 'repeatable: ["greet"]', 1),
    ],
)
def test_an_interrupted_call_is_repeated_only_by_a_hint_or_the_programs_word(hint, settings, calls):
    program, script = agent(flaky(hint), settings), {"main": [use(("greet", {})), "done"]}
    with pytest.raises(frontend.BudgetSpent):
        program.call_sync("x", script=script, journal="j", max_calls=1)
    killed = "SELECT position FROM calls WHERE kind = 'tool'"
    sql("UPDATE calls SET status = 'started', result = NULL WHERE kind = 'tool'")
    sql(f"UPDATE runs SET cut = ({killed})")
    assert program.call_sync("x", script=script, journal="j") == ["done"]
    assert len(sql("SELECT * FROM calls WHERE kind = 'tool' AND status = 'done'")) == calls
    [(told,)] = sql("SELECT request FROM calls WHERE kind = 'model' ORDER BY id DESC LIMIT 1")
    assert ("hello" if calls else "greet on {} was interrupted, and may have run") in told


def test_a_repeatable_name_that_no_server_lists_fails_before_the_model_is_asked():
    with pytest.raises(frontend.RunError, match=r'`repeatable` names "great".* reject, greet'):
        agent(flaky(), 'repeatable: ["great"]').call_sync("x", script={})
