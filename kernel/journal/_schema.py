"""The journal's tables, and the statements that change them."""

from __future__ import annotations

import sqlite3

FORMAT = 3
APPLICATION = 0x506C6D62  # "Plmb"
SESSION = 0x506C6D73  # "Plms": a journal with a run for each turn, and the tables below
ENDING = "ending"  # the key in `meta` that says why the last process stopped early

_FORMAT_1 = f"""
PRAGMA application_id = {APPLICATION};
CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
CREATE TABLE runs (run INTEGER PRIMARY KEY, line INTEGER NOT NULL, cut INTEGER);
CREATE TABLE inputs (run INTEGER, number INTEGER, value TEXT NOT NULL, PRIMARY KEY (run, number));
CREATE TABLE commits (run INTEGER, start INTEGER, paths TEXT NOT NULL, PRIMARY KEY (run, start));
CREATE TABLE calls (
    id INTEGER PRIMARY KEY, run INTEGER NOT NULL, path TEXT NOT NULL, number INTEGER,
    position INTEGER NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL, model TEXT,
    request TEXT NOT NULL, started REAL NOT NULL, seconds REAL, status TEXT NOT NULL, result TEXT,
    spoilt INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX calls_by_site ON calls (run, path, number);
"""

# Each later format only adds tables, and an empty one means what the format before it meant.
_ADDED_TABLES = {
    (2, "charges"): """
    id INTEGER PRIMARY KEY, call INTEGER NOT NULL, model TEXT NOT NULL,
    input_tokens INTEGER NOT NULL, cached_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL, output_tokens INTEGER NOT NULL, assumed INTEGER NOT NULL,
    endpoint TEXT
""",
    (2, "stops"): "run INTEGER PRIMARY KEY, message TEXT NOT NULL",
    (2, "outcomes"): "run INTEGER PRIMARY KEY, count INTEGER NOT NULL, outputs TEXT, notices TEXT",
    (3, "effects"): "call INTEGER PRIMARY KEY, key TEXT",
}

_SESSION_TABLES = f"""
PRAGMA application_id = {SESSION};
CREATE TABLE programs (id INTEGER PRIMARY KEY, header TEXT NOT NULL);
CREATE TABLE turns (
    run INTEGER PRIMARY KEY, program INTEGER NOT NULL, base INTEGER, counters TEXT NOT NULL,
    status TEXT NOT NULL, counters_after TEXT NOT NULL, state TEXT
);
CREATE TABLE exchanges (
    path TEXT, number INTEGER, messages TEXT NOT NULL, PRIMARY KEY (path, number)
);
"""

# It is made when the first file is stored.
FILES = "CREATE TABLE IF NOT EXISTS files (digest TEXT PRIMARY KEY, content BLOB NOT NULL)"

# A mirror stores these keys, so they are part of the format. None is ever changed or removed.
CHANGES = {
    "meta": "INSERT INTO meta VALUES (?, ?)",
    "run": "INSERT INTO runs VALUES (?, ?, NULL)",
    "input": "INSERT INTO inputs VALUES (?, ?, ?)",
    "commits": "INSERT OR REPLACE INTO commits VALUES (?, ?, ?)",
    "start": "INSERT OR REPLACE INTO calls VALUES (?,?,?,?,?,?,?,?,?,?, NULL, 'started', NULL, 0)",
    "finish": "UPDATE calls SET seconds = ?, status = ?, result = ? WHERE id = ?",
    "place": "UPDATE calls SET number = ?, position = ? WHERE id = ?",
    "spoil": "UPDATE calls SET spoilt = 1 WHERE id = ?",
    "cut": "UPDATE runs SET cut = ? WHERE run = ?",
    "cut commits": "DELETE FROM commits WHERE run = ? AND start >= ?",
    "cut calls": "UPDATE calls SET number = NULL WHERE run = ? AND position > ?",
    "set meta": "INSERT OR REPLACE INTO meta VALUES (?, ?)",
    "drop meta": "DELETE FROM meta WHERE key = ?",
    "charge": "INSERT OR REPLACE INTO charges VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
    "drop charge": "DELETE FROM charges WHERE id = ?",
    "stop": "INSERT OR REPLACE INTO stops VALUES (?, ?)",
    "drop stop": "DELETE FROM stops WHERE run = ?",
    "outcome": "INSERT OR REPLACE INTO outcomes VALUES (?, ?, ?, ?)",
    "drop outcome": "DELETE FROM outcomes WHERE run = ?",
    "program": "INSERT INTO programs VALUES (?, ?)",
    "turn": "INSERT OR REPLACE INTO turns VALUES (?, ?, ?, ?, ?, ?, ?)",
    "exchange": "INSERT INTO exchanges VALUES (?, ?, ?)",
    "file": "INSERT OR IGNORE INTO files VALUES (?, ?)",
    "effect": "INSERT INTO effects VALUES (?, ?)",
    "drop effect": "DELETE FROM effects WHERE call = ?",
    "interrupted": "UPDATE calls SET status = 'failed', result = ? WHERE id = ?",
    "move": "UPDATE calls SET path = ?, number = ?, position = ? WHERE id = ?",
}


def create(connection: sqlite3.Connection, *, is_session: bool) -> None:
    connection.executescript(f"BEGIN; {_FORMAT_1} {_SESSION_TABLES * is_session}")
    migrate(connection, 1)
    connection.execute("COMMIT")


def stand_in(connection: sqlite3.Connection, version: int) -> None:
    """Let a journal of an earlier format be read as the present one, with no change to its file."""
    connection.execute("PRAGMA temp_store = MEMORY")
    for (since, name), columns in _ADDED_TABLES.items():
        if since > version:
            connection.execute(f"CREATE TEMP TABLE {name} ({columns})")


def migrate(connection: sqlite3.Connection, version: int) -> None:
    """Turn an earlier format into the present one, within the caller's transaction."""
    for (since, name), columns in _ADDED_TABLES.items():
        if since > version:
            connection.execute(f"DROP TABLE IF EXISTS temp.{name}")
            connection.execute(f"CREATE TABLE {name} ({columns})")
    connection.execute(f"PRAGMA user_version = {FORMAT}")
