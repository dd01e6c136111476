"""How barriers pair values: in order of arrival, or input by input."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from typing import TypeAlias

from ...stm import TVar, Tx
from .._context import Context, Trail
from .._host import START, Entry, Origin
from .._plan import Join, Plan
from .activity import Activity
from .queues import Contents, LatestQueue, Queue

# By the line of an input, and the index of a matched barrier's side in the plan.
_Place: TypeAlias = tuple[int, int]
Unmatched: TypeAlias = dict[_Place, Contents]

_FEW = 64  # queues that are not worth a sweep


def pair(
    tx: Tx, join: Join, sides: Sequence[Queue], cause: Origin, context: Context
) -> Entry | None:
    """Take a value from each side of a barrier, if each has one."""
    for side in sides:
        if not side.size(tx):
            return None
    values, input, lines = [], START, set()
    trail: Trail = ()
    for side in sides:
        value, origin = side.take(tx)  # type: ignore[misc]  # there is one
        values.append(value)
        trail += origin.trail
        if origin.input > input:
            input = origin.input
        if type(side) is not LatestQueue:
            lines.add(origin.line)
    if len(lines) > 1 and not getattr(join.node.stage, "arrival", False):
        _note_crossing(join, sorted(lines), context)
    if context.log is not None:
        trail = context.post("barrier", trail, None)
    return values, Origin(input, max(lines), trail, cause.reached)


def _note_crossing(join: Join, lines: list[int], context: Context) -> None:
    notices = context.notices
    if lines[0] == START:  # an initial value has put one side ahead, on purpose and for good
        notices.delays[join] = None
    elif join not in notices.delays and join.node.path not in notices.crossings:
        first, last = notices.place(lines[0]), notices.place(lines[-1])
        message = notices.crossings[join.node.path] = (
            f"{name_of(join)} paired values of different inputs, from {first} and {last}: "
            "to keep the values of one input together, use barrier(matched)"
        )
        notices.once(message)


def name_of(join: Join) -> str:
    return str(join.node) if join.node.name == "barrier" else f"barrier {join.node}"


class Matcher:
    """The sides of an instance's matched barriers, each with a queue for each input.

    A buffer's policy applies to each of those queues alone. So a value whose partner cannot come
    holds nothing up, and no result depends on when it is swept away.
    """

    def __init__(self, activity: Activity, plan: Plan, fixed: Sequence[Queue]) -> None:
        self._activity = activity
        self._plan = plan
        self._fixed = fixed  # the instance's own queues: a matched side's stays empty
        # An empty queue means nothing, so one is added in place. Only a sweep replaces the dict.
        self._queues: TVar[dict[_Place, Queue]] = activity.variable({}, "unmatched")
        self._dropped: TVar[Counter[Join]] = activity.variable(Counter(), "dropped")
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
        """Drop the values of each input that has none elsewhere in the instance."""
        if not (queues := self._queues.get(tx)):
            return
        live = set(lines := live_lines(tx))
        kept, dropped = {}, self._dropped.get(tx).copy()
        for (line, index), queue in queues.items():
            if line in live:
                kept[line, index] = queue
            elif join := self._plan.queues[index].join:
                dropped[join] += queue.discard(tx)
        self._queues.set(tx, kept)
        self._dropped.set(tx, dropped)
        self._most = _FEW + 2 * len(kept) + len(lines)  # so sweeps cost a constant for each value

    def report(self, context: Context) -> None:
        for join, count in (+self._dropped.value).items():
            context.notices.count(f"{name_of(join)} dropped values that had no partner", count)

    def save(self, tx: Tx) -> Unmatched:
        return {place: queue.contents.get(tx) for place, queue in self._queues.get(tx).items()}

    def restore(self, tx: Tx, saved: Unmatched) -> None:
        for (line, index), contents in saved.items():
            self.side(tx, index, line).contents.set(tx, contents)
