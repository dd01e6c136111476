"""No file that a command writes can take a journal's place."""

import os
from pathlib import Path

import pytest

from .harness import plumb


@pytest.mark.parametrize("trace", ["j.db", "./j.db", "soft", "hard", "j.db-wal"])
@pytest.mark.parametrize("journal", [["--journal", "j.db"], []], ids=["its own", "another run's"])
def test_a_trace_cannot_overwrite_a_journal(program, trace, journal):
    run = "run", program("let main : !int -> !int = id"), "--input", "1"
    plumb(*run, "--journal", "j.db")
    os.symlink("j.db", "soft")
    os.link("j.db", "hard")
    refused = plumb(*run, *journal, "--trace", trace)
    assert (refused.code, refused.out) == (2, "")
    is_a_flag_clash = journal and trace != "j.db-wal"
    assert f"would overwrite {repr(trace) if is_a_flag_clash else 'a journal'}" in refused.err
    assert plumb("replay", "j.db").values == [1]


def test_a_trace_cannot_name_a_journal_that_is_about_to_be_made(program):
    run = "run", program("let main : !int -> !int = id"), "--input", "1", "--journal", "j.db"
    assert plumb(*run, "--trace", str(Path("j.db").absolute())).code == 2
    assert plumb(*run).values == [1]
