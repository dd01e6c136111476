"""`plumb` with a script and the journal `j`, in the current folder."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

from tests.frontend.cli.harness import plumb

ECHO = {"$repeat": "$echo"}


def run(script, *flags, inputs=(1, 2, 3), path="p.plumb", journal="j"):
    Path("script").write_text(json.dumps(script))
    flags = (
        *flags,
        "--script",
        "script",
        "--trace",
        "trace",
        *["--journal", journal] * bool(journal),
    )
    return plumb("run", path, *flags, stdin="".join(json.dumps(v) + "\n" for v in inputs))


def asked():
    """The input of each model call that the last run made."""
    events = map(json.loads, Path("trace").read_text().splitlines())
    return [event["input"] for event in events if event["event"] == "call"]


def sql(statement, path="j"):
    with closing(sqlite3.connect(path)) as journal, journal:
        return journal.execute(statement).fetchall()


def contents():
    with closing(sqlite3.connect("j")) as journal:
        return list(journal.iterdump())
