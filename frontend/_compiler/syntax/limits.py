"""How large a program, and one of its inputs, may be."""

from __future__ import annotations

from kernel._types import MAX_NESTING

from ..diagnostics import CompileError, Span, error

SOURCE_BYTES = 4 * 1024 * 1024
INPUT_BYTES = 64 * 1024 * 1024
NODES = 100_000


def too_long(span: Span, hint: str = "") -> CompileError:
    return error("limit", "the source passes the limit of 4 MiB", span, hint)


def too_deep(span: Span, hint: str = "split it into smaller parts") -> CompileError:
    return error("limit", f"this passes the nesting limit of {MAX_NESTING} levels", span, hint)


def too_large(what: str, span: Span, hint: str) -> CompileError:
    message = f"{what} passes the limit of {NODES:,} nodes after expansion"
    return error("limit", message, span, hint)
