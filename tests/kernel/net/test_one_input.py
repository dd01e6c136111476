"""The task that waits for a run of one input does its work, and a batch keeps such tasks."""

import contextvars

import attrs
import pytest
import trio
from trio.lowlevel import current_task
from trio.testing import wait_all_tasks_blocked

from kernel.agents.llm import open_door
from kernel.door import InFront
from kernel.errors import RunError, Suspended
from kernel.net import Function, Network, Queued, open_batch, run_all

from .running import chain, count_tasks


@attrs.frozen
class Own(Queued):
    """One of the kernel's own stages, which holds on to no task."""

    step: object

    def _stepper(self, host):
        return self.step


async def name_the_task(host, value):
    await trio.sleep(value)
    return (("out", current_task()),)


async def test_a_chain_needs_no_task_and_leaves_the_callers_name(autojump_clock):
    async def count(host, value):
        await trio.sleep(1)
        return (("out", count_tasks()),)

    name = current_task().name
    assert await chain(Own(count), Own(count)).call(0) == [count_tasks()]
    assert current_task().name == name


async def test_a_function_never_runs_in_the_callers_task():
    async def function(value):
        return current_task()

    assert await chain(Function(function)).call(0) != [current_task()]


async def test_branches_still_run_side_by_side(autojump_clock):
    network = Network()
    for _ in range(3):
        network.wire(network.input, network.add(Own(name_the_task)), network.output)
    assert len({*await network.call(5)}) == 3
    assert trio.current_time() == 5


async def test_outputs_leave_while_a_step_goes_on_and_more_than_fit(autojump_clock):
    times = []

    class Timing(InFront):
        def emitted(self, values):
            times.extend([trio.current_time()] * len(values))

    async def many(host, value):
        for number in range(600):
            await host.emit(("out", number))
        await trio.sleep(7)

    async with open_door() as door:
        assert await chain(Own(many)).call(0, door=Timing(door)) == [*range(600)]
    assert times == [0] * 600


@pytest.mark.parametrize("error", [RunError("broke"), Suspended("later")])
async def test_a_step_that_fails_or_is_suspended_ends_the_run(error):
    async def step(host, value):
        await host.emit(("out", value))
        raise error

    with pytest.raises(RunError) as raised:
        await chain(Own(step)).call(1)
    assert (raised.value, error.outputs) == (error, [1])


async def test_a_step_that_waits_for_ever_is_stuck():
    async def step(host, value):
        host.waits_for = "nothing"
        await host.until(lambda tx: tx.retry())

    with pytest.raises(RunError, match="waits for nothing"):
        await chain(Own(step)).call(1)


async def test_a_failure_elsewhere_cancels_the_callers_step_and_not_the_caller(autojump_clock):
    async def fail(host, value):
        raise RunError("broke")

    network = Network()
    for stage in Own(name_the_task), Own(fail):
        network.wire(network.input, network.add(stage), network.output)
    with pytest.raises(RunError, match="broke"):
        await network.call(100)
    await trio.sleep(1)
    assert trio.current_time() == 1


async def test_cancelling_the_caller_leaves_nothing(autojump_clock):
    before = count_tasks()
    with trio.move_on_after(1) as scope:
        await chain(Own(name_the_task)).call(100)
    assert (scope.cancelled_caught, count_tasks()) == (True, before)


async def test_a_batch_keeps_its_tasks_and_no_input_sees_anothers_variables(autojump_clock):
    variable = contextvars.ContextVar("variable", default="unset")

    async def step(host, value):
        seen = variable.get()
        variable.set(value)
        await trio.sleep(1)
        return (("out", (seen, current_task())),)

    async def job(number, line, value):
        return await network.call(value)

    network = chain(Own(step))
    async with open_batch(job, 4, lambda done, failed: None) as batch:
        seen, tasks = zip(*await run_all(batch, range(40)), strict=True)
    assert (set(seen), len(set(tasks)), trio.current_time()) == ({"unset"}, 4, 10)


async def test_a_batch_takes_blocked_senders_in_turn(autojump_clock):
    async def job(number, line, value):
        await trio.sleep(1)
        return [value]

    async with open_batch(job, 1, lambda *_: None) as batch, trio.open_nursery() as nursery:
        for value in range(6):
            nursery.start_soon(batch.inlet.send, value)
            await wait_all_tasks_blocked()
        assert [await batch.outlet.receive() for _ in range(6)] == [*range(6)]
