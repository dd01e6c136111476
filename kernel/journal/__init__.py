"""Durable runs: what passed the door and the order of commits, in one SQLite file."""

from ._store import JournalError

__all__ = ["JournalError"]
