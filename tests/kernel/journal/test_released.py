"""Journals that the first release wrote: finished, killed, or stopped by a budget.

They are never recorded again. If one of these fails, a change has altered which commits a run
makes, or their paths, and users' journals would fail in the same way.
"""

import gzip
import json
from collections import Counter
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.frontend.cli.harness import plumb
from tests.kernel.journal.commands import sql
from tests.kernel.journal.released.cases import CASES

RELEASED = Path(__file__).parent / "released"
JOURNALS = [
    f"{name}.{ending}"
    for name, case in CASES.items()
    for ending in ["finished", "killed", *["stopped"] * bool(case.stopped_by)]
]
FINISHED_CALLS = (
    "SELECT id, run, path, number, position, kind, name, model, request, started, seconds, result, "
    "spoilt FROM calls WHERE status = 'done' ORDER BY id"
)


@pytest.fixture(params=JOURNALS)
def old(request, tmp_path, monkeypatch):
    """Puts a copy of the journal in `j`, and gives what the release made of it."""
    monkeypatch.chdir(tmp_path)
    name, ending = request.param.split(".")
    data = gzip.decompress((RELEASED / f"{request.param}.journal.gz").read_bytes())
    Path("j").write_bytes(data)
    facts = json.loads((RELEASED / f"{request.param}.json").read_text())
    return SimpleNamespace(case=CASES[name], ending=ending, data=data, **facts)


def resume(old, tick, *flags):
    """Return the outputs, and each model call that was made."""
    before = sql(FINISHED_CALLS)
    resumed = plumb(*old.case.command(tick), "--trace", "trace", *flags, stdin=old.case.stdin)
    assert resumed.code == 0, resumed.err
    assert [row for row in sql(FINISHED_CALLS) if row in before] == before
    replayed = plumb("replay", "j")
    assert (replayed.code, replayed.out) == (0, resumed.out)
    events = map(json.loads, Path("trace").read_text().splitlines())
    calls = sorted(f"{e['path']} {e['input']}" for e in events if e["event"] == "call")
    return resumed.out.splitlines(), calls


def test_a_released_journal_replays_its_outputs_in_order(old):
    replayed = plumb("replay", "j")
    assert replayed.out.splitlines() == old.replayed
    assert replayed.code == {"finished": 0, "killed": 3, "stopped": 4}[old.ending], replayed.err
    assert Path("j").read_bytes() == old.data


def test_a_released_journal_shows_its_usage_and_the_ancestry_of_its_last_output(old):
    table = plumb("show", "j").out.splitlines()
    assert [" ".join(row.split()[:4]) for row in table[1:]] == old.usage
    assert plumb("show", "j", "--why", len(old.replayed)).out.splitlines() == old.why


def test_a_released_journal_resumes_in_the_simulator_and_makes_only_the_missing_calls(old):
    assert resume(old, 1, "--seed", 7) == (old.resumed, old.calls)


def test_a_released_journal_resumes_on_trios_own_scheduler(old):
    outputs, calls = resume(old, 0)
    if "--each" in old.case.flags:
        assert outputs == old.resumed
    else:  # with instant replies the new outputs may come in any order, but not the recorded ones
        assert sorted(outputs) == sorted(old.resumed)
        assert outputs[: len(old.replayed)] == old.replayed
    assert Counter(calls) <= Counter(old.calls)  # a racer may lose before it has made its call
