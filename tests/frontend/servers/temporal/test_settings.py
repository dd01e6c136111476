"""What a worker allows, and how both sides find the server."""

import shlex
import sys
from pathlib import Path

import pytest

from tests.frontend.cli.harness import plumb
from tests.support.cluster import free_port
from tests.support.server import Server

MCP_SERVER = Path(__file__).parents[3] / "kernel/doors/tools/real_server.py"
MCP = (
    f'agent {{ prompt: "Add.", mcp: [{{ command: "{sys.executable}", args: ["{MCP_SERVER}"] }}] }}'
)
PYTHON = 'python { call: "stages:double" }'
TOOL = 'agent { tools: ["stages:add"] }'
ADD = "def add(a: int, b: int):\n    open('sum', 'w').write(str(a + b))\n"


def write(stage):
    Path("p.plumb").write_text(f"let main : !int -> !int = {stage}")
    replies = '"main": [{"$tools": [{"name": "add", "input": {"a": 1, "b": 2}}]}, "$echo"]'
    Path("s.json").write_text("{" + replies * stage.startswith("agent") + "}")
    return "p.plumb", "--script", "s.json"


@pytest.mark.parametrize(
    ("stage", "flag"),
    [
        (PYTHON, "--allow-python stages:double"),
        (MCP, "--allow-mcp"),
        (TOOL, "--allow-python stages:add"),
        ('agent { client: "stages:client" }', "--allow-python stages:client"),
    ],
)
def test_a_worker_runs_no_code_that_its_flags_do_not_name(staffed, stage, flag):
    result = staffed.run(*write(stage), stdin="1\n2\n")
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert flag in result.err


def test_a_worker_sends_its_key_to_no_endpoint_that_its_flags_do_not_name(staffed):
    write('agent { prompt: "Count." }')
    with Server() as server:
        flags = "--provider", "openai", "--model", "m", "--endpoint", server.url
        result = staffed.run("p.plumb", *flags, stdin="1\n")
    assert (result.code, server.requests) == (2, [])
    assert f"--allow-endpoint {server.url}" in result.err


@pytest.mark.parametrize(
    "setting",
    [
        'api_key_env: "SPARE"',
        'mcp: [{ command: "x", env: ["SPARE"] }]',
        'mcp: [{ url: "http://127.0.0.1:9", api_key_env: "SPARE" }]',
    ],
)
def test_a_job_names_no_variable_that_the_workers_flags_do_not(staffed, setting):
    result = staffed.run(*write(f"agent {{ {setting} }}"), stdin="1\n")
    assert (result.code, result.out) == (2, "")
    assert "--allow-env SPARE" in result.err


def test_allowed_code_is_the_workers_own_and_in_its_namespace(cluster, tmp_path):
    (home := tmp_path / "worker").mkdir()
    (home / "stages.py").write_text("def double(n):\n    return 2 * n\n" + ADD)
    Path("stages.py").write_text("raise SystemExit('the submitter imports nothing')")
    other = "--namespace", "other"
    command = shlex.join([sys.executable, str(MCP_SERVER)])
    server = Server('{"value": 5}')
    allowed = "--allow-python", "stages:double", "--allow-mcp", command, "--allow-env", "SPARE"
    allowed += "--allow-python", "stages:add"
    with (
        server,
        cluster.worker(
            *other, *allowed, "--allow-endpoint", server.url, cwd=home, env={"SPARE": "sk-spare"}
        ),
    ):
        write(f'agent {{ endpoint: "{server.url}", api_key_env: "SPARE" }}')
        assert cluster.run("p.plumb", *other, stdin="4\n").values == [5]
        assert server.requests[0].headers["authorization"] == "Bearer sk-spare"
        assert cluster.run(*write(PYTHON), *other, stdin="4\n").values == [8]
        result = cluster.run(*write(MCP), *other, stdin="4\n")
        assert (result.code, result.values) == (0, [4])
        assert cluster.run(*write(TOOL), *other, stdin="4\n").values == [4]
    assert (home / "sum").read_text() == "3"


def test_an_unknown_namespace_is_named(cluster):
    for command in ["run", *write("id"), "--each"], ["worker"]:
        result = plumb(*command, *cluster.flags, "--namespace", "nowhere", stdin="1\n")
        assert (result.code, result.err.count("\n")) == (2, 1)
        assert "nowhere" in result.err


def test_a_batch_with_no_worker_says_so_and_waits(cluster):
    with cluster.submit(*write("id")) as submitter:
        submitter.stdin.write(b"7\n")
        warning = submitter.stderr.readline().decode()
        assert f"start `plumb worker {' '.join(cluster.flags)}`" in warning
        with cluster.worker():
            assert submitter.communicate(timeout=60)[0] == b"7\n"


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        ([], "add --each"),
        (["--each", "--journal", "j"], "does not go with --journal"),
        (["--each", "--trace", "t"], "does not go with --trace"),
        (["--each", "--seed", "1"], "does not go with --seed"),
        (["--each"], "cannot connect to Temporal at 127.0.0.1"),
    ],
)
def test_bad_settings_are_refused(flags, complaint):
    address = f"127.0.0.1:{free_port()}"
    result = plumb("run", *write("id"), "--temporal", address, *flags, stdin="1\n")
    assert (result.code, result.out) == (2, "")
    assert complaint in result.err
