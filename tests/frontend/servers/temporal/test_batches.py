"""A batch on workers behaves as a local one does."""

import json
import os
from contextlib import ExitStack, asynccontextmanager
from pathlib import Path

import pytest
import trio

import frontend
from frontend._compiler import Files
from frontend._runtime import TemporalTarget
from frontend._servers.temporal import questions
from frontend._servers.temporal.connection import on_loop
from tests.frontend.cli.harness import plumb

ROOT = Path(__file__).parents[4]
ECHO = """
let echo : !string -> !string = agent { prompt: "Say it again.", max_tokens: 50 }
let main : !string -> !string = plumb(input, output) { input ; echo ; output }
"""


def write(source, **script):
    Path("p.plumb").write_text(source)
    Path("s.json").write_text(json.dumps(script))
    return "p.plumb", "--script", "s.json"


def lines(count):
    return "".join(f'"input {n}"\n' for n in range(count))


def test_outputs_keep_input_order_and_a_failure_names_its_line(staffed):
    staffed.run(*write("let main : !int -> !int = id"), stdin="1")  # so the worker is polling
    args = write(
        """
        let slow : !int -> !int = agent { prompt: "Wait." }
        let main : !int -> !number = plumb(input, output) { input ; slow ; map(6 / .) ; output }
        """,
        slow=["$echo"],
        **{"input[1]/slow": [{"$after": 0.3, "reply": "$echo"}]},
    )
    remote = staffed.run(*args, stdin="3\n\n0\n1\n1\n")
    assert (remote.code, remote.values) == (3, [2, 6, 6])
    assert "line 3" in remote.err
    assert remote == plumb("run", *args, "--each", stdin="3\n\n0\n1\n1\n")


def test_records_are_those_of_a_local_batch_and_come_again_with_a_finished_one(staffed):
    args = write(
        """
        let echo : !int -> !int = agent { prompt: "Again." }
        let main : !int -> !number = plumb(input, output) { input ; echo ; map(6 / .) ; output }
        """,
        echo=["$echo"],
    )
    results = [staffed.run(*args, "--records", stdin="3\n0\n") for _ in range(2)]
    results.append(plumb("run", *args, "--each", "--records", stdin="3\n0\n"))
    first, again, local = ([r | {"seconds": 0} for r in each.values] for each in results)
    assert [(r["outputs"], bool(r["error"]), r["calls"]) for r in first] == [
        ([2], False, 1),
        ([], True, 1),
    ]
    assert first == again == local
    assert [each.code for each in results] == [3, 3, 3]


def test_a_files_content_travels_with_its_input(staffed):
    args = write("let main : ![file] -> !bool = map(.[0] == .[1])")
    for last, same in ("a", True), ("b", False):
        Path("file.txt").write_text(last)
        assert staffed.run(*args, stdin='["data:,a", "file.txt"]').values == [same]


def test_modules_and_prompt_files_travel_with_the_job(staffed):
    Path("prompt.md").write_text("Say it again.")
    Path("lib.plumb").write_text('let echo : !string -> !string = agent { prompts: ["prompt.md"] }')
    args = write(
        """
        use lib
        let main : !string -> !string = plumb(input, output) { input ; lib.echo ; output }
        """,
        echo=["$echo"],
    )
    assert staffed.run(*args, stdin='"é\\u0000"\n').values == ["é\0"]


async def test_a_batch_can_be_submitted_from_python(staffed):
    program = frontend.compile("let main : !int -> !int = map(. * 2)")
    options = {"each": True, "temporal": staffed.address, "task_queue": staffed.queue}
    async with program.open(**options) as batch:
        await batch.inlet.send_batch([1, 2, 3])
        await batch.inlet.aclose()
        assert [output async for output in batch.outlet] == [2, 4, 6]
    assert await trio.to_thread.run_sync(lambda: program.call_sync(4, **options)) == [8]


def test_one_budget_of_calls_covers_the_batch_and_a_larger_one_goes_on(staffed):
    args = write(ECHO, echo=["$echo"])
    stopped = staffed.run(*args, "--max-calls", 5, stdin=lines(8))
    assert (stopped.code, len(stopped.values)) == (4, 5)
    assert "--max-calls 5" in stopped.err
    short = staffed.run(*args, "--max-calls", 7, stdin=lines(8))
    assert (short.code, len(short.values)) == (4, 7)
    whole = staffed.run(*args, "--max-calls", 8, stdin=lines(8))
    assert (whole.code, whole.out) == (0, lines(8))
    afresh = staffed.run(*args, "--max-calls", 2, "--batch", "second", stdin=lines(8))
    assert (afresh.code, len(afresh.values)) == (4, 2)


def test_a_budget_of_tokens_admits_as_many_inputs_as_it_does_locally(staffed):
    args = *write(ECHO, echo=["$echo"]), "--max-tokens", 40, "--jobs", 4
    local = plumb("run", *args, "--each", stdin=lines(12))
    remote = staffed.run(*args, "--batch", "tokens", stdin=lines(12))
    assert 0 < len(local.values) < 12
    assert (remote.code, len(remote.values)) == (4, len(local.values))
    assert "--max-tokens 40" in remote.err


def test_the_operator_answers_and_the_same_command_goes_on(staffed):
    Path("p.plumb").write_text('let main : !number -> !bool = human { prompt: "Pay this?" }')
    waiting = staffed.run("p.plumb", stdin="180\n950\n")
    assert (waiting.code, waiting.out) == (5, "")
    assert f"`plumb answer {' '.join(staffed.flags)}`" in waiting.err
    # The list comes from Temporal's search index, which lags and offers nothing to wait on.
    listings = (plumb("answer", *staffed.flags).values for _ in range(1000))
    first, second = next(listing for listing in listings if len(listing) == 2)
    assert (first["line"], first["value"], first["question"]) == (1, 180, "Pay this?")

    assert plumb("answer", *staffed.flags, second["id"], "perhaps").code == 2
    assert plumb("answer", *staffed.flags, second["id"], "no").code == 0
    assert "no question" in plumb("answer", *staffed.flags, second["id"], "yes").err
    half = staffed.run("p.plumb", stdin="180\n950\n")
    assert (half.code, half.values) == (5, [False])
    assert plumb("answer", *staffed.flags, first["id"], "yes").code == 0
    whole = staffed.run("p.plumb", stdin="180\n950\n")
    assert (whole.code, whole.values) == (0, [True, False])
    assert plumb("answer", *staffed.flags).out == ""


def test_an_input_goes_on_in_the_edition_that_began_it(staffed, monkeypatch):
    Path("p.plumb").write_text(
        """
        let ask : !int -> !bool = human { prompt: "Pay this?" }
        let main : !int -> !json = plumb(i, o) {
          i ; try(map([7][.])) ; (id * filter(contains(message, "4711")) ; map(input) ; ask)
            ; merge ; o
        }"""
    )
    with monkeypatch.context() as earlier:
        bundle = Files.bundle
        earlier.setattr(Files, "bundle", lambda files: bundle(files) | {"edition": 1})
        assert staffed.run("p.plumb", stdin="4711").code == 5
    assert [staffed.run("p.plumb", stdin="4711").code for _ in range(2)] == [5, 5]
    listings = (plumb("answer", *staffed.flags).values for _ in range(1000))
    [question] = next(filter(None, listings))
    assert plumb("answer", *staffed.flags, question["id"], "yes").code == 0
    assert staffed.run("p.plumb", stdin="4711").values == [True]


@pytest.mark.parametrize(
    ("size", "complaint"),
    [(2_100_000, "the program and this input come to"), (1_100_000, "the outputs of this input")],
)
def test_what_is_too_large_for_temporal_fails_alone(staffed, size, complaint):
    Path("p.plumb").write_text("let main : !string -> !string = map(. + .)")
    result = staffed.run("p.plumb", "--text", stdin=f"a\n{'x' * size}\nb\n")
    assert (result.code, result.out) == (3, "aa\nbb\n")
    assert f"line 2: {complaint}" in result.err


def test_a_program_that_is_too_large_is_refused_before_any_input(staffed):
    result = staffed.run(*write(ECHO, echo=["x" * 2_100_000]), stdin=lines(1))
    assert (result.code, result.out) == (2, "")
    assert "Temporal carries 2,000,000" in result.err


def test_the_script_and_the_prices_may_come_through_pipes(staffed):
    Path("p.plumb").write_text(ECHO)
    flags = ["--model", "mine", "--max-cost", 1]
    with ExitStack() as stack:
        for flag, content in {
            "--script": {"echo": ["piped"]},
            "--prices": {"mine": {"input": 1, "output": 1}},
        }.items():
            reader, writer = os.pipe()
            stack.callback(os.close, reader)
            with open(writer, "w") as file:
                json.dump(content, file)
            flags += flag, f"/dev/fd/{reader}"
        result = staffed.run("p.plumb", *flags, stdin=lines(1))
    assert (result.code, result.values) == (0, ["piped"])


def test_a_batch_is_the_same_however_its_path_is_written(staffed):
    _, *flags = *write(ECHO, echo=["$echo"]), "--batch", "paths"
    assert staffed.run("p.plumb", *flags, stdin=lines(1)).code == 0
    again = staffed.run(Path("p.plumb").absolute(), *flags, "--max-calls", 0, stdin=lines(1))
    assert (again.code, again.out) == (0, lines(1))


def test_an_answer_does_not_undo_one_that_overtakes_it(staffed, monkeypatch):
    Path("p.plumb").write_text(
        """
        let ask : !int -> !bool = human { prompt: "Pay this?" }
        let main : ![int] -> ![bool] = each(ask)
        """
    )
    assert staffed.run("p.plumb", stdin="[1, 2]").code == 5
    listings = (plumb("answer", *staffed.flags).values for _ in range(1000))
    first, second = next(listing for listing in listings if len(listing) == 2)
    open_copy = questions._open_copy

    @asynccontextmanager
    async def overtaken(record):
        monkeypatch.setattr(questions, "_open_copy", open_copy)
        await questions.answer_remote_question(place, first["id"], "yes")
        await on_loop(questions._waiting_run, record._connection, record.id, wait=True)
        async with open_copy(record) as copy:
            yield copy

    monkeypatch.setattr(questions, "_open_copy", overtaken)
    place = TemporalTarget(staffed.address, task_queue=staffed.queue)
    trio.run(questions.answer_remote_question, place, second["id"], "yes")
    assert staffed.run("p.plumb", stdin="[1, 2]").values == [[True, True]]


async def test_a_packaged_module_travels_and_an_offline_client_sends_no_model_call(
    cluster, monkeypatch
):
    program = frontend.compile("""use patterns
        let first : !int -> !int = agent { ... }
        let main : !int -> !int = patterns.fall_back(first, map(. + 1))""")
    monkeypatch.setenv("PLUMB_OFFLINE", "1")
    async with cluster.working() as options:
        assert await program.call(1, script={"first": [{"$fail": "error"}]}, **options) == [2]
        with pytest.raises(frontend.SettingsError, match="PLUMB_OFFLINE"):
            await program.call(1, **options)
