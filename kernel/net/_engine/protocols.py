"""How a protocol moves: as far as the values at its ports let it, within one delivery."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence

from ..._steps import END, PLACE, Move
from ..._types import preview
from ...stm import Tx
from .._context import ExpressionFailed
from .._host import Origin
from .._plan import Exchange, Hop
from .queues import PortQueue


def moves(
    tx: Tx, exchange: Exchange, queues: Sequence[PortQueue], cause: Origin
) -> Iterator[tuple[Hop | None, object, Origin]]:
    """Take each step that is due, and yield the values that are to go on."""
    place = queues[exchange.queues[PLACE]]
    while (state := _state(tx, exchange, queues)) != END:
        if (move := _due(tx, exchange, exchange.states[state], queues)) is None:
            return
        entry = queues[exchange.queues["in" if move.word == "recv" else move.port]].take(tx)
        assert entry is not None
        value, was = entry
        origin = Origin(was.input, was.line, was.trail, cause.reached)
        place.take(tx)
        if move.next != exchange.start:
            place.add(tx, (move.next, origin))
        if move.word != "choose":
            yield exchange.routes[move.port if move.word == "recv" else "out"], value, origin


def drop_after_end(tx: Tx, exchange: Exchange, queues: Sequence[PortQueue]) -> Counter[str]:
    """Empty the ports of a protocol that has ended, and count the values for a warning."""
    dropped: Counter[str] = Counter()
    if _state(tx, exchange, queues) == END:
        for port, index in exchange.queues.items():
            while port != PLACE and queues[index].take(tx):
                dropped[f"{_named(exchange)} has ended; values dropped"] += 1
    return dropped


def _state(tx: Tx, exchange: Exchange, queues: Sequence[PortQueue]) -> str:
    entry = queues[exchange.queues[PLACE]].peek(tx)
    return exchange.start if entry is None else str(entry[0])


def _due(
    tx: Tx, exchange: Exchange, choices: Sequence[Move], queues: Sequence[PortQueue]
) -> Move | None:
    answer = queues[exchange.queues["in"]].peek(tx)
    for move in choices:
        if move.word != "recv" and queues[exchange.queues[move.port]].size(tx):
            return move
        if move.word == "recv" and answer is not None and _accepts(exchange, move, answer[0]):
            return move
    if answer is not None and (wanted := [move for move in choices if move.word == "recv"]):
        message = f"{_named(exchange)} is at {_steps(wanted)}, but its peer answered"
        error = ExpressionFailed(f"{message} {preview(answer[0])}", "invalid")
        error._discreet = f"{message} something else"
        raise error
    return None


def _accepts(exchange: Exchange, move: Move, answer: object) -> object:
    try:
        return move.test(answer)
    except Exception as error:
        place = f"{_named(exchange)} at {_steps([move])}"
        raise ExpressionFailed.on(answer, place, error) from error


def left_in(exchange: Exchange, port: str, first: object, size: int) -> Iterator[str]:
    """Describe the values that a quiet protocol has in one of its queues."""
    name = _named(exchange)
    if port != PLACE:
        what = "from its peer" if port == "in" else f"at the step {port}"
        yield f"{name} holds {size} value{'s' * (size > 1)} {what}, starting with {preview(first)}"
    elif first != END:
        yield f"{name} waits at {_steps(exchange.states[str(first)])}, in the middle of a round"


def _steps(choices: Sequence[Move]) -> str:
    words = (move.port if move.word == "choose" else f"{move.word} {move.port}" for move in choices)
    return " or ".join(f"`{word}`" for word in words)


def _named(exchange: Exchange) -> str:
    node = exchange.node
    return str(node) if node.name == "protocol" else f"protocol {node}"
