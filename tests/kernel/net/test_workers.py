"""Nodes share tasks, and none of them can tell."""

import contextvars
from contextlib import AsyncExitStack
from functools import partial

import pytest
import trio
from trio.lowlevel import current_task
from trio.testing import wait_all_tasks_blocked

from kernel.agents.llm import open_door
from kernel.door import InFront
from kernel.errors import RunError
from kernel.net import Filter, Function, Map, Network, Pass
from kernel.sim import outcomes, simulate

from .running import chain, count_tasks, worker


def fan(*functions):
    network = Network()
    for function in functions:
        network.wire(network.input, network.add(Function(function)), network.output)
    return network


async def same(value):
    return value


async def test_a_run_that_has_no_work_has_no_task():
    before = count_tasks()
    async with chain(Function(same), Function(same)).open():
        await wait_all_tasks_blocked()
        assert count_tasks() == before


async def test_instant_steps_share_one_task():
    tasks = set()

    async def note(value):
        tasks.add(current_task())
        return value

    assert await fan(*[note] * 200).call(1) == [1] * 200
    assert len(tasks) == 1


async def test_slow_steps_run_side_by_side_and_hold_up_no_instant_one(autojump_clock):
    async def slow(value):
        await trio.sleep(10)
        return "slow", trio.current_time()

    async def instant(value):
        return "instant", trio.current_time()

    outputs = await fan(slow, instant, slow, instant, slow).call(0)
    assert outputs == [("instant", 0)] * 2 + [("slow", 10)] * 3


async def test_an_endless_loop_of_instant_steps_lets_other_nodes_and_tasks_run():
    network = fan(same)
    spinner = network.add(Function(same))
    network.wire(network.input, spinner, spinner)
    async with network.open() as run:
        assert await run.exchange("through") == "through"


@pytest.mark.parametrize("sleeps", [False, True])
async def test_a_node_sees_its_callers_context_variables_and_its_own_changes(sleeps):
    variable = contextvars.ContextVar("variable")

    async def change(name, seen):
        if sleeps:
            await trio.lowlevel.checkpoint()
        seen = [*seen, variable.get()]
        variable.set(name)
        return seen

    variable.set("caller")
    async with chain(Function(partial(change, "a")), Function(partial(change, "b"))).open() as run:
        assert await run.exchange([]) == ["caller", "caller"]
        assert await run.exchange([]) == ["a", "b"]
    assert variable.get() == "caller"


def test_to_cancel_one_nodes_step_touches_no_other_node():
    async def fail_on_two(value):
        await trio.sleep(1 if value == 2 else 0)
        return 1 / (value - 2)

    async def slow(value):
        await trio.sleep(5 if value == 1 else 0)
        return "slow"

    async def hang_on_two(value):
        await trio.sleep(100 if value == 2 else 0)
        return "hang"

    async def main():
        outputs = []
        async with fan(fail_on_two, slow, hang_on_two).open() as run:
            await run.inlet.send_batch([1, 2])
            with pytest.raises(RunError, match="ZeroDivisionError"):
                while True:
                    outputs.append(await run.outlet.receive())
        return frozenset(outputs), len(outputs), trio.current_time()

    for seed in range(30):
        assert simulate(main, seed) == ({-1, "slow", "hang"}, 3, 5)


async def test_no_step_starts_after_one_has_cancelled_the_run():
    started = []

    async def cancel(value):
        scope.cancel()

    async def note(value):
        started.append(value)

    with trio.CancelScope() as scope:
        await chain(Function(cancel), Function(note)).call(1)
    assert (scope.cancelled_caught, started) == (True, [])


def test_in_a_simulation_each_ready_node_is_a_choice():
    async def answer(name, value):
        return name

    async def main():
        return "".join(await fan(partial(answer, "a"), partial(answer, "b")).call(0))

    assert outcomes(main) == {"ab", "ba"}


async def test_a_route_through_a_thousand_forks_that_meet_again_runs():
    network = Network()
    last = network.input
    for _ in range(1000):
        meet = network.add(Pass())
        network.wire(last, network.add(Filter(lambda n: n % 2)), network.add(Map(abs)), meet)
        network.wire(last, network.add(Filter(lambda n: not n % 2)), meet)
        network.wire(meet, last := network.add(Map(lambda n: n + 1)))
    network.wire(last, network.output)
    assert await network.call(0) == [1000]


async def test_a_nodes_name_never_becomes_code():
    network = Network()
    network.wire(network.input, network.add(Map(int), "'''\n{raise}"), network.output)
    with pytest.raises(RunError, match=r"^'''\n\{raise\} failed on"):
        await network.call("x")


async def test_a_function_may_keep_a_nursery_and_a_lock_from_step_to_step(autojump_clock):
    stack, lock = AsyncExitStack(), trio.Lock()

    async def session(value):
        if value == 0:
            await stack.enter_async_context(trio.open_nursery())
            await stack.enter_async_context(lock)
        if value == 3:
            await stack.aclose()
        return value

    async def borrow(value):
        return lock.statistics().owner is current_task()

    async with chain(Function(session), Function(borrow), worker(1)).open() as run:
        assert [await run.exchange(value) for value in range(4)] == [False] * 4
    assert not lock.locked()


async def test_a_node_that_has_a_task_of_its_own_lets_others_run():
    async def spin(value):
        if not value:
            await trio.lowlevel.checkpoint()
        return 1

    network = fan(same)
    spinner = network.add(Function(spin))
    network.wire(network.input, spinner, spinner)
    async with network.open(overlap=True) as run:
        assert [await run.exchange(0) for _ in range(5)] == [0] * 5


async def test_a_map_and_a_call_back_from_a_thread_see_the_variables_of_their_sender():
    variable = contextvars.ContextVar("variable")

    async def look():
        return variable.get()

    def in_thread():
        variable.set("thread")
        return trio.from_thread.run(look)

    async def function(value):
        variable.set("node")
        return await trio.to_thread.run_sync(in_thread)

    network = chain(Function(function), Map(lambda seen: (seen, variable.get())))
    assert await network.call(0) == [("thread", "node")]


async def test_ctrl_c_can_interrupt_a_function():
    async def look(value):
        return trio.lowlevel.currently_ki_protected()

    assert await chain(Function(look)).call(0) == [False]
    async with open_door(watch=InFront) as door:
        assert await chain(Function(look)).call(0, door=door) == [False]
