"""What the commands do with a function as a tool. Only `run` imports it."""

import json
import sys
from pathlib import Path

import pytest

from tests.frontend.cli.harness import plumb

SOURCE = """
let clerk : !string -> !string = agent { tools: ["till:pay"] }
let boss : !string -> !string = human { prompt: "Fine?" }
let main : !string -> !string = plumb(input, output) { input ; clerk ; boss ; output }
"""
TILL = """
def pay(amount: int):
    with open("paid", "a") as paid:
        print(100 // amount, file=paid)
    return {"receipt": 41}
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    calls = [{"name": "pay", "input": {"amount": amount}} for amount in (5, 0, "all")]
    Path("p.plumb").write_text(SOURCE)
    Path("s.json").write_text(json.dumps({"clerk": [{"$tools": calls}, "Paid."], "boss": ["Yes."]}))
    Path("till.py").write_text(TILL)
    yield
    sys.modules.pop("till", None)


def forbid_the_import():
    sys.modules.pop("till", None)
    Path("till.py").write_text("raise SystemExit('imported')")


def test_a_journal_keeps_each_call_and_only_the_first_run_shows_the_traceback():
    run = "run", "p.plumb", "--script", "s.json", "--input", "Pay.", "--journal", "run.db"
    first, second = plumb(*run), plumb(*run)
    assert first.values == second.values == ["Yes."]
    assert first.err.splitlines()[1].endswith('till.py", line 4, in pay')
    assert "the tool pay raised an exception, which goes to the model" in first.err
    assert "Traceback" not in second.err
    forbid_the_import()
    assert plumb("replay", "run.db").values == ["Yes."]
    shown = plumb("show", "run.db", "--why", "1")
    assert 'clerk/pay[0]  {"receipt": 41}' in shown.out
    assert Path("paid").read_text() == "20\n"


def test_check_graph_and_explore_import_nothing():
    forbid_the_import()
    assert plumb("check", "p.plumb").code == 0
    assert "tools: pay" in plumb("graph", "p.plumb").out
    assert plumb("explore", "p.plumb").code == 0
