"""`replay`, `answer` and `show`, and the same from Python."""

from pathlib import Path

import pytest
import trio

import frontend
from frontend._runtime import open_recording
from kernel.agents import Log
from tests.frontend.cli.harness import plumb
from tests.kernel.journal.commands import ECHO, run, sql

PAIR = """let a : !int -> !int = agent { ... }  let b : !int -> !int = agent { ... }
let main : !int -> !json = plumb(i, o) { i ; %s ; o }"""
GATE = """let boss : !int -> !int = human { prompt: "How many?" }
let main : !int -> !int = plumb(i, o) { i ; boss ; o   i ; map(. * 100) ; o }"""


def after(*delays):
    return [{"$after": delay, "reply": "$echo"} for delay in delays]


def test_a_replay_keeps_the_order_that_real_timing_gave_and_needs_no_other_file(program):
    program(PAIR % "(a * b ; map(-.)) ; merge")
    slow, quick = after(0.05, 0, 0), after(0, 0, 0)
    first, second = run({"a": slow, "b": quick}), run({"a": quick, "b": slow}, journal="k")
    for name in "p.plumb", "script":
        Path(name).unlink()
    assert sorted(first.values) == sorted(second.values) == [-3, -2, -1, 1, 2, 3]
    assert (plumb("replay", "j"), plumb("replay", "k")) == (first, second)
    assert frontend.Journal("k").replay() == second.values


def test_a_replay_imports_no_python_stage(program):
    Path("doubling.py").write_text("def double(n): return 2 * n")
    program('let main : !int -> !int = python { call: "doubling:double" }')
    run({})
    sql("UPDATE meta SET value = replace(value, 'doubling', 'no_module')")
    assert plumb("replay", "j").values == [2, 4, 6]


@pytest.mark.parametrize("wiring", ["a ; map(6 / (. - 2))", "(a * filter(. = 1)) ; barrier"])
def test_a_failed_expression_and_stuck_values_are_the_same_in_a_replay(program, wiring):
    program(PAIR % wiring)
    failed = run({"a": [ECHO]})
    replayed = plumb("replay", "j")
    assert (failed.code, replayed.code, replayed.out) == (3, 3, failed.out)
    assert failed.err.endswith(replayed.err)
    with pytest.raises(frontend.RunError) as raised:
        frontend.Journal("j").replay()
    assert raised.value.outputs == failed.values


def test_a_question_ends_the_run_once_all_else_is_quiet_and_an_answer_lets_it_go_on(program):
    def ask():
        return plumb("run", program(GATE), "--journal", "j", stdin="1\n")

    waiting = ask()
    assert (waiting.code, waiting.values) == (5, [100])
    assert "plumb answer j" in waiting.err
    assert (ask(), plumb("replay", "j").code) == (waiting, 5)
    question = {"agent": "boss", "path": "boss", "question": "How many?", "type": "int", "value": 1}
    assert plumb("answer", "j").values == [{"id": "1", **question}]
    for args, message in (
        (["1", "many"], "does not fit"),
        (["2", "5"], "no question 2 is open"),
        (["\udcff", "5"], "is open"),
        (["1"], "give the answer"),
    ):
        refused = plumb("answer", "j", *args)
        assert refused.code == 2
        assert message in refused.err
    assert plumb("answer", "j", "1", "-5").code == 0
    assert (plumb("answer", "j").out, plumb("answer", "j", "1", "6").code) == ("", 2)
    assert (ask().code, ask().values) == (0, [100, -5])


def test_each_input_of_a_batch_can_wait_for_its_own_answer(program):
    args = "run", program(GATE), "--journal", "j", "--each"
    assert plumb(*args, stdin="1\n2\n").code == 5
    journal = frontend.Journal("j")
    for question in journal.questions():
        with pytest.raises(frontend.InputError):
            journal.answer(question["id"], "one")
        journal.answer(question["id"], -question["value"])
    assert plumb(*args, stdin="1\n2\n").values == [100, -1, 200, -2]


def test_a_question_that_lost_a_race_is_not_open(program):
    program("""let boss : !int -> !int = human { prompt: "?" }
    let same : !int -> !int = id
    let main : !int -> !int = race(boss, same)""")
    assert plumb("run", "p.plumb", "--journal", "j", stdin="1\n2\n").values == [1, 2]
    assert frontend.Journal("j").questions() == []


def test_show_adds_up_the_calls_of_every_process_by_agent(program):
    program(PAIR % "a ; filter(. > 1) ; b")
    for inputs in [1, 2], [1, 2, 3]:
        run({"a": [ECHO], "b": [ECHO]}, inputs=inputs)
    rows = [line.split()[:2] for line in plumb("show", "j").out.splitlines()]
    assert rows == [["agent", "calls"], ["a", "3"], ["b", "2"], ["total", "5"]]


def test_show_lines_up_its_columns_after_a_wide_name(program):
    program("""let 書く : !int -> !int = agent { ... }
    let main : !int -> !int = plumb(i, o) { i ; 書く ; o }""")
    run({"書く": [ECHO]})
    _, agent, total = plumb("show", "j").out.splitlines()
    assert agent.replace("書く", "four") == total.replace("total", "four ")


def test_a_hint_quotes_the_name_of_the_journal_for_the_shell(program):
    program(GATE)
    waiting = plumb("run", "p.plumb", "--journal", "my run", stdin="1\n")
    assert "`plumb answer 'my run'`" in waiting.err
    assert "`plumb answer 'my run'`" in plumb("answer", "my run", 99, 1).err


@pytest.mark.parametrize("flags", [[], ["--each"]])
def test_why_gives_the_inputs_and_calls_behind_one_output_and_no_others(program, flags):
    program(PAIR % "(a * b) ; barrier")
    run({"a": [ECHO], "b": [{"$repeat": 7}]}, *flags)
    steps = [(step["sender"], step["value"]) for step in frontend.Journal("j").why(2)]
    assert (steps[0], steps[-1]) == (("input", 2), ("output", [2, 7]))
    assert sorted(steps[1:-1]) == [("a", "2"), ("b", "7")]
    assert plumb("show", "j", "--why", 2).out.startswith("input 2")
    for number in 0, 4:
        assert "the journal has 3" in plumb("show", "j", "--why", number).err


def test_a_run_that_stopped_before_it_took_a_recorded_input_replays_with_its_outputs(program):
    program("let main : !int -> !int = map(. * 2)")
    run({})
    sql("INSERT INTO inputs VALUES (0, 3, '4', '')")
    with pytest.raises(frontend.RunError, match="unfinished") as raised:
        frontend.Journal("j").replay()
    assert raised.value.outputs == [2, 4, 6]


def test_ancestry_grows_in_step_with_a_list_that_passes_one_each_after_another(program):
    program("""let a : !int -> !int = agent { ... }
    let main : ![int] -> ![int] = plumb(i, o) { i ; each(a) ; each(a) ; o }""")
    run({"a": [ECHO]}, "--seed", 0, inputs=[[1] * 40])

    async def edges():
        async with open_recording("j") as recording:
            await recording.replay(0, log := Log())
        return sum(len(post.thread) for post in log)

    assert trio.run(edges) < 10 * 40
    assert len(frontend.Journal("j").why(1)) == 1 + 2 * 40 + 1
