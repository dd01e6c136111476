"""An MCP server whose tools are programs."""
# ruff: noqa: F401
# mypy: implicit-reexport

from typing import TYPE_CHECKING

from kernel._util import late_names

if TYPE_CHECKING:
    from .server import make_server
else:  # The subprocess of `check` imports this package, and does not need the SDK.
    __getattr__, __dir__ = late_names(__name__)
