"""How barriers pair values: in order of arrival, or input by input."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import attrs

from ..._types import preview
from ...stm import TVar, Tx
from .._context import Context, Trail
from .._host import START, Entry, Origin
from .._plan import Join, Plan
from .activity import Activity
from .queues import Contents, Queue

# By the line of an input, and the index of a barrier's side in the plan.
_Place: TypeAlias = tuple[int, int]
Unmatched: TypeAlias = dict[_Place, Contents]

_FEW = 64  # queues that are not worth a sweep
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


def pair(tx: Tx, sides: Sequence[Queue], cause: Origin, context: Context) -> Entry | None:
    """Take a value from each side of a barrier, if each has one."""
    for side in sides:
        if not side.size(tx):
            return None
    values, input, line = [], START, START
    trail: Trail = ()
    for side in sides:
        value, origin = side.take(tx)  # type: ignore[misc]  # there is one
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
        self, activity: Activity, plan: Plan, fixed: Sequence[Queue], context: Context
    ) -> None:
        self._activity = activity
        self._plan = plan
        self._context = context
        self._fixed = fixed  # the instance's own queues: those of these sides stay empty
        # An empty queue means nothing, so one is added in place. Only a sweep replaces the dict.
        self._queues: TVar[dict[_Place, Queue]] = activity.variable({}, "unmatched")
        self._dropped: TVar[Counter[str]] = activity.variable(Counter(), "dropped")
        self.lone: TVar[dict[int, Lone]] = activity.variable({}, "lone")  # by side
        self._lone_lines: set[int] = set()  # only beside a log, which grows with the input anyway
        self._most = _FEW

    def side(self, tx: Tx, index: int, line: int) -> Queue:
        """The queue in which a value of this input is to wait."""
        queues = self._queues.get(tx)
        if (queue := queues.get((line, index))) is None:
            queue = queues[line, index] = Queue(self._activity, self._plan.queues[index], line)
        return queue

    def sides(self, tx: Tx, join: Join, line: int) -> list[Queue]:
        """The queue for this input at each side. A `Latest` side has one for all inputs."""
        queues = self._queues.get(tx)
        return [queues.get((line, index)) or self._fixed[index] for index in join.sides]

    def is_crowded(self, tx: Tx) -> bool:
        return len(self._queues.get(tx)) > self._most

    def sweep(self, tx: Tx, live_lines: Callable[[Tx], list[int]]) -> None:
        """Keep only a count of the values of each input that has none elsewhere in the instance."""
        waiting = {place: queue for place, queue in self._queues.get(tx).items() if queue.size(tx)}
        live = set(lines := live_lines(tx) if waiting else [])
        kept, dropped, lone = {}, self._dropped.get(tx).copy(), self.lone.get(tx).copy()
        for (line, index), queue in waiting.items():
            join, turn = self._plan.queues[index].join, self._context.turn
            assert join is not None
            if line in live:
                kept[line, index] = queue
            elif join.drops:
                dropped[f"{_named(join)} dropped values that had no partner"] += queue.discard(tx)
            elif turn is not None and line < turn:  # to fail this turn would fail each later one
                what = f"an earlier turn's values, starting with {preview(queue.first(tx))}"
                dropped[f"{_named(join)} had no partner for {what}, so dropped"] += queue.discard(
                    tx
                )
            else:
                _tally(lone, index, Lone(queue.discard(tx), line, queue.first(tx)))
                if self._context.log is not None:
                    self._lone_lines.add(line)
        self._queues.set(tx, kept)
        self._dropped.set(tx, dropped)
        self.lone.set(tx, lone)
        self._most = _FEW + 2 * len(kept) + len(lines)  # so sweeps cost a constant for each value

    def stuck(self, tx: Tx) -> Iterator[str]:
        """Describe the values that a sweep has counted, and then those that it has kept."""
        yield from map(Partnerless, self._describe(self.lone.get(tx)))
        waiting: dict[int, Lone] = {}
        for (line, index), queue in self._queues.get(tx).items():
            _tally(waiting, index, Lone(queue.size(tx), line, queue.first(tx)))
        yield from self._describe(waiting)

    def _describe(self, sides: dict[int, Lone]) -> Iterator[str]:
        for index, lone in sorted(sides.items()):
            side = self._plan.queues[index]
            if side.join is not None and side.can_be_stuck:
                source = "initial" if lone.line == START else self._context.notices.place(lone.line)
                yield f"{unpaired(side.join, side.port.name, lone.count, lone.value)} from {source}"

    def lines(self, tx: Tx) -> set[int]:
        """The inputs that have a value at a plain barrier. Only with a log are all known."""
        held = (place for place, queue in self._queues.get(tx).items() if queue.size(tx))
        return self._lone_lines | {line for line, i in held if self._plan.queues[i].can_be_stuck}

    def report(self) -> None:
        for what, count in self._dropped.value.items():
            self._context.notices.count(what, count)

    def save(self, tx: Tx) -> Unmatched:
        return {place: queue.contents.get(tx) for place, queue in self._queues.get(tx).items()}

    def restore(self, tx: Tx, saved: Unmatched) -> None:
        for (line, index), contents in saved.items():
            self.side(tx, index, line).contents.set(tx, contents)
