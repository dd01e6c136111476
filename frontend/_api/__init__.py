"""The Python API: `Program` and `Journal`, from any event loop or none."""
# ruff: noqa: F401
# mypy: implicit-reexport

from typing import TYPE_CHECKING

from kernel._util import late_names

if TYPE_CHECKING:
    from .chat import Chat, SyncChat
    from .file import File
    from .program import Program, compile, load, open_program
    from .stored import Journal, Sessions
else:  # A run without a journal does not need sqlite3.
    __getattr__, __dir__ = late_names(__name__)
