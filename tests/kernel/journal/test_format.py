"""Journals of each format, as they were first written. They are never recorded again.

If one of these fails, a change has altered which commits a run makes, or their paths. Users'
journals would fail in the same way, so undo the change, or give it a new format.
"""

import json
import shutil
from pathlib import Path

import pytest

import frontend
from kernel.journal import FORMAT
from tests.frontend.cli.harness import plumb
from tests.kernel.journal.commands import asked, sql
from tests.support.server import Server

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture(autouse=True)
def copies(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(FIXTURES, tmp_path / "fixtures"))


@pytest.mark.parametrize(("name", "code"), [("format-1", 3), ("local-model", 0)])
def test_a_journal_of_every_kind_of_commit_and_one_of_a_real_model_replay(name, code):
    before = Path(f"{name}.journal").read_bytes()
    replayed = plumb("replay", f"{name}.journal")
    assert (replayed.code, replayed.out) == (code, Path(f"{name}.jsonl").read_text("utf-8"))
    assert Path(f"{name}.journal").read_bytes() == before


def test_a_failed_run_of_format_1_resumes():
    flags = "--journal", "format-1.journal", "--script", "format-1.json"
    resumed = plumb("run", "format-1.plumb", *flags, "--trace", "trace", stdin="1\n2\n3\n")
    assert resumed.code == 0
    assert set(asked()) <= {3, 0}
    assert plumb("replay", "format-1.journal").out == resumed.out
    for number in 1, 2, 3:
        assert resumed.values.count({"n": number, "m": number}) == 1
        assert resumed.values.count([json.dumps(number), True]) == 1
    assert len(resumed.values) == 3 * 9 + 1  # and the telemetry of one reply that did not fit


def test_a_batch_of_format_1_that_waits_for_an_answer_and_a_budget_resumes():
    journal = "format-1-batch.journal"
    assert "line 4:" in plumb("replay", journal).err
    args = "run", "format-1-batch.plumb", "--each", "--journal", journal
    assert plumb(*args, stdin="1\n\n2\n3\n").code == 5
    for question in plumb("answer", journal).values:
        plumb("answer", journal, question["id"], "no")
    assert plumb(*args, stdin="1\n\n2\n3\n").values == [True, False, False]
    assert sql("SELECT count(*) FROM calls WHERE kind = 'model'", journal) == [(3,)]


def test_the_first_write_to_format_1_gives_it_the_tables_of_a_new_journal():
    plumb("run", "format-1-batch.plumb", "--journal", "j")
    flags = "--journal", "format-1.journal", "--script", "format-1.json"
    assert plumb("run", "format-1.plumb", *flags, stdin="1\n2\n3\n").code == 0
    assert sql("PRAGMA user_version") == [(3,)]
    for query in "SELECT sql FROM sqlite_master", "PRAGMA user_version", "PRAGMA application_id":
        assert sql(query) == sql(query, "format-1.journal")


def test_a_refused_resume_leaves_a_journal_in_format_1():
    assert plumb("run", "format-1-batch.plumb", "--journal", "format-1.journal").code == 2
    assert sql("PRAGMA user_version", "format-1.journal") == [(1,)]


def test_a_run_of_format_2_has_its_stop_and_its_charges():
    replayed = plumb("replay", "format-2.journal")
    assert (replayed.code, replayed.values) == (4, ["ONE"])
    assert "The run stopped at its budget" in plumb("show", "format-2.journal").out
    with Server("TWO") as server:
        flags = "--provider", "openai", "--model", "m", "--endpoint", server.url
        args = "run", "format-2.plumb", "--journal", "format-2.journal", *flags
        assert plumb(*args, "--max-tokens", 65).code == 4
        assert plumb(*args, "--max-calls", 2).values == ["ONE", "TWO"]
    assert sql("PRAGMA user_version", "format-2.journal") == [(3,)]


def test_a_batch_of_format_2_has_its_bad_line_its_outputs_and_its_assumed_charge():
    journal = "format-2-batch.journal"
    replayed = plumb("replay", journal)
    assert (replayed.code, replayed.values) == (2, ["ONE", "TWO"])
    assumed = {"requests": 1, "input_tokens": 76, "output_tokens": 100, "cost": None}
    reported = {"calls": 2, "input_tokens": 120, "output_tokens": 10, "cost": None}
    assert frontend.Journal(journal).usage() == {"main": reported | {"assumed": assumed}}
    sql("DELETE FROM commits", journal)
    with Server() as server:
        flags = "--provider", "openai", "--model", "m", "--endpoint", server.url
        args = "run", "format-2.plumb", "--each", "--journal", journal, *flags
        resumed = plumb(*args, stdin='"one"\n"two"\n')
    assert (resumed.code, resumed.out, server.requests) == (0, replayed.out, [])


def test_a_killed_run_of_format_3_has_its_key_and_its_interrupted_call():
    def keyed(value, call: frontend.Call):
        return call.key

    key = sql("SELECT key FROM calls WHERE key NOT NULL", "format-3.journal")[0][0]
    options = {"journal": "format-3.journal", "bind": {"keyed": keyed, "plain": str}}
    assert frontend.load("format-3.plumb").call_sync(1, **options) == [[key, "error"]]


def test_a_session_of_format_3_replays_and_goes_on_with_its_history_and_its_binding():
    verdicts = [{"score": n, "tags": ["x"] * (n - 1)} for n in (1, 2, 3)]
    assert [first for first, _ in frontend.Journal("format-3.session").replay()] == verdicts[:2]
    program = frontend.load("format-3-session.plumb")
    with program.session_sync("format-3.session", script={"judge": verdicts}) as chat:
        assert chat.send(3)[0][0] == verdicts[2]
    states = [json.loads(state) for (state,) in sql("SELECT state FROM runs", "format-3.session")]
    before, after = (state["agents"]["judge"] for state in states[1:])
    assert (after["exchanges"], after["binding"]) == ([0, 3], before["binding"])


@pytest.mark.parametrize("kind", ["journal", "session"])
def test_the_fixtures_of_the_present_format_have_the_tables_of_a_new_store(kind):
    Path("p.plumb").write_text("let main : !int -> !int = id")
    assert plumb("run", "p.plumb", f"--{kind}", "new", "--input", 1).code == 0
    for query in "SELECT sql FROM sqlite_master", "PRAGMA user_version", "PRAGMA application_id":
        assert sql(query, f"format-{FORMAT}.{kind}") == sql(query, "new")
