"""Journals to show."""

import json
import re
import sqlite3
from contextlib import closing
from pathlib import Path

from tests.frontend.cli.harness import plumb

AGENTS = "".join(
    f'let {name} : !string -> !string = agent {{ prompt: "Answer." }}\n' for name in ["a", "b", "c"]
)
ECHO = [{"$repeat": "$echo"}]


def record(wiring, inputs, *flags, code=0, lets=AGENTS, **script):
    """Run into `run.db`. An agent with no replies of its own echoes."""
    main = f"let main : !string -> !string = plumb(input, output) {{\n{wiring}\n}}"
    Path("p.plumb").write_text(lets + main, "utf-8")
    script = dict.fromkeys(re.findall(r"let (\w+) .* = agent", lets), ECHO) | script
    Path("script.json").write_text(json.dumps(script))
    stdin = "".join(json.dumps(value) + "\n" for value in inputs)
    files = "--script", "script.json", "--journal", "run.db"
    result = plumb("run", "p.plumb", *files, *flags, stdin=stdin)
    assert result.code == code, result.err


def alter(sql):
    """Stand in for a crash, or for the passing of time."""
    with closing(sqlite3.connect("run.db")) as connection, connection:
        connection.execute(sql)


def write_page(*flags):
    result = plumb("show", "run.db", "--html", "run.html", *flags)
    assert (result.code, result.out, result.err) == (0, "", "")
    return Path("run.html").absolute()
