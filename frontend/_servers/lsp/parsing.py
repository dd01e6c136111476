"""Parses a file again after an edit, and reuses the declarations that the edit did not touch."""

from __future__ import annotations

from bisect import bisect_left
from typing import Any

from ..._compiler import File, Source, Span, read_source, source_of, tree


def parse(text: str, file: str, earlier: File | None = None) -> File:
    """Raises `CompileError` only for too long a text.

    A declaration before the edit keeps the spans of an earlier text, at equal offsets.
    """
    source = source_of(text, file)
    if not earlier:
        return read_source(source, {})
    old, new, declarations = earlier.text, source.text, earlier.module.declarations
    if old == new:
        return earlier
    head = _common_start(old, new)
    tail = len(old) - _common_start(old[head:][::-1], new[head:][::-1])
    # The edit may continue the last declaration before it.
    known = [each for each in declarations if each.span.end <= head][:-1]
    known += (_moved(d, source, len(new) - len(old)) for d in declarations if d.span.start > tail)
    return read_source(source, {each.span.start: each for each in known})


def _common_start(a: str, b: str) -> int:
    lengths = range(1, min(len(a), len(b)) + 1)
    return bisect_left(lengths, True, key=lambda length: a[:length] != b[:length])


def _moved(node: Any, source: Source, shift: int) -> Any:
    """A copy of a tree, with each span `shift` characters later in `source`."""
    parts = []
    for name in tree.field_names(node.__class__):
        part = getattr(node, name)
        if isinstance(part, tree.Syntax):
            part = _moved(part, source, shift)
        elif isinstance(part, tuple):
            part = tuple([p if isinstance(p, str) else _moved(p, source, shift) for p in part])
        parts.append(part)
    span = Span(source, node.span.start + shift, node.span.end + shift)
    return node.__class__(span, *parts, depth=node.depth)
