"""What only a real process shows: pipes, terminals, signals and memory."""

import os
import pty
import signal
import sys
from pathlib import Path

import pytest

from tests.frontend.cli.harness import spawn
from tests.support.server import Say, Server, Status

NUMBERS = "let main : !int -> !number = map(6 / .)"
# "echo" comes straight back, and all else goes to a model.
ASKING = """
let ask : !string -> !string = agent { ... }
let main : !string -> !string = plumb(input, output) {
  input ; filter(. != "echo") ; ask ; output
  input ; filter(. = "echo") ; output
}"""


def ask(server):
    return "--provider", "openai", "--model", "m", "--endpoint", f"{server.url}/v1", "--text"


def test_each_line_is_answered_as_it_comes_and_a_failure_needs_no_more_input(program):
    with spawn("run", program(NUMBERS)) as process:
        for line, answer in (b"1\n", b"6\n"), (b"2\n", b"3\n"):
            process.stdin.write(line)
            assert process.stdout.readline() == answer
        process.stdin.write(b"0\n")
        assert process.wait(30) == 3
        assert b"p.plumb:1" in process.stderr.read()


def test_ctrl_c_ends_an_open_request_and_keeps_what_was_finished(program):
    with (
        Server("done", Say("never", mishap="hang")) as server,
        spawn("run", program(ASKING), *ask(server)) as process,
    ):
        process.stdin.write(b"one\ntwo\n")
        server.wait_until(lambda: len(server.requests) == 2)
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 130
        assert (process.stdout.read(), process.stderr.read()) == (b"done\n", b"interrupted\n")
        server.wait_until(lambda: server.open == 0)


def test_a_closed_pipe_ends_an_open_request_in_silence(program):
    with (
        Server(Say("never", mishap="hang")) as server,
        spawn("run", program(ASKING), *ask(server)) as process,
    ):
        process.stdin.write(b"one\n")
        server.wait_until(lambda: server.open == 1)
        process.stdout.close()
        process.stdin.write(b"echo\n")
        assert (process.wait(30), process.stderr.read()) == (0, b"")
        server.wait_until(lambda: server.open == 0)


def test_one_agents_failure_ends_anothers_open_request(program):
    source = """
    let slow : !string -> !string = agent { prompt: "slow" }
    let doomed : !string -> !string = agent { prompt: "doomed" }
    let main : !string -> !string = plumb(i, o) { i ; (slow * doomed * id) ; merge ; o }"""

    def respond(request):
        if request.body["messages"][0]["content"].startswith("slow"):
            return Say("never", mishap="hang")
        server.wait_until(lambda: server.open == 2)
        return Status(400, "no such luck")

    with Server(respond=respond) as server, spawn("run", program(source), *ask(server)) as process:
        process.stdin.write(b"kept\n")
        assert (process.wait(30), process.stdout.read()) == (3, b"kept\n")
        assert b"doomed" in process.stderr.read()
        server.wait_until(lambda: server.open == 0)


def test_sigterm_during_a_blocked_write_leaves_whole_lines(program):
    source = "let main : !string -> !string = plumb(i, o) { i ; (id * id) ; merge ; o }"
    line = b'"' + b"x" * 300_000 + b'"\n'
    with (
        spawn("run", program(source)) as process,
        open(process.stdin.fileno(), "wb", closefd=False) as stdin,
    ):
        stdin.write(line)
        stdin.flush()
        first = process.stdout.read(1)
        process.terminate()
        assert first + process.stdout.read() == line * 2
        assert process.wait(30) == 130


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs a device that is always full")
def test_a_full_disk_is_an_error(program):
    with (
        open("/dev/full", "wb") as full,
        spawn("run", program(NUMBERS), "--input", 1, stdout=full) as process,
    ):
        assert process.wait(30) == 3
        assert process.stderr.read().startswith(b"error: cannot write the output")


def test_a_chat_prompts_after_each_answer_and_shows_control_characters_as_text(program):
    Path("script").write_text('{"main": [{"$after": 0.02, "reply": "\\u001b[2Jhi"}]}')
    args = program("let main : !string -> !string = agent { ... }"), "--text", "--script", "script"
    ours, theirs = pty.openpty()

    def until_prompt():
        seen = b""
        while not seen.endswith(b"> "):
            seen += screen.read(1)
        return seen

    with (
        open(ours, "r+b", buffering=0) as screen,
        open(theirs, "r+b", buffering=0) as terminal,
        spawn("run", *args, stdin=terminal, stdout=terminal, stderr=terminal) as process,
    ):
        until_prompt()
        screen.write(b"hello\n")
        assert until_prompt() == b"hello\r\n\\u001b[2Jhi\r\n> "
        assert os.get_blocking(theirs)
        screen.write(b"\x04")
        assert process.wait(30) == 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads peak memory from /proc")
def test_a_million_lines_pass_a_slow_reader_in_under_100_mb(program):
    source = """let main : !{n: int} -> !{n: int, twice: int} = plumb(input, output) {
      input ; filter(n % 10 != 0) ; map({n, twice: n * 2}) ; output }"""
    with open("input", "wb") as file:
        file.writelines(b'{"n": %d}\n' % n for n in range(1_000_000))
    with open("input", "rb") as file, spawn("run", program(source), stdin=file) as process:
        count = read = 0
        while chunk := process.stdout.read(4096):
            count += chunk.count(b"\n")
            read += len(chunk)
            # The run is never far ahead of its reader, so memory holds however slow that is.
            assert os.lseek(file.fileno(), 0, os.SEEK_CUR) < read + 1_000_000
            if count < 890_000:  # more than a pipe holds is still to come, so the process lives
                status = Path(f"/proc/{process.pid}/status").read_text()
        assert (process.wait(30), count) == (0, 900_000)
    assert int(status.partition("VmHWM:")[2].split()[0]) * 1024 < 100_000_000
