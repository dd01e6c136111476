"""The style: where each kind of node has spaces, and where its lines may break."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from enum import Enum, auto
from itertools import pairwise
from typing import Final, TypeAlias

import attrs

from ..._compiler import Lexeme, columns, lexeme, tree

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


@attrs.define(eq=False)
class Group:
    """Among items, it lasts until its `CLOSE`. The printer fills in all but the indent."""

    indent: int = INDENT  # of its later lines, from the line on which it starts
    end: int = 0  # the index of the first piece after it
    is_broken: bool = False
    margin: int = 0  # of the line on which it starts
    line: int = 0  # on which the latest element of a chain starts


CLOSE: Final = None
Part: TypeAlias = tree.Syntax | Lexeme
Item: TypeAlias = Part | Gap | Group | None

_OPENINGS = ("(", "[", "{", "<")
_HUGGED = (tree.RecordExpr, tree.ListExpr, tree.Comprehension, tree.Interpolation)
_ROWS = {"or": "or", "and": "and", "??": "??", "+": "+", "-": "+"}  # by operator
# The nodes in which a round or square bracket touches the word before it.
_APPLIED = (tree.Stage, tree.Call, tree.Index, tree.Plumb, tree.Spawn)


class Style:
    def __init__(self, tokens: list[Lexeme]) -> None:
        self._tokens = tokens
        self._starts = [token.span.start for token in tokens]

    def _between(self, start: int, end: int) -> list[Lexeme]:
        return self._tokens[bisect_left(self._starts, start) : bisect_left(self._starts, end)]

    def _parts(self, node: tree.Syntax) -> list[Part]:
        """Its children and its own tokens, in order."""
        at, parts = node.span.start, list[Part]()
        for child in sorted(tree.children(node), key=lambda child: child.span.start):
            parts += *self._between(at, child.span.start), child
            at = child.span.end
        return [*parts, *self._between(at, node.span.end)]

    def layout(self, node: tree.Syntax) -> Iterable[Item]:
        """The node's parts, with gaps and groups. Of two gaps in a row, the later counts."""
        first = self._tokens[bisect_left(self._starts, node.span.start)]
        return [first] if first.span == node.span else self._laid(node, self._parts(node))

    def _laid(self, node: tree.Syntax, parts: list[Part]) -> Iterator[Item]:
        match node:
            case _ if _is_parenthesised(node, parts):
                closing = parts[-2:] if parts[-2] == "," else parts[-1:]
                inside = self._laid(node, parts[1 : -len(closing)])
                comma = (Gap.GLUE, closing[0]) if closing[1:] else ()
                yield from (Group(), parts[0], Gap.SOFT, *inside, *comma, Gap.SOFT)
                yield from (parts[-1], CLOSE)
            case tree.Let():
                yield from _let(parts)
            case tree.TypeDeclaration() | tree.Const() | tree.Protocol():
                yield from (Group(), *parts[:-1], Gap.HANG, parts[-1], CLOSE)
            case tree.Plumb():
                brace = parts.index("{")  # type: ignore[arg-type]
                yield from _bracketed(node, parts[:brace])
                yield from (Group(), parts[brace], Gap.GLUE, *statements(node.statements))
                yield from (Gap.HARD if node.statements else Gap.GLUE, parts[-1], CLOSE)
            case tree.Chain(elements=(first, *_)) if parts[1] == ";":
                is_path = isinstance(first, tree.Reference) and not first.port
                name = sum(map(columns, self._between(first.span.start, first.span.end * is_path)))
                yield from _row(parts, name + 1 if 0 < name <= _SHORT_NAME else INDENT)
            case tree.Binary() if node.operator in _ROWS:
                yield from _row(self._operands(_ROWS[node.operator], parts), INDENT)
            case tree.SumType() | tree.WhereType() | tree.Session() | tree.TupleType() if (
                parts[0] != "("
            ):
                yield from _row(parts, INDENT)
            case tree.If():
                yield from self._conditional(parts)
            case tree.FieldType() if isinstance(parts[-1], Lexeme):  # it has a description
                yield from (Group(), *_spaced(parts[:-1]), Gap.HANG, parts[-1], CLOSE)
            case tree.Unary() | tree.StreamType() | tree.Access() if len(parts) == 2:
                yield from (parts[0], Gap.SPACE if parts[0] == "not" else Gap.GLUE, parts[1])
            case tree.Spread() | tree.SpreadType():
                yield from (parts[0], Gap.GLUE, parts[1])
            case tree.Slice():
                yield from (item for part in parts[:-1] for item in (part, Gap.GLUE))
                yield parts[-1]
            case tree.Interpolation():  # its holes are part of the string
                quote = parts[0]
                assert isinstance(quote, Lexeme)
                yield lexeme("STRING", quote.span.to(parts[-1].span), quote.gap)
            case tree.Binary():
                yield from parts
            case _:
                yield from _bracketed(node, parts)

    def _operands(self, row: str, parts: list[Part]) -> list[Part]:
        """The tree groups a row of operators in pairs, and this undoes that."""
        flat: list[Part] = []
        for part in parts:
            is_same = isinstance(part, tree.Binary) and _ROWS.get(part.operator) == row
            inner = self._bare(part) if is_same else None
            flat += self._operands(row, inner) if inner else [part]
        return flat

    def _conditional(self, parts: list[Part] | None) -> Iterator[Item]:
        yield Group()
        while parts:
            word, condition, then, value, otherwise, last = parts
            yield from (Group(), word, condition, Gap.FILL, then, value, CLOSE)
            yield from (Gap.LINE, otherwise)
            parts = self._bare(last) if isinstance(last, tree.If) else None
        yield from (last, CLOSE)

    def _bare(self, node: Part) -> list[Part] | None:
        """Its parts, unless it is in parentheses."""
        assert isinstance(node, tree.Syntax)
        parts = self._parts(node)
        return None if parts[0] == "(" else parts


def _is_parenthesised(node: tree.Syntax, parts: list[Part]) -> bool:
    """Whether its first bracket is there only to group."""
    if parts[0] != "(" or isinstance(node, tree.Tensor):
        return False
    is_tuple = isinstance(node, tree.TupleType | tree.TupleExpr)
    return not is_tuple or parts[1] == "(" or any(part in ("⊗", "*") for part in parts)


def statements(nodes: Iterable[tree.Syntax]) -> Iterator[Item]:
    for node in nodes:
        yield from (Gap.HARD, Group(), node, CLOSE)


def _let(parts: list[Part]) -> Iterator[Item]:
    word, name, *generic, colon, takes, arrow, gives, equals, body = parts
    yield from (Group(), Group(2 * INDENT), word, name)
    split = next((i for i, part in enumerate(generic) if part == "("), len(generic))
    for bracket in filter(None, (generic[:split], generic[split:])):
        yield from (Gap.GLUE, *_bracketed(None, bracket))
    yield from (Gap.FILL if generic else Gap.SPACE, colon, takes, Gap.FILL, arrow, gives, equals)
    has_braces = isinstance(body, tree.Plumb | tree.Configured)
    yield from (CLOSE, Gap.HANG if has_braces else Gap.FILL, Group(), body, CLOSE, CLOSE)


def _row(parts: list[Part], indent: int) -> Iterator[Item]:
    """Operands with signs between them. A line that goes on starts with its sign."""
    yield from (Group(indent), parts[0])
    for sign, operand in zip(parts[1::2], parts[2::2], strict=True):
        yield from (Gap.HANG if isinstance(operand, tree.Choice) else Gap.FILL, sign, operand)
    yield CLOSE


def _bracketed(node: tree.Syntax | None, parts: list[Part]) -> Iterator[Item]:
    """Any other node. If its last part is a bracket, it holds a list."""
    opening = next((i for i, part in enumerate(parts) if part in _OPENINGS), None)
    if opening is None:
        yield from _spaced(parts)
        return
    bracket, *inside, closer = parts[opening:]
    is_tight = not inside or isinstance(node, tree.Index | tree.Plumb)
    yield from _spaced(parts[:opening])
    if isinstance(node, _APPLIED):
        yield Gap.GLUE
    if isinstance(node, tree.MapType):
        left, key, right, *rest = inside
        yield from (bracket, Gap.GLUE, left, Gap.GLUE, key, Gap.GLUE, *_spaced([right, *rest]))
        yield from (Gap.GLUE, closer)
    elif is_tight or (len(inside) == 1 and _hugs(node, inside[0])):
        yield from (Group(), bracket, Gap.GLUE, *_spaced(inside), Gap.GLUE, closer, CLOSE)
    else:
        edge = Gap.LINE if bracket == "{" else Gap.SOFT
        if bracket == "{" and inside[-1] == ",":
            edge = Gap.HARD
        yield from (Group(), bracket, edge, *_spaced(inside, Gap.LINE), edge, closer, CLOSE)


def _hugs(node: tree.Syntax | None, part: Part) -> bool:
    """Whether the only thing in a bracket starts and ends on the bracket's lines: `map({`."""
    if isinstance(node, tree.ListType):
        return True
    if isinstance(part, tree.Argument) and not part.label:
        part = part.value
    is_text = isinstance(part, tree.Literal) and isinstance(part.value, str)
    is_bare = part.span.source.text[part.span.start] != "("
    return isinstance(node, _APPLIED) and is_bare and (is_text or isinstance(part, _HUGGED))


def _spaced(parts: list[Part], between: Gap = Gap.SPACE) -> Iterator[Item]:
    """`between` goes after each comma, and before the signs of a tensor or a comprehension."""
    yield from parts[:1]
    signs = {part for part in parts if isinstance(part, Lexeme)}
    for last, part in pairwise(parts):
        if part in (",", ":", "?", ".", "@") or last in (".", "@"):
            yield Gap.GLUE
        elif (last == "," and "for" not in signs) or part in ("⊗", "*", "for", "if"):
            yield between
        yield part
