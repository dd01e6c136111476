"""How a run ended: several failures at once, a bad line, or a budget."""

import json

import pytest

import frontend
from tests.frontend.cli.harness import plumb
from tests.kernel.journal.commands import ECHO, asked, run

AGENT = "let main : !int -> !int = agent { ... }"
BOTH = pytest.mark.parametrize("flags", [[], ["--each"]], ids=["run", "batch"])


@pytest.mark.parametrize(
    "wiring",
    ["(a * b) ; merge", "(a * race(b, b)) ; merge", "map([., .]) ; (each(a) * each(b)) ; merge"],
)
@pytest.mark.parametrize("seed", range(3))
def test_one_resume_mends_failures_of_different_kinds_at_once(program, wiring, seed):
    program(f"""let a : !int -> !int = agent {{ max_retries: 0 }}
    let b : !int -> !int = agent {{ max_retries: 0 }}
    let main : !int -> !json = plumb(i, o) {{ i ; {wiring} ; o }}""")
    script = {"a": [{"$repeat": {"$raw": "{"}}], "b": [{"$repeat": {"$fail": "refused"}}]}
    assert run(script, "--seed", seed).code == 3
    resumed = run({"a": [ECHO], "b": [ECHO]}, "--seed", seed)
    assert (resumed.code, len(resumed.values)) == (0, 6)


@pytest.mark.parametrize(
    ("flags", "done", "left", "ending"),
    [
        ([], [1], [2, 3], "The run stopped at a bad line"),
        (["--each"], [1, 3], [2], "The batch had bad input"),
    ],
)
def test_a_bad_line_is_replayed_and_shown_until_it_is_mended(program, flags, done, left, ending):
    program(AGENT)
    stopped = run({"main": [ECHO]}, *flags, inputs=[1, "two", 3])
    assert (stopped.code, stopped.values) == (2, done)
    assert run({}, *flags, inputs=[1, "two", 3]) == plumb("replay", "j") == stopped
    assert f"{ending}: line 2: " in plumb("show", "j").out
    assert '"status":"bad input"' in frontend.Journal("j").html()
    last_words = "1 of 3 inputs failed" if flags else "line 2"
    with pytest.raises(frontend.InputError, match=last_words) as raised:
        frontend.Journal("j").replay()
    assert raised.value.outputs == done

    mended = run({"main": [ECHO]}, *flags)
    assert (mended.code, mended.values, mended.err, asked()) == (0, [1, 2, 3], "", left)
    assert plumb("replay", "j") == mended
    assert ending not in plumb("show", "j").out


@BOTH
def test_a_stop_at_a_budget_is_shown_and_leaves_no_input_out(program, flags):
    program(AGENT)
    for _ in range(2):
        stopped = run({"main": [ECHO]}, *flags, "--max-calls", 2, inputs=range(100))
        assert stopped.code == 4
        assert "more inputs" not in stopped.err
    assert plumb("replay", "j").code == 4
    assert "The run stopped at its budget: " in plumb("show", "j").out


def test_a_budget_that_stopped_only_a_loser_ends_the_replay_too(program):
    program("""let a : !int -> !int = agent { ... }  let b : !int -> !int = agent { ... }
    let main : !int -> !int = race(a, b)""")
    slow = [{"$after": 1, "reply": "$echo"}]
    stopped = run({"a": slow, "b": slow}, "--max-calls", 1, "--seed", 0, inputs=[1])
    replayed = plumb("replay", "j")
    assert (stopped.code, replayed.code, replayed.out) == (4, 4, json.dumps(1) + "\n")
