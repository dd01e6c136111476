"""Durable runs: what passed the door and the order of commits, in one SQLite file."""

from ._file import JournalError

__all__ = ["JournalError"]
