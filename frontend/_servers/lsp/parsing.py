"""Parses a file again after an edit, and reuses the declarations that the edit did not touch."""

from __future__ import annotations

import re
from bisect import bisect_left
from functools import lru_cache
from typing import Any, TypeAlias

import attrs

from ..._compiler import (
    LETTER,
    Diagnostic,
    Source,
    Span,
    concrete,
    desugar,
    field_names,
    normalised,
    read,
    tree,
)

Declaration: TypeAlias = tree.Let | tree.TypeDeclaration | tree.Const | tree.Protocol | tree.Use

# How these words are parsed depends on whether the file declares them as plain processes.
_BEFORE_A_BRACKET = re.compile(rf"(?<!{LETTER})({LETTER}++)\(")
_IN_A_BARRIER = re.compile(rf"barrier\s*\(\s*({LETTER}+)")
_PLAIN = re.compile(rf"let\s+({LETTER}+)\s*:|plumb\s*\(([^()]*)\)")


@attrs.frozen(eq=False, repr=False)
class Damage:
    """A stretch of source that has a syntax error, and so is not in the tree."""

    span: Span
    problem: Diagnostic


@attrs.frozen(eq=False, repr=False)
class Parsed:
    """A declaration before the latest edit may have spans of an earlier text, at equal offsets."""

    module: tree.Module
    damage: list[Damage]

    @property
    def text(self) -> str:
        return self.module.span.source.text


def parse(text: str, file: str, earlier: Parsed | None = None) -> Parsed:
    """Raises `CompileError` only for too long a text."""
    if earlier and earlier.text == normalised(text):
        return earlier
    before, after, shift = _reusable(earlier, normalised(text)) if earlier else ([], [], 0)
    kept = {each.span.start: (each, each.span.end) for each in before}
    kept |= {each.span.start + shift: (each, each.span.end + shift) for each in after}
    fresh = read(text, file, {start: end for start, (_, end) in kept.items()})
    declarations: list[Declaration] = []
    damage: list[Damage] = []
    for branch in fresh.declarations:
        module, problems = desugar(attrs.evolve(fresh, declarations=[branch]))
        declarations += module.declarations
        damage += (Damage(_extent(branch), problem) for problem in problems)
    in_place = set(before)
    for each, _ in map(kept.__getitem__, fresh.skipped):
        declarations.append(each if each in in_place else _moved(each, fresh.source, shift))
    declarations.sort(key=lambda each: each.span.start)
    return Parsed(tree.Module(Span(fresh.source, 0, 0), tuple(declarations)), damage)


def _reusable(earlier: Parsed, new: str) -> tuple[list[Declaration], list[Declaration], int]:
    """The unchanged declarations before the edit and after it, and how far the latter move."""
    old = earlier.text
    head = _common_start(old, new)
    tail = len(old) - _common_start(old[head:][::-1], new[head:][::-1])
    plain = _plain_names(old) | _plain_names(new)

    def is_settled(each: Declaration) -> bool:
        is_first_on_line = not each.span.start or old[each.span.start - 1] == "\n"
        return is_first_on_line and plain.isdisjoint(_words_at_brackets(each.span.text))

    # The edit may continue the last declaration before it.
    before = [each for each in earlier.module.declarations if each.span.end <= head][:-1]
    after = [each for each in earlier.module.declarations if each.span.start > tail]
    return [*filter(is_settled, before)], [*filter(is_settled, after)], len(new) - len(old)


@lru_cache(maxsize=4096)
def _words_at_brackets(text: str) -> list[str]:
    return _BEFORE_A_BRACKET.findall(text) + _IN_A_BARRIER.findall(text)


def _plain_names(text: str) -> set[str]:
    found = (name or streams for name, streams in _PLAIN.findall(text))
    return set(re.findall(f"{LETTER}+", " ".join(found)))


def _common_start(a: str, b: str) -> int:
    lengths = range(1, min(len(a), len(b)) + 1)
    return bisect_left(lengths, True, key=lambda length: a[:length] != b[:length])


def _extent(declaration: concrete.Branch | concrete.Broken) -> Span:
    tokens = list(declaration.tokens())
    return tokens[0].span.to(tokens[-1].span)


def _moved(node: Any, source: Source, shift: int) -> Any:
    """A copy of a tree, with each span `shift` characters later in `source`."""
    parts = []
    for name in field_names(node.__class__):
        part = getattr(node, name)
        if isinstance(part, tree.Syntax):
            part = _moved(part, source, shift)
        elif isinstance(part, tuple):
            part = tuple([p if isinstance(p, str) else _moved(p, source, shift) for p in part])
        parts.append(part)
    span = Span(source, node.span.start + shift, node.span.end + shift)
    return node.__class__(span, *parts, depth=node.depth)
