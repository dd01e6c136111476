import json
import signal
import sys
from pathlib import Path

import pytest
from mcp import Client, StdioServerParameters, stdio_client

from tests.frontend.cli.harness import plumb, spawn

ID = "let main : !int -> !int = id"
NOISY = """
import os, sys
print("at import")

def shout(text):
    print("in the stage")
    os.write(1, b"by descriptor\\n")
    return text.upper() + sys.stdin.read()
"""
HUGE = "type T0 = int " + " ".join(f"type T{n + 1} = (T{n}, T{n})" for n in range(40))


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def test_over_stdio_a_stage_can_neither_write_to_the_protocol_nor_read_it():
    Path("noisy.py").write_text(NOISY)
    Path("my shout.plumb").write_text("""
    let a : !string -> !string = agent { ... }
    let b : !string -> !string = python { call: "noisy:shout" }
    let main : !string -> !string = plumb(i, o) { i ; a ; b ; o }""")
    Path("s.json").write_text('{"a": ["$echo"]}')
    args = ["-m", "frontend", "mcp", "my shout.plumb", "--script", "s.json"]
    with open("err", "w") as err:
        process = StdioServerParameters(command=sys.executable, args=args)
        async with Client(stdio_client(process, errlog=err)) as client:
            result = await client.call_tool("my_shout", {"input": "café"})
            checked = await client.call_tool("check", {"source": ID})
    assert result.structured_content == {"outputs": ["CAFÉ"]}
    assert checked.structured_content["compiles"]
    assert Path("err").read_text() == "at import\nin the stage\nby descriptor\n"


def test_a_signal_ends_a_server_that_waits_for_its_client():
    with spawn("mcp") as process:
        process.stdin.write(b'{"jsonrpc": "2.0", "id": 1, "method": "ping"}\n')
        assert json.loads(process.stdout.readline())["id"] == 1
        process.send_signal(signal.SIGTERM)
        assert (process.wait(), process.stderr.read()) == (130, b"interrupted\n")


def test_the_server_ends_with_its_input():
    result = plumb("mcp")
    assert (result.code, result.out, result.err) == (0, "", "")


@pytest.mark.parametrize(
    ("source", "args", "code", "words"),
    [
        ("let main", [], 1, "error[syntax]"),
        ("let main : !string -> !string = agent { ... }", [], 2, "ANTHROPIC_API_KEY"),
        (ID, ["--script", "missing.json"], 2, "missing.json"),
        (ID, ["p.plumb"], 2, "already a tool named p"),
        (ID, ["check.plumb"], 2, "already a tool named check"),
        (f"{HUGE} let main : !T40 -> !int = map(1)", [], 2, "100,000 parts"),
    ],
    ids=["syntax", "key", "script", "twice", "check", "huge"],
)
def test_what_could_never_be_called_is_refused_at_the_start(source, args, code, words):
    Path("p.plumb").write_text(source)
    Path("check.plumb").write_text(ID)
    result = plumb("mcp", "p.plumb", *args)
    assert (result.code, result.out) == (code, "")
    assert words in result.err
