"""A trace or a page is private, and replaces nothing but an earlier one."""

import os
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

import frontend
from kernel._doors import refuse_to_displace

from .harness import plumb

RUN = "run", "p.plumb", "--input", "1", "--script", "s.json"
WRITERS = (*RUN, "--trace"), ("show", "j.db", "--html")


@pytest.fixture(autouse=True)
def files(program):
    program('let main : !int -> !int = agent { prompts: ["prompt.md"] }')
    texts = {"prompt.md": "<!doctype html>", "s.json": '{"main": [2]}', "tools.py": "x = 1"}
    for name, text in texts.items():
        Path(name).write_text(text)
    assert plumb(*RUN, "--journal", "j.db", "--cache", "c.db").code == 0


def contents():
    return {path: path.read_bytes() for path in Path().iterdir()}


def test_no_other_file_is_replaced_under_any_name():
    plumb(*RUN, "--session", "chat.db")
    os.link("p.plumb", "hard.html")
    os.symlink("c.db", "soft.jsonl")
    before, program = contents(), frontend.load("p.plumb")
    for file in *before, "chat.db-wal":
        for writer in WRITERS:
            assert "would overwrite" in plumb(*writer, file).err
        with pytest.raises(frontend.SettingsError, match="would overwrite"):
            program.call_sync(1, script="s.json", trace=file)
    assert contents() == before


@pytest.mark.parametrize("writer", WRITERS)
def test_a_new_file_is_private_and_may_be_written_again(writer):
    os.symlink("out", "link")
    assert plumb(*writer, "link").code == 0
    assert Path("out").stat().st_mode & 0o777 == 0o600
    with open("out", "ab") as file:
        file.write(b"earlier run")
    os.chmod("out", 0o644)
    assert plumb(*writer, "out").code == plumb(*writer, "/dev/null").code == 0
    assert b"earlier run" not in Path("out").read_bytes()
    assert Path("out").stat().st_mode & 0o777 == 0o600


def test_a_trace_shares_standard_error_with_what_is_there():
    Path("s.json").write_text('{"main": [2], "nobody": []}')
    warning, *events = plumb(*RUN, "--trace", "/dev/stderr").err.splitlines()
    assert ("nobody" in warning, len(events)) == (True, 3)


def test_a_trace_escapes_what_a_terminal_would_obey():
    Path("s.json").write_text('{"main": [{"$raw": "\\u009b2J\\u202e"}, 2]}')
    assert '"text":"\\u009b2J\\u202e"' in plumb(*RUN, "--trace", "/dev/stderr").err


def test_a_database_may_not_take_another_for_its_own_rollback_file():
    refuse_to_displace("run")
    os.rename("j.db", "run-journal")
    with pytest.raises(frontend.SettingsError, match=r"would delete .*run-journal"):
        refuse_to_displace("run")


def test_a_refusal_leaves_a_database_locked():
    with closing(sqlite3.connect("j.db")) as holder:
        holder.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE")
        assert "would overwrite" in plumb(*RUN, "--trace", "j.db").err
        code = "import sqlite3; sqlite3.connect('j.db', 0).execute('PRAGMA user_version')"
        assert b"locked" in subprocess.run([sys.executable, "-c", code], capture_output=True).stderr
