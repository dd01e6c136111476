"""No file that a command writes can take a journal's place."""

import os
from pathlib import Path

import pytest

import frontend

from .harness import plumb


@pytest.mark.parametrize("trace", ["j.db", "./j.db", "soft", "hard", "j.db-wal"])
def test_a_trace_cannot_overwrite_a_journal(program, trace):
    run = "run", program("let main : !int -> !int = id"), "--input", "1"
    plumb(*run, "--journal", "j.db")
    os.symlink("j.db", "soft")
    os.link("j.db", "hard")
    refused = plumb(*run, "--trace", trace)
    assert (refused.code, refused.out) == (2, "")
    assert "would overwrite a journal" in refused.err
    why = "would overwrite a journal" if trace in ("hard", "j.db-wal") else "a file of their own"
    with pytest.raises(frontend.SettingsError, match=why):
        frontend.load("p.plumb").call_sync(1, journal="j.db", trace=trace)
    assert plumb("replay", "j.db").values == [1]


@pytest.mark.parametrize("flag", ["--journal", "--session", "--cache"])
def test_a_trace_cannot_name_a_store_that_is_about_to_be_made(program, flag):
    run = "run", program("let main : !int -> !int = id"), "--input", "1", flag, "j.db"
    assert plumb(*run, "--trace", str(Path("j.db").absolute())).code == 2
    assert plumb(*run).values == [1]
