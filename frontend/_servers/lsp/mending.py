"""Guesses what a half-written declaration will be, so that its names can still be looked up.

A repair overwrites text, or adds text after the cursor or at the end. So without a cursor every
name keeps its offset, and with one every name up to the cursor does.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress

import attrs

from ..._compiler import CompileError, Lexeme, Source, Span, tokens, tree
from .parsing import Damage, Declaration, Parsed, parse

DECLARATIONS = ("let", "type", "const", "protocol", "use")

_CLOSERS = {"(": ")", "[": "]", "{": "}", 'f"': '"', 'f"""': '"""'}
_AFTER_A_NAME = (",", "()", ": 0", ";id", " else 0", " then 0 else 0", " . end")
_ENDINGS = ("", " = id", " -> !json = id", " . end")
_ROUNDS = 3  # the most separate slips in one declaration
_CUTS = 8  # how many tokens before a slip may be given up with all that follows
_EFFORT = 200_000  # characters parsed for one declaration, after which it is only cut short


def mended(parsed: Parsed, name: tuple[int, int] | None = None) -> tree.Module:
    """The tree with what can be saved of each damaged declaration. `name` is being typed."""
    declarations = list(parsed.module.declarations)
    for damage in parsed.damage:
        is_here = name and damage.span.start <= name[0] < damage.span.end
        declarations += _Mender(damage.span, name if is_here else None).mend(damage)
    declarations.sort(key=lambda each: each.span.start)
    return attrs.evolve(parsed.module, declarations=tuple(declarations))


@attrs.define(eq=False, repr=False)
class _Mender:
    span: Span
    name: tuple[int, int] | None
    _spent: int = 0

    def mend(self, damage: Damage) -> tuple[Declaration, ...]:
        text = " " * self.span.start + self.span.text
        at = damage.problem.span.start
        for _ in range(_ROUNDS):
            best = text, at
            for candidate in self._repairs(text, at):
                if self._spent > _EFFORT:
                    break
                parsed = self._parse(candidate)
                if not parsed.damage:
                    return parsed.module.declarations
                reached = parsed.damage[0].problem.span.start
                if len(candidate) - reached < len(best[0]) - best[1]:
                    best = candidate, reached
            if best == (text, at):
                break
            text, at = best
        for candidate in self._cut_short(text, at):
            if self._spent > 2 * _EFFORT:
                break
            if not (parsed := self._parse(candidate)).damage:
                return parsed.module.declarations
        return ()

    def _parse(self, text: str) -> Parsed:
        self._spent += len(text) - self.span.start
        return parse(text, self.span.file)

    def _repairs(self, text: str, at: int) -> Iterator[str]:
        """Changes that may get the parser past the error at `at`, the mildest first."""
        seen = _tokens(text)
        if self.name:
            start, end = self.name
            closers = _closers([token for token in seen if token.span.start < end])
            closings = ("".join(closers[:count]) for count in range(1, len(closers) + 1))
            for added in (*closings, *_AFTER_A_NAME, *_ENDINGS[1:3]):
                yield text[:end] + added + text[end:]
            if at == start and text[start - 1] == " ":
                yield f"{text[: start - 1]},{text[start:]}"
        before = [token for token in seen if token.span.start < at]
        if seen and at >= seen[-1].span.end:
            yield f"{text}\n{''.join(_closers(seen))}"
        suspects = [*before[-1:], *(token for token in seen if token.span.start == at)]
        stretches = [(token.span.start, token.span.end) for token in suspects]
        # An unfinished line shows only on a later one, but it has left a bracket open.
        places = [token.span.start for token in (*_unclosed(before)[-1:], *before[-1:])]
        for start, end in dict.fromkeys(_line(text, place) for place in (*places, at)):
            line = [token for token in seen if start <= token.span.start < end]
            closing = "".join(_closers(line))
            if closing and text[end : end + len(closing)].isspace():
                yield text[:end] + closing + text[end + len(closing) :]
            if closing and not self.name:  # it may end in an operator, whose operand is to come
                last = line[-1].span.start
                if not text[end : last + len(closing)].strip():
                    padded = closing.ljust(end - last)
                    yield text[:last] + padded + text[last + len(padded) :]
            stretches += [(t.span.start, end) for t in line if t == ";" and t.type == "SIGN"][-1:]
            stretches.append((start, end))
        for start, end in dict.fromkeys(stretches):
            is_the_head = (
                len(seen) > 1 and start <= seen[1].span.start < end and seen[0] in DECLARATIONS
            )
            if not is_the_head and not (self.name and start <= self.name[0] < end):
                yield text[:start] + " " * (end - start) + text[end:]

    def _cut_short(self, text: str, at: int) -> Iterator[str]:
        """The text up to the name or the error, with its brackets closed."""
        limit = self.name[1] if self.name else at
        seen = [token for token in _tokens(text) if token.span.end <= limit]
        for count in range(len(seen), 0, -1)[: 1 if self.name else _CUTS]:
            kept, closers = text[: seen[count - 1].span.end], "".join(_closers(seen[:count]))
            for added in ("", *_AFTER_A_NAME[1:]) if self.name else ("",):
                yield from (kept + added + closers + ending for ending in _ENDINGS)


def _tokens(text: str) -> list[Lexeme]:
    """Those before the first that cannot be read."""
    found: list[Lexeme] = []
    with suppress(CompileError):
        for token in tokens(Source("", text), 0):
            found.append(token)
    return found


def _unclosed(seen: list[Lexeme]) -> list[Lexeme]:
    opened: list[Lexeme] = []
    for token in seen:
        if token.type in ("SIGN", "F_START") and token in _CLOSERS:
            opened.append(token)
        elif token.type in ("SIGN", "F_END") and token in map(_CLOSERS.get, opened):
            while _CLOSERS[opened.pop()] != token:
                pass
    return opened


def _closers(seen: list[Lexeme]) -> list[str]:
    return [_CLOSERS[token] for token in reversed(_unclosed(seen))]


def _line(text: str, at: int) -> tuple[int, int]:
    end = text.find("\n", at)
    return text.rfind("\n", 0, at) + 1, len(text) if end < 0 else end
