"""How large a program may be."""

from __future__ import annotations

from .._diagnostics import CompileError, Span, error

SOURCE_BYTES = 4 * 1024 * 1024
NESTING = 100
NODES = 100_000


def too_deep(span: Span, hint: str = "split it into smaller parts") -> CompileError:
    return error("limit", f"this passes the nesting limit of {NESTING} levels", span, hint)


def too_large(what: str, span: Span, hint: str) -> CompileError:
    message = f"{what} passes the limit of {NODES:,} nodes after expansion"
    return error("limit", message, span, hint)
