"""The tables, and the statements that change them, in SQL that is not particular to SQLite."""

from __future__ import annotations

from typing import Any, TypeAlias

FORMAT = 3
JOURNAL, SESSION = 0x506C6D62, 0x506C6D73  # SQLite's application ids: "Plmb" and "Plms"

# The name of a statement in `CHANGES`, and its parameters. A list among them is stored as JSON.
Change: TypeAlias = tuple[str, tuple[Any, ...]]

# By table: its key and its columns. Each also has `chat`, the conversation that a row belongs to.
_TABLES = {
    "meta": ("key", "key TEXT, value TEXT NOT NULL"),
    "programs": ("id", "id BIGINT, header TEXT NOT NULL"),
    "runs": (
        "run",
        """run BIGINT, line BIGINT NOT NULL DEFAULT 0, cut BIGINT, stop TEXT,
        count BIGINT, outputs TEXT, notices TEXT,
        program BIGINT, base BIGINT, counters TEXT, status TEXT, counters_after TEXT, state TEXT""",
    ),
    "inputs": ("run, number", "run BIGINT, number BIGINT, value TEXT NOT NULL"),
    "commits": ("run, start", "run BIGINT, start BIGINT, paths TEXT NOT NULL"),
    "calls": (
        "id",
        """id BIGINT, run BIGINT NOT NULL, path TEXT NOT NULL, number BIGINT,
        position BIGINT NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL, model TEXT,
        request TEXT NOT NULL, started DOUBLE PRECISION NOT NULL, seconds DOUBLE PRECISION,
        status TEXT NOT NULL DEFAULT 'started', result TEXT, spoilt INTEGER NOT NULL DEFAULT 0,
        key TEXT, replaced INTEGER NOT NULL DEFAULT 0""",
    ),
    "charges": (
        "id",
        """id BIGINT, call BIGINT NOT NULL, model TEXT NOT NULL, input_tokens BIGINT NOT NULL,
        cached_tokens BIGINT NOT NULL, cache_write_tokens BIGINT NOT NULL,
        output_tokens BIGINT NOT NULL, assumed INTEGER NOT NULL, endpoint TEXT,
        hour_write_tokens BIGINT NOT NULL DEFAULT 0, searches BIGINT NOT NULL DEFAULT 0""",
    ),
    "exchanges": ("path, number", "path TEXT, number BIGINT, messages TEXT NOT NULL"),
    "files": ("digest", "digest TEXT, content BYTEA NOT NULL"),
}

SCHEMA = [
    f"CREATE TABLE {name} ({columns}, chat TEXT NOT NULL DEFAULT '', PRIMARY KEY (chat, {key}))"
    for name, (key, columns) in _TABLES.items()
] + ["CREATE INDEX calls_by_site ON calls (chat, run, path, number)"]


def upsert(table: str, columns: str, reset: str = "") -> str:
    """Add a row, or set these columns in it. Those in `reset` go back to their defaults."""
    key, given = _TABLES[table][0], columns.split()
    changed = [f"{c} = excluded.{c}" for c in given + reset.split() if c not in key.split(", ")]
    return (
        f"INSERT INTO {table} ({', '.join(given)}, chat) VALUES ({'?, ' * len(given)}?) "
        f"ON CONFLICT (chat, {key}) DO UPDATE SET {', '.join(changed)}"
    )


CALL = "id run path number position kind name model request started"
TOKENS = "input_tokens cached_tokens cache_write_tokens output_tokens hour_write_tokens searches"
TURN = "run program base counters status counters_after state"

CLEAR = {f"clear {table}": f"DELETE FROM {table} WHERE chat = ?" for table in _TABLES}

# The last parameter of each is the conversation. A mirror stores the names and the other
# parameters, so they are part of the format.
CHANGES = {
    "set meta": upsert("meta", "key value"),
    "drop meta": "DELETE FROM meta WHERE key = ? AND chat = ?",
    "program": upsert("programs", "id header"),
    "run": upsert("runs", "run line"),
    "cut": "UPDATE runs SET cut = ? WHERE run = ? AND chat = ?",
    "stop": upsert("runs", "run stop"),
    "outcome": upsert("runs", "run count outputs notices"),
    "turn": upsert("runs", TURN),
    "input": upsert("inputs", "run number value"),
    "commits": upsert("commits", "run start paths"),
    "cut commits": "DELETE FROM commits WHERE run = ? AND start >= ? AND chat = ?",
    "begin": upsert("calls", f"{CALL} key", reset="seconds status result spoilt replaced"),
    "finish": "UPDATE calls SET seconds = ?, status = ?, result = ? WHERE id = ? AND chat = ?",
    "interrupted": "UPDATE calls SET status = 'failed', result = ? WHERE id = ? AND chat = ?",
    "spoil": "UPDATE calls SET spoilt = 1 WHERE id = ? AND chat = ?",
    "move": "UPDATE calls SET path = ?, number = ?, position = ? WHERE id = ? AND chat = ?",
    "replace": "UPDATE calls SET number = NULL, replaced = 1 WHERE id = ? AND chat = ?",
    "cut calls": "UPDATE calls SET number = NULL WHERE run = ? AND position > ? AND chat = ?",
    "bill": upsert("charges", f"id call model {TOKENS} assumed endpoint"),
    "drop charge": "DELETE FROM charges WHERE id = ? AND chat = ?",
    "exchange": upsert("exchanges", "path number messages"),
    "file": "INSERT INTO files VALUES (?, ?, ?) ON CONFLICT DO NOTHING",
    **CLEAR,
}
