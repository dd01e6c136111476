"""The default budget: how many model calls one input may cause, so that every loop ends."""

from __future__ import annotations

import attrs

CALLS_PER_INPUT = 100
_RECENT_INPUTS = 1024  # far more than the queues let be under way at once


@attrs.define(eq=False, repr=False)
class Allowance:
    """The calls of one input, or of one element of an `each`, which then draws on its `parent`."""

    most: int
    parent: Allowance | None = None
    _made: int = 0
    _in_loops: dict[object, list[Allowance]] = attrs.Factory(dict)  # the elements', by their `each`

    @property
    def left(self) -> int:
        return self.most - self._made + (0 if self.parent is None else self.parent.left)

    def take(self) -> None:
        if self._made < self.most or self.parent is None:
            self._made += 1
        else:
            self.parent.take()

    def of(self, input: int) -> Allowance:
        return self

    def split(self, count: int, stated: int, loop: object = None) -> list[Allowance]:
        """An allowance for each of `count` elements, whose process states that many calls.

        `loop` names an `each` that a loop may reach again. Only its first list earns allowances.
        Later lists use them up, and elements past their end have only what the parent has left.
        """
        earned = self._in_loops.get(loop)
        if not earned:
            most = max(CALLS_PER_INPUT, stated) if self.most else 0
            earned = [Allowance(most, self) for _ in range(count)]
            if loop is not None:
                self._in_loops[loop] = earned
        return earned[:count] + [Allowance(0, self)] * (count - len(earned))


@attrs.define(eq=False, repr=False)
class Allowances:
    """Those of a run's inputs, for a network that states `stated` calls."""

    stated: int = 0
    _by_input: dict[int, Allowance] = attrs.Factory(dict)  # the latest to be used comes last

    def of(self, input: int) -> Allowance:
        found = self._by_input.pop(input, None) or Allowance(max(CALLS_PER_INPUT, self.stated))
        self._by_input[input] = found
        if len(self._by_input) > _RECENT_INPUTS:
            del self._by_input[next(iter(self._by_input))]
        return found
