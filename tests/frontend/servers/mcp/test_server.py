import json
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
import trio
from mcp import Client

from frontend._runtime import Compiled, RunSettings
from frontend._servers.mcp import check as _mcp_check
from frontend._servers.mcp.server import _CHECK as CHECK
from frontend._servers.mcp.server import make_server
from tests.frontend.runtime.stages.playing import use

ECHO = "let main : !string -> !string = agent { ... }"
ADD = "let main : !{a: int, b?: int} -> !int = map(a + (b ?? 0))"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@asynccontextmanager
async def serve(source=None, mode="auto", **options):
    """A client of a server whose program is the tool `p`."""
    programs = []
    if source is not None:
        Path("p.plumb").write_bytes(source.encode())
        programs.append(Compiled.load("p.plumb"))
    async with Client(make_server(programs, RunSettings.of(options)), mode=mode) as client:
        yield client


def text(result):
    return "\n".join(block.text for block in result.content)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_a_program_is_a_tool_with_schemas_from_its_types(mode):
    async with serve(ADD, mode) as client:
        check, tool = (await client.list_tools()).tools
        result = await client.call_tool("p", {"a": 20, "b": 22})
    assert (check.name, tool.name) == ("check", "p")
    integer = {"type": "integer"}
    assert tool.input_schema["properties"] == {"a": integer, "b": integer}
    assert tool.input_schema["required"] == ["a"]
    assert tool.output_schema["properties"] == {"outputs": {"type": "array", "items": integer}}
    assert not result.is_error
    assert result.structured_content == json.loads(text(result)) == {"outputs": [42]}


async def test_a_client_gives_a_file_as_a_url_and_never_as_a_path():
    async with serve("let main : !{ doc: file } -> !file = map(doc)") as client:
        named = await client.call_tool("p", {"doc": "p.plumb"})
        sent = await client.call_tool("p", {"doc": "data:,tea"})
    assert (named.is_error, "give a data: URL" in text(named)) == (True, True)
    shown = {"name": "file.txt", "media_type": "text/plain", "size": 3}
    assert sent.structured_content == {"outputs": [shown]}


@pytest.mark.parametrize(
    ("type", "value"),
    [
        ("string", "é"),
        ("unit", None),
        ("json", {"input": 1}),
        ("(int, [bool])", [1, [True]]),
        ("{a: int} | {b: int}", {"b": 1}),
    ],
)
async def test_an_input_that_is_no_record_is_wrapped(type, value):
    async with serve(f"type T = {type}  let main : !T -> !T = id") as client:
        assert (await client.list_tools()).tools[1].input_schema["required"] == ["input"]
        result = await client.call_tool("p", {"input": value})
    assert result.structured_content == {"outputs": [value]}


@pytest.mark.parametrize(
    ("opening", "description"),
    [
        ("# Adds.\n#\n#   Twice.\n\n# Not this.\n", "Adds.\n\n  Twice."),
        ("\ufeff\r\n# Adds.\r\n# Well.\r\n", "Adds.\nWell."),
        ("#!/usr/bin/env -S plumb run\n## Adds.\n", "Adds."),
        ("(* Adds.\n   Well. *) (* Not this. *)", "Adds.\nWell."),
        ("#!/usr/bin/env -S plumb run\n", "Run the program p, from {a: int, b?: int} to int."),
        ("", "Run the program p, from {a: int, b?: int} to int."),
    ],
)
async def test_the_opening_comment_is_the_description(opening, description):
    async with serve(f"{opening}{ADD}  # Nor this.") as client:
        assert (await client.list_tools()).tools[1].description == description


async def test_bad_calls_are_tool_errors_that_say_what_to_mend():
    async with serve(ADD) as client:
        misfit = await client.call_tool("p", {"a": "one"})
        unknown = await client.call_tool("q")
        misspelt = await client.call_tool("p", {"a": 1, "bb": 2})
    assert (misfit.is_error, unknown.is_error, misspelt.is_error) == (True, True, False)
    assert "expected int" in text(misfit)
    assert "check, p" in text(unknown)
    assert "bb" in text(misspelt)


async def test_each_call_is_a_fresh_run_with_its_own_budget():
    async with serve(ECHO, script={"main": ["first", "second"]}, max_calls=1) as client:
        results = [await client.call_tool("p", {"input": "x"}) for _ in range(2)]
    assert [result.structured_content for result in results] == [{"outputs": ["first"]}] * 2


async def test_a_failure_is_a_tool_error_that_keeps_the_finished_outputs():
    source = """let a : !string -> !string = agent { ... }
    let main : !string -> !string = plumb(i, o) { i ; a ; o   a ; a }"""
    async with serve(source, script={"a": ["one", "two", "three"]}, max_calls=2) as client:
        result = await client.call_tool("p", {"input": "x"})
    assert (result.is_error, result.structured_content) == (True, {"outputs": ["one", "two"]})
    assert "--max-calls 2" in text(result)
    assert '"two"' in text(result)


@pytest.mark.parametrize("mode", ["auto", "legacy"])
async def test_progress_is_reported_while_a_call_waits_and_when_it_ends(mode, autojump_clock):
    reports = []

    async def note(progress, total, message):
        reports.append((progress, message))

    source = "let a : !string -> !string = agent { ... }\n"
    source += "let main : !string -> !string = plumb(i, o) { i ; a ; b ; o }\n"
    source += "let b : !string -> !string = agent { ... }"
    slow = [{"$after": 3, "reply": "x"}]
    async with serve(source, mode, script={"a": slow, "b": slow}) as client:
        await client.call_tool("p", {"input": "go"}, progress_callback=note)
    assert [number for number, _ in reports] == [*range(1, len(reports) + 1)]
    assert reports[0][1] == "model calls finished: 0; waiting for a"
    assert "model calls finished: 1; waiting for b" in dict(reports).values()


async def test_a_cancelled_call_cancels_its_run_and_no_other():
    started, stopped = trio.Event(), trio.Event()

    async def stage(value):
        if value == "hang":
            started.set()
            try:
                await trio.sleep_forever()
            finally:
                stopped.set()
        return value

    async with serve(ECHO, "legacy", bind={"main": stage}) as client:
        async with trio.open_nursery() as nursery:
            nursery.start_soon(client.call_tool, "p", {"input": "hang"})
            await started.wait()
            result = await client.call_tool("p", {"input": "x"})
            nursery.cancel_scope.cancel()
        await stopped.wait()
    assert result.structured_content == {"outputs": ["x"]}


@pytest.mark.parametrize(
    ("body", "script"),
    [
        ('human { prompt: "Well?" }', None),
        ("agent { operator: true }", {"main": [use(("ask_operator", {"question": "Well?"}))]}),
    ],
)
async def test_a_question_fails_the_call_and_never_reaches_the_terminal(body, script):
    async with serve(f"let main : !string -> !string = {body}", script=script) as client:
        result = await client.call_tool("p", {"input": "x"})
    assert result.is_error
    assert "a server has no terminal" in text(result)


async def test_the_example_that_check_teaches_has_no_diagnostics():
    async with serve() as client:
        result = await client.call_tool("check", {"source": "\ufeff" + CHECK.split("\n\n")[1]})
    assert result.structured_content == {"compiles": True, "diagnostics": []}


async def test_the_other_forms_that_check_teaches_compile():
    source = """use patterns
    type R = { xs: [int] }
    let total : !R -> !int = map(if length(xs) > 0 then sum([...xs, 1]) else fail("empty"))
    let judge : !int -> !bool = agent { message: f"Is {.} odd?", tools: [total] }
    let main : !R -> !{ ...R, passed: bool } =
      with(poll: map(xs[:3]) ; patterns.vote(judge)) ; map({ ..., passed: poll.passed })"""
    async with serve() as client:
        assert text(await client.call_tool("check", {"source": source})) == "The program compiles."


async def test_check_gives_diagnostics_as_data_and_as_text_up_to_a_limit():
    source = "let main : !int -> !string = id\n"
    source += "".join(f"type T{n} = strng\n" for n in range(60))
    async with serve() as client:
        result = await client.call_tool("check", {"source": source})
    found = result.structured_content["diagnostics"]
    assert (result.is_error, result.structured_content["compiles"], len(found)) == (
        False,
        False,
        50,
    )
    assert (found[-1]["code"], found[-1]["hint"]) == ("unknown-name", "did you mean `string`?")
    assert "<source>:2:11: error[unknown-name]" in text(result)
    assert "the first 50 of 6" in text(result)


async def test_check_reads_no_file_and_imports_nothing():
    Path("lib.plumb").write_text("let secret : !int -> !int = id")
    for module in "stage", "frontend":
        Path(f"{module}.py").write_text("open('imported', 'w').close()")
    python = 'let main : !int -> !int = python { call: "stage:f" }'
    async with serve() as client:
        used = await client.call_tool("check", {"source": f'use "lib.plumb"\n{python}'})
        alone = await client.call_tool("check", {"source": python})
    assert "cannot `use`" in text(used)
    assert alone.structured_content["compiles"]
    assert not Path("imported").exists()


async def test_source_past_the_limit_is_refused():
    async with serve() as client:
        result = await client.call_tool("check", {"source": "é" * (2**21 + 1)})
    assert (result.is_error, text(result)) == (True, "error: the arguments pass the limit of 4 MiB")


@pytest.fixture
def endless_check(tmp_path, monkeypatch):
    """A checker that never ends. It writes its pid to the descriptor that this gives."""
    os.mkfifo("pid")
    Path("python").write_text("#!/bin/sh\necho $$ > pid\nexec sleep 600\n")
    Path("python").chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    return os.open("pid", os.O_RDWR)


async def test_a_long_check_holds_up_no_call_and_ends_when_it_is_cancelled(endless_check):
    async with (
        trio.lowlevel.FdStream(endless_check) as pids,
        serve(ADD) as client,
        trio.open_nursery() as nursery,
    ):
        nursery.start_soon(client.call_tool, "check", {"source": ""})
        pid = int(await pids.receive_some())
        result = await client.call_tool("p", {"a": 1})
        nursery.cancel_scope.cancel()
    assert result.structured_content == {"outputs": [1]}
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


async def test_a_check_has_a_time_limit(monkeypatch):
    monkeypatch.setattr(_mcp_check, "_SECONDS", 0)
    async with serve() as client:
        result = await client.call_tool("check", {"source": ADD})
    assert result.is_error
    assert "limit of 0 s" in text(result)


async def test_only_names_that_providers_take_are_listed():
    source = 'let main : !{"First name": string} -> !json = map(.)'
    async with serve(source) as client:
        _, tool = (await client.list_tools()).tools
        result = await client.call_tool("p", {"First_name": "Ada"})
    assert tool.input_schema["required"] == [*tool.input_schema["properties"]] == ["First_name"]
    assert result.structured_content == {"outputs": [{"First name": "Ada"}]}
