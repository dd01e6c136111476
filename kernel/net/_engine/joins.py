"""The fused stages that hold values back: barriers, which pair them, and protocols."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from operator import attrgetter
from typing import Any, TypeAlias

import attrs

from ..._steps import END, PLACE, Move
from ..._types import preview
from ...policies import Latest
from ...stm import TVar, Tx
from .._context import START, Entry, ExpressionFailed, Origin, Trail
from .._plan import Exchange, Join
from .queues import Activity, PortQueue, Ready

# By the line of an input, and the index of a barrier's side in the plan.
Unmatched: TypeAlias = dict[tuple[int, int], Iterable[Entry]]
_Groups: TypeAlias = dict[tuple[int, Join], list[PortQueue]]  # by line: a queue for each side

_FEW = 64  # groups of queues that are not worth a sweep


@attrs.frozen
class Lone:
    """The unpaired values at one side. Only the earliest input's is kept."""

    count: int
    line: int
    value: Any


def _tally(sides: dict[int, Lone], index: int, new: Lone) -> None:
    old = sides.get(index) or Lone(0, new.line, new.value)
    earlier = new if new.line < old.line else old
    sides[index] = Lone(old.count + new.count, earlier.line, earlier.value)


class Partnerless(str):
    """Describes stuck values that no later input can free."""


class Joins:
    """Those of one instance. A side that is paired by input has a queue for each input.

    A buffer's policy applies to each of those queues alone. So a value whose partner cannot come
    holds nothing up, and no result depends on when it is swept away.
    """

    def __init__(self, instance: Activity) -> None:
        self._instance, self._context = instance, instance.context
        self._queues = instance.queues  # those of sides that are paired by input stay empty
        # Empty queues mean nothing, so they are added in place. Only a sweep replaces the dict.
        self._groups: TVar[_Groups] = instance.variable({}, "unmatched")
        self.dropped: TVar[Counter[str]] = instance.variable(Counter(), "dropped")  # by warning
        self.lone: TVar[dict[int, Lone]] = instance.variable({}, "lone")  # by side
        self._lone_lines: set[int] = set()  # only beside a log, which grows with the input anyway
        self._orphans: set[int] = set()  # earlier turns whose values an edit left with no partner
        self._most = _FEW

    def sides(self, tx: Tx, join: Join, line: int) -> list[PortQueue]:
        """The queue for this input at each side. A `Latest` side has one for all inputs."""
        groups = self._groups.get(tx) if join.by_input else {}
        if (sides := groups.get((line, join))) is None:
            sides = groups[line, join] = [
                PortQueue(self._instance, queue.plan, line) if queue.plan.is_matched else queue
                for queue in map(self._queues.__getitem__, join.sides.values())
            ]
        return sides

    def pair(self, tx: Tx, sides: Sequence[PortQueue], cause: Origin) -> Entry | None:
        """Take a value from each side of a barrier, if each has one."""
        for side in sides:
            if not side.size(tx):
                return None
        values, input, line = [], START, START
        trail: Trail = ()
        for side in sides:
            value, origin = side.take(tx)
            values.append(value)
            trail += origin.trail
            if origin.input > input:
                input = origin.input
            if origin.line > line and side.plan.gives_line:
                line = origin.line
        if self._context.log is not None:
            trail = self._context.post("barrier", trail, None)
        return values, Origin(input, line, trail, cause.reached)

    def sample(self, tx: Tx, cause: Origin, woken: list[Ready]) -> None:
        """End a delivery. Protocols, and barriers with a `Latest` side, fire now."""
        rank, reached = -1, cause.reached
        while due := [j for q in reached if (j := q.plan.join) and j.routes and j.rank > rank]:
            join = min(due, key=attrgetter("rank"))  # upstream first, as it may feed the others
            rank = join.rank
            if isinstance(join, Exchange):
                self._exchange(tx, join, cause, woken)
                continue
            for line in dict.fromkeys([q.line for q in reached if q.plan.join is join]):
                sides = self.sides(tx, join, line)
                while entry := self.pair(tx, sides, cause):
                    join.routes["out"](tx, self._instance, *entry, woken)

    def _exchange(self, tx: Tx, exchange: Exchange, cause: Origin, woken: list[Ready]) -> None:
        """Take each step that is due. After the end, drop all that is left at the ports."""
        queues = {port: self._queues[index] for port, index in exchange.sides.items()}
        place, start = queues.pop(PLACE), next(iter(exchange.states))
        while (state := (place.peek(tx) or [start])[0]) != END:
            if (move := _due(tx, exchange, exchange.states[state], queues)) is None:
                return
            value, was = queues["in" if move.word == "recv" else move.port].take(tx)
            origin = Origin(was.input, was.line, was.trail, cause.reached)
            place.take(tx)
            if move.next != start:
                place.add(tx, (move.next, origin))
            if move.word != "choose":
                route = exchange.routes[move.port if move.word == "recv" else "out"]
                route(tx, self._instance, value, origin, woken)
        for queue in queues.values():
            while queue.take(tx):
                late = Counter([f"{exchange} has ended; values dropped"])
                self.dropped.set(tx, self.dropped.get(tx) + late)

    def _held(self, tx: Tx) -> list[tuple[Join, int, PortQueue]]:
        """Each queue of one input that has a value, after the index of its side in the plan."""
        return [
            (join, index, queue)
            for (_, join), sides in self._groups.get(tx).items()
            for index, queue in zip(join.sides.values(), sides, strict=True)
            if queue.size(tx) and queue.plan.gives_line
        ]

    def is_crowded(self, tx: Tx) -> bool:
        return len(self._groups.get(tx)) > self._most

    def sweep(self, tx: Tx, live_lines: Callable[[Tx], list[int]]) -> None:
        """Keep only a count of the values of each input that has none elsewhere in the instance."""
        held, groups, turn = self._held(tx), self._groups.get(tx), self._context.turn
        live = set(lines := live_lines(tx) if held else [])
        kept, dropped, lone = {}, self.dropped.get(tx).copy(), self.lone.get(tx).copy()
        for join, index, queue in held:
            if (line := queue.line) in live:
                kept[line, join] = groups[line, join]
            elif join.drops:
                dropped[f"{join} dropped values that had no partner"] += queue.discard(tx)
            elif line in self._orphans:  # to undo the edit gives it a partner again
                kept[line, join] = groups[line, join]
                what = f"an earlier turn's values, starting with {preview(queue.peek(tx)[0])}"
                self._context.notices.once(f"{join} has no partner for {what}: they are kept")
            elif turn is not None and line < turn:  # to fail this turn would fail each later one
                dropped[f"{join} dropped unpaired values of earlier turns"] += queue.discard(tx)
            else:
                _tally(lone, index, Lone(queue.discard(tx), line, queue.peek(tx)[0]))
                if self._context.log is not None:
                    self._lone_lines.add(line)
        self._groups.set(tx, kept)
        self.dropped.set(tx, dropped)
        self.lone.set(tx, lone)
        self._most = _FEW + 2 * len(kept) + len(lines)  # so sweeps cost a constant for each value

    def stuck(self, tx: Tx) -> Iterator[str]:
        """Describe the values that a sweep has counted, those that it has kept, and all others."""
        yield from map(Partnerless, self._describe(self.lone.get(tx)))
        waiting: dict[int, Lone] = {}
        for _, index, queue in self._held(tx):
            _tally(waiting, index, Lone(queue.size(tx), queue.line, queue.peek(tx)[0]))
        yield from self._describe(waiting)
        for queue in self._queues:
            side, size = queue.plan, queue.size(tx)
            if side.join is not None and size > side.seeded and not isinstance(side.policy, Latest):
                yield from _left_at(side.join, side.port.name, size, queue.peek(tx)[0])

    def _describe(self, sides: dict[int, Lone]) -> Iterator[str]:
        for index, lone in sorted(sides.items()):
            side = self._queues[index].plan
            if side.join is not None and side.can_be_stuck:
                source = "initial" if lone.line == START else self._context.notices.place(lone.line)
                for left in _left_at(side.join, side.port.name, lone.count, lone.value):
                    yield f"{left} from {source}"

    def lines(self, tx: Tx) -> set[int]:
        """The inputs that have a value at a plain barrier. Only with a log are all known."""
        held = {queue.line for join, _, queue in self._held(tx) if not join.drops}
        return held | self._lone_lines

    def save(self, tx: Tx) -> Unmatched:
        return {(queue.line, index): queue.save(tx) for _, index, queue in self._held(tx)}

    def restore(self, tx: Tx, saved: Unmatched, live_lines: Callable[[Tx], list[int]]) -> None:
        """A sweep comes before each save, so only an edit leaves a line that is not live."""
        if saved and self._context.turn is not None:
            self._orphans = {line for line, _ in saved}.difference(live_lines(tx))
        for (line, index), entries in saved.items():
            side = self._queues[index].plan
            assert side.join is not None
            sides = dict(zip(side.join.sides, self.sides(tx, side.join, line), strict=True))
            sides[side.port.name].restore(tx, entries)


def _due(
    tx: Tx, exchange: Exchange, choices: Sequence[Move], queues: dict[str, PortQueue]
) -> Move | None:
    answer = queues["in"].peek(tx)
    for move in choices:
        if move.word != "recv" and queues[move.port].size(tx):
            return move
        if move.word == "recv" and answer is not None and _accepts(exchange, move, answer[0]):
            return move
    if answer is not None and (wanted := [move for move in choices if move.word == "recv"]):
        message = f"{exchange} is at {_steps(wanted)}, but its peer answered"
        error = ExpressionFailed(f"{message} {preview(answer[0])}", "invalid")
        error._discreet = f"{message} something else"
        raise error
    return None


def _accepts(exchange: Exchange, move: Move, answer: object) -> object:
    try:
        return move.test(answer)
    except Exception as error:
        raise ExpressionFailed.on(answer, f"{exchange} at {_steps([move])}", error) from error


def _left_at(join: Join, port: str, count: int, first: Any) -> Iterator[str]:
    """Describe the values that a quiet join has in one of its queues."""
    values, example = f"value{'s' * (count > 1)}", f"starting with {preview(first)}"
    if not isinstance(join, Exchange):
        yield f"{join} holds {count} unpaired {values} at {port}, {example}"
    elif port != PLACE:
        where = "from its peer" if port == "in" else f"at the step {port}"
        yield f"{join} holds {count} {values} {where}, {example}"
    elif first != END:
        yield f"{join} waits at {_steps(join.states[first])}, in the middle of a round"


def _steps(choices: Sequence[Move]) -> str:
    words = (move.port if move.word == "choose" else f"{move.word} {move.port}" for move in choices)
    return " or ".join(f"`{word}`" for word in words)
