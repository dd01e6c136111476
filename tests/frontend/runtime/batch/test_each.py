"""`--each`: a fresh graph for each input."""

import json
import sys
from pathlib import Path

import pytest
import trio
import trio.testing

import frontend
from tests.frontend.cli.harness import plumb
from tests.frontend.cli.test_live import at_terminal
from tests.kernel.journal.commands import ECHO, asked, run

AGENT = "let main : !int -> !int = agent { ... }"


def test_map_with_fewer_inputs_than_its_journal_gives_every_record(tmp_path):
    program, journal = frontend.compile("let main : !int -> !int = map(. + 1)"), tmp_path / "j"
    program.map_sync([1, 2, 3], journal=journal)
    records = program.map_sync([1], journal=journal)
    assert [(record.input, record.outputs) for record in records] == [(1, [2]), (2, [3]), (3, [4])]


def test_outputs_keep_the_order_of_inputs_that_share_no_memory(program):
    program(AGENT)
    script = {"main": ["$echo"], "input[1]/main": [{"$after": 9, "reply": "$echo"}]}
    assert run(script, "--each", "--seed", 0, journal=None).values == [1, 2, 3]
    events = [json.loads(line) for line in Path("trace").read_text().splitlines()]
    assert [e["output"] for e in events if e["event"] == "reply"][-1] == 1
    assert [e["history"] for e in events if e["event"] == "call"] == [0, 0, 0]


@pytest.mark.parametrize("has_journal", [False, True])
@pytest.mark.parametrize("agents", [1, 2])
def test_a_budget_goes_to_the_earliest_inputs(program, agents, has_journal):
    program(
        "let a : !int -> !int = agent { ... }\nlet b : !int -> !int = agent { ... }\n"
        f"let main : !int -> !int = {'a ; b' if agents == 2 else 'a ; id'}"
    )
    script = {name: [ECHO] for name in "ab"[:agents]}
    for attempt in range(4):  # trio wakes the tasks of one turn in either order
        journal = f"j{attempt}" if has_journal else None
        result = run(script, "--each", "--max-calls", 11, inputs=range(20), journal=journal)
        assert result.code == 4
        assert result.values == [*range(max(3, len(result.values)))]


def test_a_failed_input_is_reported_by_its_line_and_the_others_go_on(program):
    source = program("let main : !int -> !number = plumb(i, o) { i ; map(6 / .) ; o }")
    result = plumb("run", source, "--each", stdin="3\n\n0\n1\n")
    assert (result.code, result.values) == (3, [2, 6])
    assert "line 3:" in result.err
    assert "1 of 3 inputs failed" in result.err


def test_a_second_run_tries_only_the_failed_inputs(program):
    program(AGENT)
    failed = run({"main": ["$echo"], "input[2]/main": [{"$fail": "error"}]}, "--each")
    assert (failed.code, failed.values) == (3, [1, 3])
    assert plumb("replay", "j") == failed
    assert (run({"main": ["$echo"]}, "--each").values, asked()) == ([1, 2, 3], [2])


def test_an_explicit_budget_is_the_whole_batchs_and_a_second_run_finishes(program):
    program(AGENT)
    spent = run({"main": ["$echo"]}, "--each", "--jobs", 1, "--max-calls", 1)
    assert (spent.code, spent.values) == (4, [1])
    assert (run({"main": ["$echo"]}, "--each").values, sorted(asked())) == ([1, 2, 3], [2, 3])


def test_the_default_budget_is_each_inputs_own(program):
    program("""let a : !int -> !int = agent { amnesiac: true }
    let main : !int -> !int = plumb(i, o) { i ; a ; filter(. = 2) ; a   a ; filter(. != 2) ; o }""")
    result = run({"a": [ECHO]}, "--each", journal=None)
    assert (result.code, result.values, len(asked())) == (4, [1, 3], 102)
    assert "line 2:" in result.err


def test_jobs_without_each_is_refused(program):
    assert plumb("run", program("let main : !int -> !int = id"), "--jobs", 2).code == 2


@pytest.mark.skipif(sys.platform != "linux", reason="relies on Linux's terminals")
def test_the_progress_bar_has_a_total_when_the_input_is_a_file(program):
    Path("in").write_text("3\n\n0\r\n1")
    source = program("let main : !int -> !number = map(6 / .)")
    with Path("in").open() as inputs, at_terminal(source, "--each", stdin=inputs) as (screen, _):
        assert screen.finish().endswith("2 done, 1 failed, of 3\nerror: 1 of 3 inputs failed")


async def feed(running, count):
    for number in range(count):
        await running.inlet.send(number)
    await running.inlet.aclose()


async def test_so_many_jobs_run_at_once(autojump_clock):
    async def slow(value):
        await trio.sleep(1)
        return value

    opening = frontend.compile(AGENT).open(each=True, jobs=3, bind={"main": slow})
    async with opening as running, trio.open_nursery() as nursery:
        nursery.start_soon(feed, running, 12)
        assert [output async for output in running.outlet] == [*range(12)]
    assert trio.current_time() == 4


@pytest.mark.parametrize("held_by", ["the first input", "the reader"])
async def test_a_batch_that_is_held_up_takes_a_bounded_number_of_inputs(held_by):
    taken = []

    async def note(value):
        taken.append(value)
        if value == 0 and held_by == "the first input":
            await trio.sleep_forever()
        return value

    opening = frontend.compile(AGENT).open(each=True, jobs=2, bind={"main": note})
    async with opening as running, trio.open_nursery() as nursery:
        nursery.start_soon(feed, running, 1000)
        await trio.testing.wait_all_tasks_blocked()
        assert len(taken) == 32
        nursery.cancel_scope.cancel()


async def test_from_python_the_error_comes_after_the_outputs_of_the_other_inputs():
    outputs = []
    async with frontend.compile("let main : !int -> !number = map(6 / .)").open(each=True) as run:
        await feed(run, 3)
        outputs += [await run.outlet.receive(), await run.outlet.receive()]
        with pytest.raises(frontend.RunError, match="1 of 3 inputs failed"):
            await run.outlet.receive()
    assert outputs == [6, 3]
