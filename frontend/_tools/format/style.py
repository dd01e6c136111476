"""The style: where each rule of the grammar has spaces, and where its lines may break."""

from __future__ import annotations

from collections.abc import Iterator
from enum import Enum, auto
from itertools import pairwise
from typing import TypeAlias

import attrs

from ..._compiler import Lexeme, columns, concrete

INDENT = 2
_SHORT_NAME = 8  # up to this width, a chain's later lines have their `;` under the first


class Gap(Enum):
    """What stands between two tokens. Only a group that does not fit on its line is broken."""

    GLUE = auto()  # nothing
    SPACE = auto()  # the default
    SOFT = auto()  # nothing, or a new line in a broken group
    LINE = auto()  # a space, or a new line in a broken group
    FILL = auto()  # a space, or a new line if the group's next part does not fit
    HANG = auto()  # a space, or a new line if not even the start of the next part fits
    HARD = auto()  # a new line, or two if the source has an empty line here


@attrs.frozen
class Open:
    """Starts a group. Its later lines are indented from the line on which it starts."""

    indent: int = INDENT


@attrs.frozen
class Close:
    """Ends the innermost group."""


Part: TypeAlias = concrete.Branch | Lexeme
Item: TypeAlias = Part | Gap | Open | Close

_CLOSERS = {"(": ")", "[": "]", "{": "}", "<": ">"}
_HUGGED = ("record_expr", "list_expr", "comprehension", "string", "interpolation")
_ROWS = ("either", "both", "default", "sum", "sum_type", "streams", "session", "where_type")
# The rules in which a round or square bracket touches the word before it.
_APPLIED = ("stage", "application", "call", "module_call", "index", "plumb", "spawn")


def layout(branch: concrete.Branch) -> Iterator[Item]:
    """The branch's own parts, with gaps and groups. Of two gaps in a row, the later counts."""
    parts = branch.parts
    match branch.rule:
        case "let":
            yield from _let(parts)
        case "type_declaration" | "const" | "protocol":
            yield from (Open(), *parts[:-1], Gap.HANG, parts[-1], Close())
        case "plumb":
            brace = parts.index("{")  # type: ignore[arg-type]
            yield from _bracketed("plumb", parts[:brace])
            yield from (Open(), parts[brace], Gap.GLUE)
            yield from statements(parts[brace + 1 : -1])
            yield from (Gap.HARD if parts[brace + 2 :] else Gap.GLUE, parts[-1], Close())
        case "chain":
            name = sum(map(columns, _tokens(parts[0]))) if _rule(parts[0]) == "path" else 0
            yield from _row(parts, name + 1 if 0 < name <= _SHORT_NAME else INDENT)
        case rule if rule in _ROWS:
            yield from _row(parts, INDENT)
        case "conditional":
            yield from _conditional(branch)
        case "field" if isinstance(parts[-1], Lexeme):  # it has a description
            yield from (Open(), *_spaced(parts[:-1]), Gap.HANG, parts[-1], Close())
        case "unary" | "stream" if parts[0] != "not":
            yield from (parts[0], Gap.GLUE, parts[1])
        case "own_field":
            yield from (parts[0], Gap.GLUE, parts[1])
        case "binary" | "this":
            yield from parts
        case rule:
            yield from _bracketed(rule, parts)


def statements(parts: list[Part]) -> Iterator[Item]:
    for part in parts:
        yield from (Gap.HARD, Open(), part, Close())


def _let(parts: list[Part]) -> Iterator[Item]:
    word, name, *generic, colon, takes, arrow, gives, equals, body = parts
    yield from (Open(), Open(2 * INDENT), word, name)
    for part in generic:
        yield from (Gap.GLUE, part)
    yield from (Gap.FILL if generic else Gap.SPACE, colon, takes, Gap.FILL, arrow, gives, equals)
    has_braces = _rule(body) in ("plumb", "configured")
    yield from (Close(), Gap.HANG if has_braces else Gap.FILL, Open(), body, Close(), Close())


def _row(parts: list[Part], indent: int) -> Iterator[Item]:
    """Operands with signs between them. A line that goes on starts with its sign."""
    yield from (Open(indent), parts[0])
    for sign, operand in zip(parts[1::2], parts[2::2], strict=True):
        yield from (Gap.HANG if _rule(operand) == "choice" else Gap.FILL, sign, operand)
    yield Close()


def _conditional(branch: Part) -> Iterator[Item]:
    yield Open()
    while isinstance(branch, concrete.Branch) and branch.rule == "conditional":
        word, condition, then, value, otherwise, branch = branch.parts
        yield from (Open(), word, condition, Gap.FILL, then, value, Close(), Gap.LINE, otherwise)
    yield from (branch, Close())


def _bracketed(rule: str, parts: list[Part]) -> Iterator[Item]:
    """Any other rule. If its last part is a bracket, it holds a list."""
    opening = next((i for i, part in enumerate(parts) if part in _CLOSERS), None)
    if opening is None:
        yield from _spaced(parts)
        return
    bracket, *inside, closer = parts[opening:]
    yield from _spaced(parts[:opening])
    if rule in _APPLIED:
        yield Gap.GLUE
    if rule == "map_type":
        left, key, right, *rest = inside
        yield from (bracket, Gap.GLUE, left, Gap.GLUE, key, Gap.GLUE, *_spaced([right, *rest]))
        yield from (Gap.GLUE, closer)
    elif not inside or rule in ("index", "plumb") or (len(inside) == 1 and _hugs(rule, inside[0])):
        yield from (Open(), bracket, Gap.GLUE, *_spaced(inside), Gap.GLUE, closer, Close())
    else:
        edge = Gap.LINE if bracket == "{" else Gap.SOFT
        if bracket == "{" and inside[-1] == ",":
            edge = Gap.HARD
        yield from (Open(), bracket, edge, *_spaced(inside, Gap.LINE), edge, closer, Close())


def _hugs(rule: str, part: Part) -> bool:
    """Whether the only thing in a bracket starts and ends on the bracket's lines: `map({`."""
    if rule == "list_type":
        return True
    if isinstance(part, concrete.Branch) and part.rule == "argument" and len(part.parts) == 1:
        (part,) = part.parts
    return rule in _APPLIED and _rule(part) in _HUGGED


def _spaced(parts: list[Part], between: Gap = Gap.SPACE) -> Iterator[Item]:
    """`between` goes after each comma, and before the signs of a tensor or a comprehension."""
    yield from parts[:1]
    for last, part in pairwise(parts):
        if part in (",", ":", "?", ".", "@") or last in (".", "@"):
            yield Gap.GLUE
        elif last == "," or part in ("⊗", "*", "for", "if"):
            yield between
        yield part


def _rule(part: Part) -> str:
    return part.rule if isinstance(part, concrete.Branch) else ""


def _tokens(part: Part) -> Iterator[Lexeme]:
    return part.tokens() if isinstance(part, concrete.Branch) else iter([part])
