"""The steps of a protocol, and the automaton that they make. The engine and the checker ask."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, TypeAlias

import attrs

END = ""  # the state after `end`. Any other is named after the port of its first move
PLACE = "<step>"  # the port whose queue holds a protocol's state, unless that is the first


@attrs.frozen
class Send:
    """A step of a `Protocol`: a value at the input `port` goes to the peer."""

    port: str


@attrs.frozen
class Recv:
    """A step of a `Protocol`: the peer's answer leaves by the output `port`, if it passes `test`.

    `test` runs inside a transaction: it must be quick, and may run more than once.
    """

    port: str
    test: Callable[[Any], object] = lambda answer: True


Steps: TypeAlias = Sequence["Send | Recv | Literal['loop', 'end'] | Mapping[str, Steps]"]


@attrs.frozen
class Move:
    word: Literal["send", "recv", "choose"]  # the last picks a branch that has no step
    port: str
    next: str
    test: Callable[[Any], object] = bool  # of a `recv`


States: TypeAlias = Mapping[str, tuple[Move, ...]]  # in the order written, so the start is first


def automaton(steps: Steps) -> States:
    """Raises `ValueError` if the steps are no protocol."""
    if not steps or isinstance(steps[0], str):
        raise ValueError("a protocol needs a step")
    states: dict[str, tuple[Move, ...]] = {}
    _add(steps, states, _name(steps, 0, ""))
    ports = ["in", "out", PLACE, END, *(move.port for moves in states.values() for move in moves)]
    if len(set(ports)) < len(ports):
        raise ValueError('each step needs a port of its own, other than "in" and "out"')
    return states


def _add(steps: Steps, states: dict[str, tuple[Move, ...]], start: str, first: int = 0) -> None:
    for at in range(first, len(steps)):
        step, name = steps[at], _name(steps, at, start)
        if name in states and not isinstance(step, str):
            raise ValueError(f"two steps have the port {name!r}")
        if isinstance(step, Send | Recv):
            states[name] = (_move(steps, at, "", start),)
        elif at < len(steps) - 1:
            raise ValueError('nothing can follow "loop", "end" or a choice')
        elif not isinstance(step, str):
            states[name] = tuple(_move(branch, 0, label, start) for label, branch in step.items())
            if {"send", "recv"} <= {move.word for move in states[name]}:
                raise ValueError("the branches of a choice cannot start with both Send and Recv")
            for branch in step.values():
                _add(branch, states, start, not isinstance(branch[0], str))


def _move(steps: Steps, at: int, label: str, start: str) -> Move:
    match steps[at] if steps else None:
        case Send(port):
            return Move("send", port, _name(steps, at + 1, start))
        case Recv(port, test):
            return Move("recv", port, _name(steps, at + 1, start), test)
        case str():
            return Move("choose", label, _name(steps, at, start))
    raise ValueError(f'the branch {label!r} must start with a step, or be only "loop" or "end"')


def _name(steps: Steps, at: int, start: str) -> str:
    match steps[at] if at < len(steps) else None:
        case Send(port) | Recv(port):
            return port
        case "loop":
            return start
        case "end":
            return END
        case Mapping() as choice if choice:
            label, branch = next(iter(choice.items()))
            return branch[0].port if branch and isinstance(branch[0], Send | Recv) else label
    raise ValueError('steps must end with "loop", "end" or a choice')
