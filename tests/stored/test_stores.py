"""Journals and sessions of format 2, and caches of format 1, as commit 913a5b0 wrote them.

They are never recorded again. If one of these fails, users' files would fail in the same way.
"""

import socket
from pathlib import Path

import pytest

import frontend
from tests.frontend.cli.harness import plumb
from tests.stored.cases import CACHES, JOURNALS, SESSIONS, STORE, echoing
from tests.stored.observe import go_on, model_server, noted, read, take, unpack, write

RUNS = JOURNALS | SESSIONS
SCRIPT = echoing("a", "b")


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def restore(name):
    """Put a store and its program in the current folder, and return its case."""
    case = (RUNS | CACHES)[name]
    write(case.files)
    unpack(name)
    return case


def folder():
    return {path.name: path.read_bytes() for path in Path().iterdir()}


@pytest.mark.parametrize("name", RUNS)
def test_a_store_reads_as_it_did_with_no_other_file_and_is_not_changed(name):
    unpack(name)
    if name.endswith(".killed"):  # the first reader folds the write-ahead log into the file
        assert plumb("replay", STORE).values == noted(name)["read"]["replay"][1]
    before = folder()
    assert read() == noted(name)["read"]
    assert folder() == before


@pytest.mark.parametrize("name", [name for name, case in RUNS.items() if case.then])
def test_a_store_goes_on_as_it_did_and_makes_only_the_missing_calls(name):
    case = restore(name)
    if name == "zip-chat.finished":  # a new turn is in today's language: take the upgrade step
        write({"p.plumb": case.files["p.plumb"].replace("barrier", "barrier(arrival)")})
    assert go_on(case) == noted(name)["then"]


@pytest.mark.parametrize("name", [name for name in RUNS if name.endswith(".finished")])
def test_a_finished_store_replays_from_python(name):
    unpack(name)
    assert [0, frontend.Journal(STORE).replay()] == noted(name)["read"]["replay"]


@pytest.mark.parametrize("name", ["files-batch.killed", "zip.finished", "anthropic.finished"])
def test_a_store_is_shown_as_a_page(name):
    unpack(name)
    assert plumb("show", STORE, "--html", "page.html").code == 0
    assert "p.plumb" in Path("page.html").read_text()


@pytest.mark.parametrize(
    ("name", "value", "outputs"),
    [("total.finished", 3, [106]), ("control.finished", -2, [2, 3]), ("chat.killed", 2, [2])],
)
def test_a_session_takes_its_next_turn_from_python(name, value, outputs):
    restore(name)
    with frontend.load("p.plumb").session_sync(STORE, script=SCRIPT) as chat:
        assert chat.send(value) == outputs


def test_a_waiting_session_takes_its_answer_from_python():
    restore("chat.waiting")
    with frontend.load("p.plumb").session_sync(STORE, script=SCRIPT) as chat:
        [question] = chat.questions()
        assert question["value"] == 200
        assert chat.answer(question["id"], 150) == [150]
        assert chat.send(3) == [3]


def test_a_model_is_not_told_the_value_in_a_stored_failure():
    [step] = restore("misfit.stopped").made_by
    with model_server() as server:
        assert take(step, server.url, "--max-calls", 2)["exit"] == 0
    [request] = server.requests
    [result] = request.body["messages"][-1]["content"]
    assert result["content"] == "text (p.plumb:2): the function's result does not fit"


@pytest.mark.parametrize("name", CACHES)
def test_a_cache_answers_every_call_of_a_rerun(name, monkeypatch):
    # The endpoint is part of the key, and nothing listens there. A hit costs no budget.
    monkeypatch.setattr(socket.socket, "connect", lambda *_: pytest.fail("a request was made"))
    [step], notes = restore(name).then, noted(name)
    rerun = take(step, notes["endpoint"], "--max-calls", 0)
    if name == "equal.cache":  # it holds one sample for three equal inputs, and the first gets it
        assert (rerun["exit"], rerun["outputs"]) == (4, notes["outputs"][::2])
        return
    assert (rerun["exit"], rerun["calls"]) == (0, [])
    assert (rerun["outputs"], rerun["effects"]) == (notes["outputs"], notes["effects"])
