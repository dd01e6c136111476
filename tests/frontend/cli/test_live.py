"""What a terminal shows during a run, and what is left on it afterwards."""

import json
import os
import pty
import re
import select
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from frontend._runtime import RunSettings
from frontend.cli._live import open_view
from tests.frontend.cli.harness import plumb
from tests.support.server import Say, Server

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="relies on Linux's terminals")

AGENT = "let main : !string -> !string = agent { ... }"
GATE = """
let writer : !string -> !string = agent { ... }
let boss : !string -> !bool = human { prompt: "Send it?" }
let main : !string -> !bool = plumb(i, o) { i ; writer ; boss ; o }"""
# A session leader takes the first terminal that it opens for its own.
LOGIN = "import os, frontend.cli; os.open(os.ttyname(2), os.O_RDWR); frontend.cli.main()"


class Screen:
    """A terminal of endless height, which knows only the sequences that the view may use."""

    def __init__(self, descriptor):
        self.descriptor = descriptor
        self.raw = b""

    def type(self, text):
        os.write(self.descriptor, text.encode())

    def wait_for(self, pattern):
        while not re.search(pattern, self.text):
            assert self._read(), self.text

    def finish(self):
        while self._read():
            pass
        return self.text

    def _read(self):
        assert select.select([self.descriptor], [], [], 30)[0], self.text
        try:
            self.raw += os.read(self.descriptor, 1 << 16)
        except OSError:  # the other end has closed
            return False
        return True

    @property
    def text(self):
        lines, row, column, saved = [""], 0, 0, None
        for token in re.findall(
            r"(?s)\x1b\[[\d;?]*\w|\x1b\w|[^\x1b]", self.raw.decode(errors="ignore")
        ):
            if token in ("\n", "\x1bD", "\x1b[B"):
                row += 1
                lines += [""] * (row == len(lines))
            elif token == "\r":
                column = 0
            elif token == "\x1b7":
                saved = row, column
            elif token == "\x1b8":
                row, column = saved
            elif token in ("\x1b[K", "\x1b[J"):
                lines[row : None if token[-1] == "J" else row + 1] = [lines[row][:column]]
            elif up := re.fullmatch(r"\x1b\[(\d+)A", token):
                row -= int(up[1])
            elif len(token) == 1:
                lines[row] = lines[row][:column].ljust(column) + token + lines[row][column + 1 :]
                column += 1
            else:
                assert token.endswith("m"), token
        return re.sub(" +", " ", "\n".join(lines)).rstrip("\n")


@contextmanager
def at_terminal(*args, script=None, **streams):
    """Start `plumb run` with a controlling terminal, which has every stream not given."""
    if script is not None:
        Path("script").write_text(json.dumps(script))
        args += "--script", "script"
    ours, theirs = pty.openpty()
    with subprocess.Popen(
        [sys.executable, "-c", LOGIN, "run", *args],
        env={"TERM": "xterm", "OPENAI_API_KEY": "dummy"},
        start_new_session=True,
        **dict.fromkeys(["stdin", "stdout", "stderr"], theirs) | streams,
    ) as process:
        os.close(theirs)
        try:
            yield Screen(ours), process
        finally:
            process.kill()
            os.close(ours)


def test_results_and_warnings_survive_the_view_and_ctrl_c_leaves_a_summary(program):
    source = "let main : !{q: int} -> !string = agent { ... }"
    script = {"main": ["one", {"$after": 500, "reply": "never"}]}
    with at_terminal(program(source), script=script, stdin=subprocess.PIPE) as (screen, process):
        os.write(process.stdin.fileno(), b'{"q": 1}\n')
        screen.wait_for(r"main idle 1 \d+ \d+ ")
        os.write(process.stdin.fileno(), b'{"q": 2, "extra": 0}\n')
        screen.wait_for("main calling 2")
        screen.type("\x03")
        assert re.fullmatch(
            r'"one"\nwarning: .*extra\n\^C\nagent state .*\n'
            r"main cancelled 2 \d+\+ \d+\+ <?\$[\d.]+\+\nNo model was called.*\ninterrupted",
            screen.finish(),
        )
        assert process.wait(30) == 130


def test_the_instances_of_a_name_share_a_row_and_results_in_a_pipe_are_clean(program):
    source = """
    let worker : !int -> !int = agent { ... }
    let main : ![int] -> ![int] = each(worker)"""
    script = {"worker": [{"$after": 500, "reply": 0}]}
    args = program(source), "--input", "[1, 2, 3]"
    with at_terminal(*args, script=script, stdout=subprocess.PIPE) as (screen, process):
        screen.wait_for("worker calling ×3 3 unknown unknown unknown")
        screen.type("\x03")
        assert "worker cancelled 3 unknown unknown unknown" in screen.finish()
        assert process.stdout.read() == b""


def test_a_price_that_nobody_knows_is_shown_as_unknown(program):
    with Server(Say("hi")) as server:
        flags = "--provider", "openai", "--model", "homemade", "--endpoint", f"{server.url}/v1"
        with at_terminal(program(AGENT), "--input", "go", *flags) as (screen, _):
            assert re.search(r"\nmain idle 1 \d+ \d+ unknown$", screen.finish())


def test_a_simulated_run_has_a_summary_that_shows_who_gave_up(program):
    args = program("let main : !int -> !int = agent { ... }"), "--input", "1", "--seed", "1"
    with at_terminal(*args, script={"main": [{"$repeat": "no"}]}) as (screen, process):
        assert re.search(r"(?s)main failed 4 .*\nerror: .*gave up", screen.finish())
        assert process.wait(30) == 3


def test_a_program_with_no_agents_shows_nothing(program):
    with at_terminal(program("let main : !int -> !int = id"), "--input", "1") as (screen, _):
        screen.finish()
        assert screen.raw == b"1\r\n"


def test_a_pipe_gets_nothing_of_the_view(program):
    result = plumb("run", program(AGENT), "--input", "go", "--provider", "random")
    assert (result.code, result.err) == (0, "")


def test_a_chat_is_left_as_it_was_typed(program):
    with at_terminal(
        program(AGENT), "--text", script={"main": [{"$after": 0.3, "reply": "hi"}]}
    ) as (screen, _):
        screen.wait_for("> $")
        screen.type("hello\n")
        screen.wait_for("hi\n> $")
        screen.type("\x04")
        assert screen.finish().startswith("Ctrl-D ends the chat.\n> hello\nhi\n> ")
        assert screen.text.count(">") == 2
        assert screen.text.count("agent state") == 1


@pytest.mark.parametrize("session", [(), ("--session", "chat.db")])
def test_a_chat_shows_an_answer_as_it_is_written_and_only_once(program, session):
    with Server("Hello there.", Say("Once upon a time", mishap="hang")) as server:
        where = "--provider", "openai", "--model", "m", "--endpoint", f"{server.url}/v1"
        with at_terminal(program(AGENT), "--text", *where, *session) as (screen, _):
            screen.wait_for("> $")
            screen.type("hi\n")
            screen.wait_for("there.\n> $")
            screen.type("a story\n")
            screen.wait_for("Once upon a time")
            assert (
                screen.text
                == "Ctrl-D ends the chat.\n> hi\nHello there.\n> a story\nOnce upon a time"
            )


@pytest.mark.parametrize("piped", [True, False])
def test_an_answer_reaches_its_question_wherever_the_inputs_come_from(program, piped):
    streams = {"stdin": subprocess.PIPE} if piped else {}
    with at_terminal(program(GATE), "--provider", "random", **streams) as (screen, process):
        for answer, output in ("y", "true"), ("n", "false"):
            os.write(process.stdin.fileno() if piped else screen.descriptor, b'"go"\n')
            screen.wait_for(r"Send it\? \[y/n\]\n> $")
            screen.type(f"{answer}\n")
            screen.wait_for(f"\n> {answer}\n{output}")
        process.stdin.close() if piped else screen.type("\x04")
        assert screen.finish().count("writer idle") == 1
        assert process.wait(30) == 0


def test_ctrl_c_withdraws_a_question(program):
    with at_terminal(program(GATE), "--input", "go", "--provider", "random") as (screen, process):
        screen.wait_for("> $")
        screen.type("\x03")
        assert re.search("(?s)withdrawn.*interrupted$", screen.finish())
        assert process.wait(30) == 130


@pytest.mark.parametrize(("total", "end"), [(None, ""), (1200, ", of 1,200")])
def test_progress_is_shown_with_its_total_if_that_is_known(monkeypatch, capsys, total, end):
    monkeypatch.setattr(os, "isatty", lambda _: True)
    monkeypatch.setenv("TERM", "dumb")
    with open_view(RunSettings()) as view:
        view.progress(1000, 2, total)
    assert capsys.readouterr().err == f"\n1,000 done, 2 failed{end}\n"
