import json
import shlex
from collections import Counter
from pathlib import Path

import pytest

from tests.cli.harness import plumb

EXAMPLES = Path(__file__).parent.parent / "examples"

# For each folder: how its output ends, and how many calls each agent makes.
EXPECTED = {
    "review": (
        "the ferry that takes me to work.\n\nMina Okafor\n",
        {"writer": 3, "auditor": 3, "recruiter": 2},
    ),
    "debate": ("and it shuts nobody out.\n", {"proposer": 2, "opposer": 2, "chair": 2}),
    "orders": (
        '{"order":1,"cents":1600,"total":1600}\n{"order":3,"cents":275,"total":1875}\n',
        {},
    ),
}


@pytest.fixture
def run_example(tmp_path, monkeypatch):
    """Runs the command in an example's opening comment, and gives its result and its calls."""

    def run(name):
        monkeypatch.chdir(EXAMPLES / name)
        source = Path(f"{name}.plumb").read_text("utf-8")
        command, _, redirect = source.partition("#   plumb ")[2].partition("\n")[0].partition(" < ")
        stdin = Path(redirect).read_bytes() if redirect else b""
        result = plumb(*shlex.split(command), "--trace", tmp_path / "trace", stdin=stdin)
        assert (result.code, result.err) == (0, "")
        events = map(json.loads, (tmp_path / "trace").read_bytes().splitlines())
        return result, [event for event in events if event["event"] == "call"]

    return run


def test_every_example_is_in_the_table():
    assert {path.parent.name for path in EXAMPLES.glob("*/*.plumb")} == EXPECTED.keys()


@pytest.mark.parametrize("name", EXPECTED)
def test_an_example_runs_as_its_comment_says(name, run_example):
    ending, counts = EXPECTED[name]
    result, calls = run_example(name)
    assert result.out.endswith(ending)
    assert Counter(call["agent"] for call in calls) == counts


def test_the_auditor_always_sees_the_notes_and_the_recruiter_never(run_example):
    _, calls = run_example("review")
    notes = Path("input.txt").read_text("utf-8")
    assert [c["input"]["brief"] for c in calls if c["agent"] == "auditor"] == [notes] * 3
    assert [[*c["input"]] for c in calls if c["agent"] == "recruiter"] == [["letter"]] * 2


def test_the_chair_sets_the_temperature_of_the_next_round(run_example):
    _, calls = run_example("debate")
    assert [c["temperature"] for c in calls if c["agent"] == "opposer"] == [None, 0.3]
