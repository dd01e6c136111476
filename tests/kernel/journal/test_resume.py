"""The same command again."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
import trio
import trio.testing

import frontend
from tests.frontend.cli.harness import plumb, spawn
from tests.frontend.cli.test_live import at_terminal
from tests.kernel.journal.commands import ECHO, asked, run, sql
from tests.support.server import Say, Server, Status

AGENT = "let main : !json -> !json = agent { ... }"
TEXT = "let main : !string -> !string = agent { ... }"
FAIL = {"$fail": "error"}


def test_a_finished_run_prints_everything_again_and_calls_nothing(program):
    program(AGENT)
    first = run({"main": ["é", {"a": 1.5}, [None]]})
    assert run({}) == first
    assert (first.code, first.values, asked()) == (0, ["é", {"a": 1.5}, [None]], [])
    assert [path.name for path in Path().glob("j*")] == ["j"]


def test_further_inputs_are_taken_and_the_agent_remembers_the_earlier_ones(program):
    program(AGENT)
    run({"main": [ECHO]})
    assert run({"main": [ECHO]}, inputs=[1, 2, 3, 4]).values == [1, 2, 3, 4]
    events = [json.loads(line) for line in Path("trace").read_text().splitlines()]
    assert [(e["input"], e["history"]) for e in events if e["event"] == "call"] == [(4, 3)]


@pytest.mark.parametrize("flags", [[], ["--each"]])
def test_recorded_inputs_that_are_not_given_again_are_included_with_a_warning(program, flags):
    program(AGENT)
    run({"main": [ECHO]}, *flags)
    again = run({}, *flags, inputs=[1])
    assert (again.code, again.values) == (0, [1, 2, 3])
    assert "more inputs than the 1 given" in again.err


def test_an_explicit_budget_counts_earlier_processes_and_a_larger_one_goes_on(program):
    program(AGENT)
    for most, code, values, calls in (
        (2, 4, [1, 2], [1, 2]),
        (2, 4, [1, 2], []),
        (3, 0, [1, 2, 3], [3]),
    ):
        result = run({"main": [ECHO]}, "--max-calls", most)
        assert (result.code, result.values, asked()) == (code, values, calls)
        assert (plumb("replay", "j").code, plumb("replay", "j").values) == (code, values)


def test_the_default_budget_starts_afresh(program):
    program("""let a : !int -> !int = agent { amnesiac: true }
    let main : !int -> !int = plumb(i, o) {
      i ; a ; filter(. < 120) ; map(. + 1) ; a   a ; filter(. >= 120) ; o }""")
    assert run({"a": [ECHO]}, "--seed", 0, inputs=[1]).code == 4
    assert run({"a": [ECHO]}, inputs=[1]).values == [120]
    assert asked() == [*range(101, 121)]


@pytest.mark.parametrize("failure", [[FAIL], [{"$fail": "refused"}], [{"$raw": "{"}] * 4])
def test_a_run_that_an_agent_failed_goes_on_from_that_call(program, failure):
    program("let main : !int -> !int = agent { ... }")
    failed = run({"main": [1, *failure]})
    assert (failed.code, failed.values) == (3, [1])
    assert plumb("replay", "j") == failed
    assert (run({"main": [ECHO]}).values, asked()) == ([1, 2, 3], [2, 3])
    assert plumb("replay", "j").values == [1, 2, 3]


def test_one_resume_mends_all_the_calls_that_an_outage_failed(program):
    program("let a : !int -> !int = agent { ... }\nlet main : ![int] -> ![int] = each(a)")
    assert run({"a": [{"$after": 1, "reply": FAIL}]}, "--seed", 0, inputs=[[1, 2, 3]]).code == 3
    assert run({"a": [ECHO]}, inputs=[[1, 2, 3]]).values == [[1, 2, 3]]


def test_calls_that_finished_after_the_failure_are_not_repeated(program):
    program("""let a : !int -> !int = agent { ... }  let b : !int -> !int = agent { ... }
    let main : !int -> !int = plumb(i, o) { i ; a ; b ; o }""")
    script = {"a": [1, 2, FAIL], "b": [{"$repeat": {"$after": 5, "reply": "$echo"}}]}
    assert run(script, "--seed", 0).values == [1, 2]
    assert (run({"a": [ECHO], "b": [ECHO]}).values, asked()) == ([1, 2, 3], [3, 3])


def test_a_failure_that_was_caught_stays_as_it_was(program):
    program("""let a : !int -> !int = agent { ... }
    let main : !int -> !json = plumb(i, o) { i ; try(a) ; (id * map(reason)) ; merge ; o }""")
    run({"a": [1, {"$fail": "timeout"}, 3]})
    assert (run({"a": [ECHO]}).values, asked()) == ([1, "timeout", 3], [])


def test_the_call_under_way_at_a_kill_is_repeated_and_named(program):
    with Server("one", Say("two", mishap="hang"), "two") as server:
        flags = "--provider", "openai", "--model", "m", "--endpoint", server.url
        args = "run", program(TEXT), "--text", "--journal", "j", *flags
        with spawn(*args) as process:
            process.stdin.write(b"a\nb\n")
            server.wait_until(lambda: len(server.requests) == 2)
            for other in args, ("replay", "j"), ("answer", "j", "1", "x"):
                refused = plumb(*other)
                assert refused.code == 2
                assert "in use by another process" in refused.err
        unfinished = plumb("replay", "j")
        assert (unfinished.code, unfinished.values) == (3, ["one"])
        assert "unfinished" in unfinished.err
        resumed = plumb(*args, stdin="a\nb\n")
    assert (resumed.code, resumed.out, len(server.requests)) == (0, "one\ntwo\n", 3)
    assert "main: repeating call 2" in resumed.err


def test_runs_that_are_killed_at_random_points_resume_to_a_correct_result():
    argv, root = [sys.executable, "-m", "benchmarks.crashes", "10"], Path(__file__).parents[3]
    result = subprocess.run(argv, cwd=root, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.mark.parametrize("provider", ["anthropic", "openai"])
def test_a_conversation_goes_on_with_its_thinking_and_no_key_or_folder_is_stored(
    program, monkeypatch, provider
):
    key = "sk-dummy-0123456789abcdef"
    monkeypatch.setenv(f"{provider.upper()}_API_KEY", key)
    main = frontend.load(program(TEXT))

    async def converse():
        options = {"provider": provider, "model": "m", "endpoint": server.url, "journal": "j"}
        async with main.open(**options) as running:
            for text in "a", "b":
                await running.inlet.send(text)
            await running.inlet.aclose()
            return [output async for output in running.outlet]

    with Server(Say("one", thinking="Hm."), Status(401, f"bad key {key}"), "two") as server:
        with pytest.raises(frontend.RunError):
            trio.run(converse)
        assert trio.run(converse) == ["one", "two"]
    assert server.requests[1].body == server.requests[2].body
    for secret in key, str(Path.cwd()):
        assert secret.encode() not in Path("j").read_bytes()


def test_a_python_stage_is_not_called_again_and_a_failed_one_is(program):
    main, calls = frontend.load(program(AGENT)), []

    def function(value):
        calls.append(value)
        if len(calls) == 1:
            raise ValueError("cannot read \udcff")
        return value

    with pytest.raises(frontend.RunError, match="cannot read"):
        main.call_sync(7, bind={"main": function}, journal="j")
    for _ in range(2):
        assert main.call_sync(7, bind={"main": function}, journal=Path("j")) == [7]
    assert (calls, frontend.Journal("j").replay()) == ([7, 7], [7])


def test_a_resume_waits_for_a_user_who_is_slow_to_send_and_to_receive(program):
    main = frontend.load(program("let main : !int -> !int = id"))
    plumb("run", "p.plumb", "--journal", "j", stdin="1\n" * 600)

    async def dawdle():
        async with main.open(journal="j") as running, trio.open_nursery() as nursery:
            await trio.sleep(10)
            nursery.start_soon(running.inlet.aclose)
            await trio.sleep(10)
            return [output async for output in running.outlet]

    assert trio.run(dawdle, clock=trio.testing.MockClock(autojump_threshold=0)) == [1] * 600


@pytest.mark.skipif(sys.platform != "linux", reason="relies on Linux's terminals")
def test_a_chat_goes_on_without_being_typed_again(program):
    program(TEXT)
    run({"main": ["one"]}, inputs=["a"])
    with at_terminal("p.plumb", "--text", "--journal", "j", script={"main": [0, "two"]}) as chat:
        chat[0].wait_for("one\n> $")
        chat[0].type("b\n")
        chat[0].wait_for("two\n> $")


def test_a_journal_grows_in_step_with_a_conversation(program):
    program(AGENT)
    sizes = []
    for turns in 40, 160:
        run({"main": [ECHO]}, "--seed", 0, inputs=["x" * 500] * turns, journal=f"j{turns}")
        sizes.append(Path(f"j{turns}").stat().st_size)
        assert sql("SELECT count(*) FROM calls", f"j{turns}") == [(turns,)]
    assert sizes[1] < 4.2 * sizes[0]
