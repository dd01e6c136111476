"""A journal that cannot be used gets a clear error, and keeps what it held."""

import resource
import select
import shutil
from collections import Counter
from pathlib import Path

import pytest

from tests.frontend.cli.harness import plumb, spawn
from tests.kernel.journal.commands import ECHO, asked, contents, run, sql

SOURCE = """let a : !int -> !int = agent { prompts: ["a.md"] }
let b : !int -> !int = agent { ... }
let main : !int -> !int = plumb(i, o) { i ; (a * b) ; merge ; o }
"""
SCRIPT = {"a": [ECHO], "b": [ECHO]}
READERS = ("replay", "j"), ("show", "j"), ("show", "j", "--why", 1), ("answer", "j")


@pytest.fixture(autouse=True)
def files(program):
    program(SOURCE)
    Path("a.md").write_text("Be brief.\n")


def assert_refused(result, message, *, suggests_a_cache=False):
    assert result.code == 2
    assert message in result.err
    assert result.err.count("\n") == 1 + suggests_a_cache
    assert ("\nhint: with --cache" in result.err) == suggests_a_cache


@pytest.mark.parametrize("each", [[], ["--each"]])
@pytest.mark.parametrize(
    ("file", "inputs", "flags", "message"),
    [
        ("p.plumb", [1, 2, 3], [], "the program has changed"),
        ("a.md", [1, 2, 3], [], "a.md has changed"),
        (None, [1, 5, 6, 7], [], "has changed since the journal j recorded it"),
        (None, [1, 2, 3], ["--overlap"], "recorded without --overlap"),
    ],
)
def test_a_change_is_refused_and_the_old_command_still_works(file, inputs, flags, message, each):
    first, before = run(SCRIPT, *each), contents()
    if file:
        original = Path(file).read_text()
        Path(file).write_text(original.replace("a * b", "b * a").replace("brief", "kind"))
    assert_refused(run(SCRIPT, *each, *flags, inputs=inputs), message, suggests_a_cache=bool(file))
    assert contents() == before
    if file:
        Path(file).write_text(original)
    assert (run(SCRIPT, *each), asked()) == (first, [])


def test_another_folder_and_other_line_endings_are_no_change():
    first = run(SCRIPT)
    Path("moved").mkdir()
    for name in "p.plumb", "a.md":
        Path("moved", name).write_bytes(Path(name).read_bytes().replace(b"\n", b"\r\n"))
    assert (run(SCRIPT, path="moved/p.plumb"), asked()) == (first, [])


@pytest.mark.parametrize("data", [b"x", b"notes\n" * 1000, None], ids=["byte", "text", "database"])
def test_a_file_that_is_no_journal_is_left_alone(data):
    if data is None:
        sql("CREATE TABLE mine (x)")
    else:
        Path("j").write_bytes(data)
    before = Path("j").read_bytes()
    for result in run(SCRIPT), *(plumb(*args) for args in READERS):
        assert_refused(result, "j is not a journal")
    assert Path("j").read_bytes() == before


def test_a_missing_journal_is_not_created_by_reading_it():
    for args in READERS:
        assert_refused(plumb(*args), "there is no journal j")
    assert not Path("j").exists()
    for path in "nowhere/j", ".":
        assert_refused(run(SCRIPT, journal=path), f"cannot use the journal {path}")


def test_a_newer_format_is_left_alone():
    run(SCRIPT)
    sql("PRAGMA user_version = 4")
    before = Path("j").read_bytes()
    for result in run(SCRIPT), *(plumb(*args) for args in READERS):
        assert_refused(result, "has format 4")
    assert Path("j").read_bytes() == before


def test_a_trace_cannot_take_the_place_of_a_new_journal():
    assert run(SCRIPT, journal="trace").code == 2
    assert not Path("trace").exists()


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE commits SET paths = replace(paths, 'b call', 'c call')",
        "UPDATE commits SET paths = 'oops'",
        "DELETE FROM commits WHERE start = 0",
        "DELETE FROM inputs WHERE number = 2",
        "DELETE FROM calls WHERE id = 1",
        "UPDATE calls SET result = '[]'",
        "UPDATE meta SET value = '{}'",
    ],
)
def test_a_damaged_journal_is_an_error_and_not_a_hang(damage):
    run(SCRIPT)
    sql(damage)
    before = contents()
    for result in plumb("replay", "j"), run(SCRIPT, inputs=[1, 2]):
        assert result.code == 2
        assert "the journal j is damaged" in result.err
    assert contents() == before


def test_a_journal_that_was_copied_in_part_is_an_error():
    run(SCRIPT, journal="whole")
    shutil.copy("whole", "j")
    with Path("j").open("r+b") as file:
        file.truncate(10_000)
    assert_refused(plumb("replay", "j"), "the journal j is damaged")


def read_number(pipe):
    assert select.select([pipe], [], [], 20)[0], "no output came"
    return int(pipe.readline())


@pytest.mark.parametrize("flags", [[], ["--each"]])
def test_a_full_disk_stops_the_run_and_the_same_command_goes_on(flags):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (150_000, 150_000))

    inputs = [*range(100)]
    lines = [f"{n}\n".encode() for n in inputs]
    run(SCRIPT, *flags, inputs=inputs[:1])
    args = "run", "p.plumb", "--script", "script", "--journal", "j", *flags
    with spawn(*args, preexec_fn=limit) as process:
        process.stdin.write(b"".join(lines[:2]))  # one that is recorded, and one that has room
        early = [read_number(process.stdout) for _ in range(4)]
        out, err = process.communicate(b"".join(lines[2:]))
    assert (process.returncode, err.count(b"\n")) == (2, 1)
    assert b"the disk is full" in err
    assert early == [0, 0, 1, 1]
    printed, saved = early + [int(line) for line in out.split()], plumb("replay", "j").values
    if flags:  # an input that finished out of turn is printed too
        assert printed == [n for n in saved if n in printed]
    else:
        assert printed == saved[: len(printed)]
    resumed = run(SCRIPT, *flags, inputs=inputs)
    assert (resumed.code, sorted(resumed.values)) == (0, sorted(inputs * 2))
    if flags:
        assert resumed.values == sorted(inputs * 2)
    else:
        assert resumed.values[: len(saved)] == saved
    assert max(Counter(printed + asked()).values()) == 2  # no printed reply is asked for again
