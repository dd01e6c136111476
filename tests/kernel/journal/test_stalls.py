"""A batch's runs share commits, and one that cannot follow its order says so."""

import json

import pytest

import frontend
from kernel.journal._sqlite import Sqlite
from tests.frontend.cli.harness import plumb
from tests.kernel.journal.commands import ECHO, run, sql

AGENT = "let main : !int -> !int = agent { ... }"


@pytest.mark.parametrize("place", range(4))
@pytest.mark.parametrize("flags", [(), ("--each",)])
def test_an_order_that_names_no_node_is_damage_and_does_not_hang(program, flags, place):
    program(AGENT)
    assert run({"main": [ECHO]}, *flags, inputs=[1]).values == [1]
    chunks = sql("SELECT paths FROM commits ORDER BY start")
    paths = [path for (chunk,) in chunks for path in json.loads(chunk)]
    paths[place] = "nobody"
    sql("DELETE FROM commits WHERE start > 0")
    sql(f"UPDATE commits SET paths = '{json.dumps(paths)}'")
    assert f"the run cannot make commit {place}, by nobody" in plumb("replay", "j").err


async def test_inputs_that_start_together_share_a_commit(tmp_path, monkeypatch, mock_clock):
    commits, commit = [], Sqlite._commit
    monkeypatch.setattr(Sqlite, "_commit", lambda *args: commits.append(commit(*args)))
    options = {"script": {"main": [ECHO]}, "journal": tmp_path / "j", "jobs": 8}
    records = await frontend.compile(AGENT).map(range(160), **options)
    assert [record.outputs for record in records] == [[n] for n in range(160)]
    assert len(commits) < 30
