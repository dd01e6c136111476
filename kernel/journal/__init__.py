"""Durable runs: what passed the door and the order of commits, in one SQLite file."""

from ._store import FORMAT, JournalError

__all__ = ["FORMAT", "JournalError"]
