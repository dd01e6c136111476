"""Choices of data, which the schedule makes from inside a step."""

import pytest
import trio

from kernel.sim import PCT, Random, ScheduleFailure, SimulationError, explore, outcomes, replay
from kernel.sim._network import current


async def two_draw():
    drawn = []

    async def draw(name):
        drawn.append((name, current().choose("size", 2)))

    async with trio.open_nursery() as nursery:
        nursery.start_soon(draw, "a")
        nursery.start_soon(draw, "b")
    return tuple(drawn)


@pytest.mark.parametrize("reduce", [False, True])
def test_every_choice_is_tried_in_every_order(reduce):
    assert outcomes(two_draw, reduce=reduce) == {
        ((first, x), (second, y)) for first, second in ("ab", "ba") for x in (0, 1) for y in (0, 1)
    }


@pytest.mark.parametrize("strategy", [None, Random(), PCT()])
def test_choices_shrink_and_replay(strategy):
    async def main():
        drawn = [current().choose("size", 6) for _ in range(9)]
        current().tell("all are drawn")
        if drawn[4] >= 2:
            raise ValueError(drawn)

    with pytest.raises(ScheduleFailure, match="all are drawn") as failure:
        explore(main, strategy=strategy)
    with pytest.raises(ValueError) as again:
        replay(main, failure.value.token)
    assert again.value.args == ([0, 0, 0, 0, 2, 0, 0, 0, 0],)


def test_there_is_no_world_outside_a_simulation():
    with pytest.raises(SimulationError, match="only in a simulation"):
        current()
