"""Batches that the first release left on a server go on, and pay for nothing twice."""

import asyncio
import os
from contextlib import chdir
from pathlib import Path

import pytest

from frontend._servers.temporal.workflow import digest
from tests.frontend.cli.harness import plumb

from .conftest import Cluster
from .release import restore, run_release

FILES = {
    "echo.plumb": 'let main : !int -> !int = agent { prompt: "Say it again.", max_tokens: 50 }',
    "ask.plumb": """
let draft : !int -> !int = agent { prompt: "Guess.", provider: "random" }
let ask   : !int -> !int = human { prompt: "How much?" }
let check : !int -> !int = agent { prompt: "Check.", provider: "random" }
let main : !int -> !int = plumb(input, output) {
  input ; draft ; ask ; output
  ask ; check ; filter(. != .) ; output
}
""",
    "echo.json": '{"main": ["$echo"]}',
}
ECHO = "echo.plumb", "--script", "echo.json", "--jobs", 1, "--batch"
ASK = "ask.plumb", "--batch"
FOUR = "1\n2\n3\n4\n"
BATCHES = [
    ([*ECHO, "free"], "1\n2\n"),
    ([*ECHO, "paid", "--max-calls", 2], "1\n2\n"),
    ([*ECHO, "calls", "--max-calls", 2], FOUR),
    ([*ECHO, "tokens", "--max-tokens", 15], FOUR),
    ([*ASK, "free"], "7\n"),
    ([*ASK, "paid", "--max-calls", 1], "8\n"),
]


def write_files():
    for name, text in FILES.items():
        Path(name).write_text(text)


@pytest.fixture(scope="module")
def stored(address, tmp_path_factory):
    cluster = Cluster(address, "first-release")
    with chdir(tmp_path_factory.mktemp("release")):
        if checkout := os.environ.get("PLUMB_RELEASE"):
            write_files()
            run_release(checkout, cluster, BATCHES)
        else:
            asyncio.run(restore(cluster))
    with cluster.worker():
        yield cluster


@pytest.fixture
def old(stored, _in_a_fresh_folder):
    write_files()
    return stored


def answer(cluster, value, text):
    listings = (plumb("answer", *cluster.flags).values for _ in range(1000))
    id = next(q["id"] for listing in listings for q in listing if digest(value) in q["id"])
    assert plumb("answer", *cluster.flags, id, text).code == 0


@pytest.mark.parametrize("name", ["free", "paid"])
def test_a_finished_batch_gives_its_outputs_with_no_call(old, name):
    again = old.run(*ECHO, name, "--max-calls", 0, stdin="1\n2\n")
    assert (again.code, again.values) == (0, [1, 2])


def test_the_calls_of_a_stopped_batch_are_still_counted(old):
    short = old.run(*ECHO, "calls", "--max-calls", 3, stdin=FOUR)
    assert (short.code, short.values) == (4, [1, 2, 3])
    assert old.run(*ECHO, "calls", "--max-calls", 3, stdin=FOUR).code == 4
    whole = old.run(*ECHO, "calls", "--max-calls", 4, stdin=FOUR)
    assert (whole.code, whole.out) == (0, FOUR)


def test_the_tokens_of_a_stopped_batch_are_still_counted(old):
    local = plumb("run", *ECHO[:-1], "--each", "--max-tokens", 15, stdin=FOUR)
    same = old.run(*ECHO, "tokens", "--max-tokens", 15, stdin=FOUR)
    assert 0 < len(local.values) < 4
    assert (same.code, same.values) == (4, local.values)
    assert same.err.splitlines()[0] == local.err.splitlines()[0]  # it says how many are used
    assert old.run(*ECHO, "tokens", "--max-tokens", 500, stdin=FOUR).out == FOUR


def test_a_waiting_input_takes_its_answer(old):
    answer(old, 7, "70")
    assert old.run(*ASK, "free", stdin="7\n").values == [70]


def test_a_waiting_input_keeps_its_reply_and_its_account(old):
    answer(old, 8, "80")
    assert old.run(*ASK, "paid", "--max-calls", 1, stdin="8\n").code == 4
    assert old.run(*ASK, "paid", "--max-calls", 2, stdin="8\n").values == [80]
