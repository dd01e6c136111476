"""What each step has touched, so that the exhaustive search can tell which steps commute."""

from __future__ import annotations

from collections.abc import Collection, Hashable, Iterable
from typing import Any

import attrs

from ..stm import TVar
from ._steps import Step, Tracked


@attrs.define
class Footprints:
    """Fills in `reads`, `writes` and `opaque` for the steps of one run."""

    _names: dict[TVar[Any], Hashable] = attrs.Factory(dict)
    _read: set[TVar[Any]] = attrs.Factory(set)
    _changed: set[TVar[Any]] = attrs.Factory(set)

    def made(self, variable: TVar[Any], maker: Tracked) -> None:
        """Name a variable in a way that is the same under every schedule."""
        maker.made += 1
        self._names[variable] = (maker.id, maker.made)

    def begin(self, tracked: Tracked) -> None:
        # To leave or to join a variable's waiters decides who goes next, so it counts as a write.
        self._read, self._changed = set(), set(tracked.waits_on)

    def saw(self, reads: Collection[TVar[Any]], writes: list[TVar[Any]]) -> None:
        self._read.update(reads)
        self._changed.update(writes)

    def finish(self, step: Step, tracked: Tracked, others: Iterable[Tracked]) -> None:
        self._changed.update(tracked.waits_on)
        step.reads = set(map(self._name, self._read))
        step.writes = writes = set(map(self._name, self._changed))
        # Of two steps that could wake a task, it matters which one does.
        writes.update(t.id for t in others if not self._changed.isdisjoint(t.waits_on))
        if tracked.waits_on:  # and of two that block, the first is served first, on any variable
            writes.add("the order of waiters")
        began_in_stm, first = tracked.paused_in_stm, tracked.last_step is None
        if tracked.has_ended:
            nursery = tracked.task.parent_nursery
            cancelled = nursery is not None and nursery.cancel_scope.cancel_called  # by its error?
            step.opaque |= cancelled or not began_in_stm
        else:
            tracked.paused_in_stm = tracked.is_in_stm()
            step.opaque |= not (tracked.paused_in_stm and (began_in_stm or first))

    def _name(self, variable: TVar[Any]) -> Hashable:
        return self._names.get(variable, variable)  # one made before the run is its own name
