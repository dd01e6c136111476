"""Questions at a terminal."""

import errno
import os
import pty
import sys

import pytest
import trio

import frontend
from kernel.errors import OperatorNeeded
from tests.frontend.cli.harness import plumb, spawn

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="relies on Linux's terminals")


def human(type):
    return f'let main : !json -> !({type}) = human {{ prompt: "Well?" }}'


class Person:
    def __init__(self, stream):
        self.type = stream.send_all
        self._stream = stream

    async def read(self, until=b"> "):
        seen = b""
        while not seen.endswith(until):
            seen += await self._stream.receive_some(1)
        return seen.decode(errors="replace")

    async def answer(self, *lines):
        """Type each line at a prompt, and return all that was shown."""
        seen = ""
        for line in lines:
            seen += await self.read()
            await self.type(line)
        return seen


@pytest.fixture(params=["linux", "macos"])
async def person(request, monkeypatch):
    """Sits at the terminal that this process takes for its own. macOS's kqueue refuses it."""
    ours, theirs = pty.openpty()
    real = os.open

    def open_(path, flags, *args, **kwargs):
        if path == "/dev/tty":
            path, flags = os.ttyname(theirs), flags | os.O_NOCTTY
        return real(path, flags, *args, **kwargs)

    def refusing(wait):
        async def waiter(fd):
            if isinstance(fd, int) and os.path.sameopenfile(fd, theirs):
                raise OSError(errno.EINVAL, "Invalid argument")
            await wait(fd)

        return waiter

    monkeypatch.setattr(os, "open", open_)
    if request.param == "macos":
        for name in "wait_readable", "wait_writable":
            monkeypatch.setattr(trio.lowlevel, name, refusing(getattr(trio.lowlevel, name)))
    async with trio.lowlevel.FdStream(ours) as stream:
        yield Person(stream)
    os.close(theirs)


async def converse(person, source, value, *lines, **options):
    outputs = []

    async def run():
        outputs.extend(await frontend.compile(source).call(value, **options))

    with trio.fail_after(30):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run)
            seen = await person.answer(*lines)
    return outputs, seen


@pytest.mark.parametrize(
    ("type", "typed", "value"),
    [
        ("bool", " Y ", True),
        ("bool", "no", False),
        ("string", ' "42" é', ' "42" é'),
        ("string", "", ""),
        ("string", "half\x04way", "halfway"),
        ("int | string", "42", 42),
        ('"yes" | "later"', "yes", "yes"),
        ("{n: int}", '{"n": 1, "extra": 2}', {"n": 1}),
    ],
)
async def test_an_answer_is_read_as_its_type_suggests(person, type, typed, value):
    outputs, _ = await converse(person, human(type), 0, typed.encode() + b"\n")
    assert outputs == [value]


async def test_a_misfit_is_explained_and_asked_again_without_limit(person):
    outputs, seen = await converse(person, human("int"), 0, *[b"many\n"] * 6, b"7\n")
    assert (outputs, seen.count("expected int"), seen.count("Well? [int]")) == ([7], 6, 1)


@pytest.mark.parametrize(("typed", "why"), [(b"\xff", "not UTF-8"), (b"x" * 5000, "4,095 bytes")])
async def test_an_answer_that_the_terminal_spoiled_is_asked_again(person, typed, why):
    outputs, seen = await converse(person, human("string"), 0, typed + b"\n", b"ok\n")
    assert outputs == ["ok"]
    assert why in seen


async def test_a_models_question_is_shown_as_text(person):
    call = {"name": "ask_operator", "input": {"question": "\x1b[2JWhich?"}}
    source = "let main : !string -> !string = agent { operator: true }"
    script = {"main": [{"$tools": [call]}, "done"]}
    outputs, seen = await converse(person, source, "go", b"this\n", script=script)
    assert outputs == ["done"]
    assert "\\u001b[2JWhich?" in seen


async def test_a_question_longer_than_the_terminals_buffer_is_shown_whole(person):
    outputs, seen = await converse(person, human("bool"), "~" * 20_000, b"y\n")
    assert (outputs, seen.count("~")) == ([True], 20_000)


async def test_ctrl_d_leaves_the_question_unanswered(person, nursery):
    nursery.start_soon(person.answer, b"\x04")
    with pytest.raises(OperatorNeeded, match="left unanswered"):
        await frontend.compile(human("bool")).call(0)


async def test_a_question_that_loses_a_race_is_withdrawn_with_its_half_typed_answer(
    person, nursery
):
    source = """
    let slow : !string -> !string = human { prompt: "First?" }
    let quick : !string -> !string = python { call: "unused:unused" }
    let last : !string -> !string = human { prompt: "Second?" }
    let main : !string -> !string = plumb(i, o) { i ; race(slow, quick) ; last ; o }"""

    async def quick(_):
        await person.answer(b"stale")
        await person.read(b"stale")
        nursery.start_soon(go_on)
        return "won"

    async def go_on():
        assert "withdrawn" in await person.answer(b"fresh\n")

    assert await frontend.compile(source).call("go", bind={"quick": quick}) == ["fresh"]


async def test_two_runs_ask_one_question_at_a_time(person):
    program, answers = frontend.compile(human("string")), {}

    async def run(name):
        answers[name] = await program.call(name)

    async with trio.open_nursery() as nursery:
        for name in "<a>", "<b>":
            nursery.start_soon(run, name)
        for _ in range(2):
            await person.type(
                b"<a>\n" if "<a>\r\nWell" in await person.read(b"?\r\n> ") else b"<b>\n"
            )
    assert answers == {"<a>": ["<a>"], "<b>": ["<b>"]}


def test_with_no_terminal_the_run_names_the_ways_on(program):
    with spawn("run", program(human("bool")), "--input", 1, start_new_session=True) as process:
        assert process.wait(30) == 3
        assert b"no terminal to ask at: run it at a terminal" in process.stderr.read()


def test_a_simulation_asks_nobody(program):
    result = plumb("run", program(human("bool")), "--input", 1, "--seed", 1, "--provider", "random")
    assert result.code == 3
    assert "leave out --seed" in result.err
