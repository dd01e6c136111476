"""How barriers pair values: in order of arrival, or input by input."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeAlias

import attrs

from ..._types import preview
from ...stm import TVar, Tx
from .._context import Context, Trail
from .._host import START, Entry, Origin
from .._plan import Join, Plan
from .queues import Activity, PortQueue

# By the line of an input, and the index of a barrier's side in the plan.
Unmatched: TypeAlias = dict[tuple[int, int], Iterable[Entry]]
_Groups: TypeAlias = dict[tuple[int, Join], list[PortQueue]]  # by line: a queue for each side

_FEW = 64  # groups of queues that are not worth a sweep
REMEDY = "barrier(matched) drops a value with no partner, and barrier(arrival) pairs across inputs"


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


def pair(tx: Tx, sides: Sequence[PortQueue], cause: Origin, context: Context) -> Entry | None:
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
        if origin.line > line and side.gives_line:
            line = origin.line
    if context.log is not None:
        trail = context.post("barrier", trail, None)
    return values, Origin(input, line, trail, cause.reached)


def unpaired(join: Join, side: str, count: int, first: Any) -> str:
    values = f"{count} unpaired value{'s' * (count > 1)}"
    return f"{_named(join)} holds {values} at {side}, starting with {preview(first)}"


def _named(join: Join) -> str:
    return str(join.node) if join.node.name == "barrier" else f"barrier {join.node}"


class Matcher:
    """The barriers' sides that are paired by input, each with a queue for each input.

    A buffer's policy applies to each of those queues alone. So a value whose partner cannot come
    holds nothing up, and no result depends on when it is swept away.
    """

    def __init__(
        self, activity: Activity, plan: Plan, fixed: Sequence[PortQueue], context: Context
    ) -> None:
        self._activity = activity
        self._plan = plan
        self._context = context
        self._fixed = fixed  # the instance's own queues: those of these sides stay empty
        # Empty queues mean nothing, so they are added in place. Only a sweep replaces the dict.
        self._groups: TVar[_Groups] = activity.variable({}, "unmatched")
        self._dropped: TVar[Counter[str]] = activity.variable(Counter(), "dropped")
        self.lone: TVar[dict[int, Lone]] = activity.variable({}, "lone")  # by side
        self._lone_lines: set[int] = set()  # only beside a log, which grows with the input anyway
        self._most = _FEW

    def sides(self, tx: Tx, join: Join, line: int) -> list[PortQueue]:
        """The queue for this input at each side. A `Latest` side has one for all inputs."""
        groups = self._groups.get(tx)
        if (sides := groups.get((line, join))) is None:
            plans = self._plan.queues
            sides = groups[line, join] = [
                PortQueue(self._activity, plans[i], line) if plans[i].is_matched else self._fixed[i]
                for i in join.sides
            ]
        return sides

    def _held(self, tx: Tx) -> list[tuple[Join, int, PortQueue]]:
        """Each queue of one input that has a value, after the index of its side in the plan."""
        return [
            (join, index, queue)
            for (_, join), sides in self._groups.get(tx).items()
            for index, queue in zip(join.sides, sides, strict=True)
            if queue.size(tx) and queue.gives_line
        ]

    def is_crowded(self, tx: Tx) -> bool:
        return len(self._groups.get(tx)) > self._most

    def sweep(self, tx: Tx, live_lines: Callable[[Tx], list[int]]) -> None:
        """Keep only a count of the values of each input that has none elsewhere in the instance."""
        held, groups, turn = self._held(tx), self._groups.get(tx), self._context.turn
        live = set(lines := live_lines(tx) if held else [])
        kept, dropped, lone = {}, self._dropped.get(tx).copy(), self.lone.get(tx).copy()
        for join, index, queue in held:
            if (line := queue.line) in live:
                kept[line, join] = groups[line, join]
            elif join.drops:
                dropped[f"{_named(join)} dropped values that had no partner"] += queue.discard(tx)
            elif turn is not None and line < turn:  # to fail this turn would fail each later one
                kept[line, join] = groups[line, join]  # an edit may give it a partner
                what = f"an earlier turn's values, starting with {preview(queue.peek(tx)[0])}"
                self._context.notices.once(
                    f"{_named(join)} has no partner for {what}: they are kept"
                )
            else:
                _tally(lone, index, Lone(queue.discard(tx), line, queue.peek(tx)[0]))
                if self._context.log is not None:
                    self._lone_lines.add(line)
        self._groups.set(tx, kept)
        self._dropped.set(tx, dropped)
        self.lone.set(tx, lone)
        self._most = _FEW + 2 * len(kept) + len(lines)  # so sweeps cost a constant for each value

    def stuck(self, tx: Tx) -> Iterator[str]:
        """Describe the values that a sweep has counted, and then those that it has kept."""
        yield from map(Partnerless, self._describe(self.lone.get(tx)))
        waiting: dict[int, Lone] = {}
        for _, index, queue in self._held(tx):
            _tally(waiting, index, Lone(queue.size(tx), queue.line, queue.peek(tx)[0]))
        yield from self._describe(waiting)

    def _describe(self, sides: dict[int, Lone]) -> Iterator[str]:
        for index, lone in sorted(sides.items()):
            side = self._plan.queues[index]
            if side.join is not None and side.can_be_stuck:
                source = "initial" if lone.line == START else self._context.notices.place(lone.line)
                yield f"{unpaired(side.join, side.port.name, lone.count, lone.value)} from {source}"

    def lines(self, tx: Tx) -> set[int]:
        """The inputs that have a value at a plain barrier. Only with a log are all known."""
        held = {queue.line for join, _, queue in self._held(tx) if not join.drops}
        return held | self._lone_lines

    def report(self) -> None:
        for what, count in self._dropped.value.items():
            self._context.notices.count(what, count)

    def save(self, tx: Tx) -> Unmatched:
        return {(queue.line, index): queue.save(tx) for _, index, queue in self._held(tx)}

    def restore(self, tx: Tx, saved: Unmatched) -> None:
        for (line, index), entries in saved.items():
            join = self._plan.queues[index].join
            assert join is not None
            self.sides(tx, join, line)[join.sides.index(index)].restore(tx, entries)
