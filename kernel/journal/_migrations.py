"""All that knows formats 1 and 2. A store is brought to the present format as it is opened."""

from __future__ import annotations

import sqlite3
from base64 import b64decode

from ._schema import CALL, CHANGES, FORMAT, SCHEMA, TURN, Change, upsert
from ._store import as_stored

_TOKENS = "input_tokens cached_tokens cache_write_tokens output_tokens"
_RETIRED_CHANGES = {
    "start": upsert("calls", CALL, reset="seconds status result spoilt"),
    "place": "UPDATE calls SET number = ?, position = ? WHERE id = ? AND chat = ?",
    "charge": upsert("charges", f"id call model {_TOKENS} assumed endpoint"),
    "drop stop": "UPDATE runs SET stop = NULL WHERE run = ? AND chat = ?",
}

# These tables are columns of `runs` now. The others have kept their names and columns.
_IN_RUNS = {"stops": "run stop", "outcomes": "run count outputs notices", "turns": TURN}

# Format 1 has no charges. A call costs what its reply says, and one with no reply has no tokens.
# Negative ids leave room for the charges that a mirror goes on to store.
_CHARGE_THE_UNMETERED = f"""
INSERT INTO charges
SELECT -id, id, model,
    {", ".join(f"coalesce(json_extract(usage, '$.{name}'), 0)" for name in _TOKENS.split())},
    CASE WHEN status NOT IN ('done', 'cancelled') THEN 2
         ELSE NOT coalesce(json_extract(usage, '$.input_tokens'), 0) END,
    NULL, 0, 0, chat
FROM (SELECT *, iif(status = 'done', json_extract(result, '$.usage'), '{{}}') AS usage FROM calls)
WHERE model NOT NULL AND id NOT IN (SELECT call FROM charges) AND id <= :last AND (
    status = 'done' OR status != 'suspended'
    AND id <= coalesce((SELECT 0 + value FROM meta WHERE key = 'unmetered calls'), :last)
)
"""

# A failure has only its `message`, and this one goes on to quote what a model must not be told.
_HIDE_MISFITS = """
UPDATE calls SET result = json_set(result, '$.told', :told)
WHERE status = 'failed' AND instr(result, :told) AND id <= :last
"""


def migrate(connection: sqlite3.Connection) -> None:
    """Give the present format to an empty database or an earlier one, in the open transaction."""
    sql = "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    tables = [name for (name,) in connection.execute(sql)]
    connection.execute("DROP INDEX IF EXISTS calls_by_site")
    for table in tables:
        connection.execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    for statement in SCHEMA:
        connection.execute(statement)
    for table in tables:
        rows = connection.execute(f"SELECT *, '' AS chat FROM old_{table}")
        columns = _IN_RUNS.get(table) or " ".join(name for name, *_ in rows.description[:-1])
        connection.executemany(upsert("runs" if table in _IN_RUNS else table, columns), rows)
        connection.execute(f"DROP TABLE old_{table}")
    _fill_in(connection, connection.execute("SELECT max(id) FROM calls").fetchone()[0])
    connection.execute(f"PRAGMA user_version = {FORMAT}")


def restore(connection: sqlite3.Connection, changes: list[Change]) -> None:
    """Fill an empty database with what a mirror has kept as JSON, in any mixture of formats."""
    migrate(connection)
    statements = CHANGES | _RETIRED_CHANGES
    for name, parameters in changes:
        if name == "file" and isinstance(parameters[1], str):
            parameters = parameters[0], b64decode(parameters[1])
        connection.execute(statements[name], as_stored(parameters, ""))
    if earlier := [parameters[0] for name, parameters in changes if name == "start"]:
        _fill_in(connection, max(earlier))


def _fill_in(connection: sqlite3.Connection, last: int | None) -> None:
    """Work out what earlier formats did not store of their calls, which have ids up to `last`."""
    connection.execute("UPDATE calls SET replaced = 1 WHERE number IS NULL AND id <= ?", [last])
    connection.execute(_CHARGE_THE_UNMETERED, {"last": last})
    connection.execute(_HIDE_MISFITS, {"last": last, "told": "the function's result does not fit"})
