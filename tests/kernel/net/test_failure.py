import pytest
import trio
from hypothesis import example, given
from hypothesis import strategies as st
from trio.testing import MockClock

from kernel import SingleSlot
from kernel.errors import RunError
from kernel.net import Barrier, Buffer, Filter, Function, Initial, Map, Network
from tests.kernel.net.running import chain, count_tasks, drive, worker


def fail_on(bad):
    def function(value):
        if value == bad:
            raise ValueError(f"bad {value}")
        return value

    return function


async def test_a_failing_expression_undoes_its_own_delivery_alone():
    network, seen = chain(), []
    network.wire(network.input, network.add(worker(seen=seen)))
    network.wire(network.input, network.add(Map(fail_on(2)), "halve", where="a.plumb:3"))
    async with network.open() as run:
        with pytest.raises(RunError, match=r"halve \(a.plumb:3\) failed on 2: bad 2"):
            await run.inlet.send_batch([0, 1, 2, 3])
        assert [await run.outlet.receive(), await run.outlet.receive()] == [0, 1]
        with pytest.raises(RunError, match="bad 2"):
            await run.outlet.receive()
    assert seen == [0, 1]


async def test_earlier_inputs_finish_and_later_ones_are_cancelled(autojump_clock):
    late = []
    network = chain(worker(1, seen=late), worker(2.25, fail_on(1)), worker(10))
    result = await drive(network, range(1000))
    assert (result.outputs, result.times) == ([0], [13.25])
    assert isinstance(result.error.__cause__, ValueError)
    assert late == [0, 1, 2, 3, 4, 5]


async def test_the_other_branches_of_the_failed_input_are_cancelled(autojump_clock):
    network = chain(worker(100))
    network.wire(network.input, network.add(worker(1, fail_on(0))))
    result = await drive(network, [0])
    assert (result.outputs, trio.current_time()) == ([], 1)
    assert "bad 0" in str(result.error)


async def test_a_worker_that_failed_still_serves_an_earlier_input(autojump_clock):
    network = Network()
    last = network.add(worker(1, fail_on(1)))
    network.wire(network.input, last, network.output)
    network.wire(network.input, network.add(worker(10, str)), last)
    assert (await drive(network, [0, 1, 2])).outputs == [0, "0"]


async def test_a_worker_that_was_cancelled_still_serves_an_earlier_input(autojump_clock):
    network = Network()
    last = network.add(worker(2))
    network.wire(network.input, last, network.output)
    network.wire(network.input, network.add(worker(10, str)), last)
    network.wire(network.input, network.add(worker(1.5, fail_on(1))))
    assert (await drive(network, [0, 1, 2])).outputs == [0, "0"]


@given(st.lists(st.integers(0, 4), min_size=4, max_size=4), st.integers(0, 4), st.booleans())
@example([0, 1, 0, 1], 2, True)  # a step is cancelled just after its blocked delivery is served
def test_all_the_work_on_inputs_before_a_failure_is_output(delays, bad, bounded):
    network = Network()
    middle, last = network.add(worker(delays[0])), network.add(worker(delays[1]))
    network.wire(network.input, middle)
    network.wire(network.input, network.add(worker(delays[2])), middle)
    network.wire(middle, *[network.add(Buffer(SingleSlot()))] * bounded, last, network.output)
    network.wire(network.input, network.add(worker(delays[3], fail_on(bad))), last)
    result = trio.run(drive, network, range(6), clock=MockClock(autojump_threshold=0))
    assert f"bad {bad}" in str(result.error)
    assert sorted(n for n in result.outputs if n < bad) == sorted([*range(bad)] * 3)


async def test_the_failure_of_the_earliest_input_is_reported(autojump_clock):
    result = await drive(chain(worker(1, fail_on(2)), worker(10, fail_on(1))), range(4))
    assert result.outputs == [0]
    assert "bad 1" in str(result.error)


async def test_a_failure_ends_the_run_while_the_inlet_is_open():
    async with chain(worker(0, fail_on(0))).open() as run:
        with pytest.raises(RunError, match="bad 0"):
            await run.exchange(0)
        with pytest.raises(RunError, match="bad 0"):
            await run.inlet.send(1)


async def test_a_failure_that_nobody_read_is_raised_from_the_block(autojump_clock):
    with pytest.raises(RunError, match="bad 0"):
        async with chain(worker(1, fail_on(0))).open() as run:
            await run.inlet.send(0)
            await trio.sleep(2)


async def test_a_failure_on_an_initial_value_fails_the_run():
    with pytest.raises(RunError, match="bad 7"):
        await chain(Initial(7), Map(fail_on(7))).call(1)


async def test_a_failed_call_keeps_its_outputs_on_the_error(autojump_clock):
    network = chain()
    network.wire(network.input, network.add(worker(1, fail_on(0))))
    with pytest.raises(RunError) as caught:
        await network.call(0)
    assert caught.value.outputs == [0]


@pytest.mark.parametrize("how", ["cancel", "leave", "raise", "close"])
async def test_a_run_that_is_cut_short_leaves_nothing_running(how, autojump_clock):
    ended = []

    async def forever(value):
        try:
            await trio.sleep_forever()
        finally:
            ended.append(value)

    with trio.CancelScope() as scope:
        try:
            async with chain(Function(forever), worker()).open() as run:
                await run.inlet.send_batch([1, 2])
                await trio.sleep(1)
                if how == "raise":
                    raise KeyError
                if how == "cancel":
                    scope.cancel()
                    await run.outlet.receive()
                if how == "close":
                    await run.outlet.aclose()
                    await trio.sleep(1)
                    assert ended == [1]
        except KeyError:
            assert how == "raise"
    assert (ended, count_tasks()) == ([1], 1)
    with pytest.raises(trio.BrokenResourceError):
        await run.inlet.send(3)


async def test_finished_outputs_survive_an_interruption(autojump_clock):
    async with chain(worker(1)).open() as run:
        await run.inlet.send_batch(range(5))
        await trio.sleep(2.5)
    assert await run.outlet.drain() == [0, 1]


async def test_a_cancelled_receive_loses_no_output():
    async with chain().open() as run:
        await run.inlet.send(1)
        with trio.CancelScope() as scope:
            scope.cancel()
            await run.outlet.receive()
        assert await run.outlet.receive() == 1


async def test_an_earlier_input_behind_an_undelivered_later_one_is_output(autojump_clock):
    network = Network()
    middle, join = network.add(worker()), network.add(Barrier(arrival=True))
    network.wire(network.input, network.add(Filter(bool)), middle, network.output)
    network.wire(network.input, network.add(worker(1, str)), middle)
    numbers = network.add(Filter(lambda value: isinstance(value, int)))
    network.wire(middle, numbers, network.add(Buffer(SingleSlot())), join)
    network.wire(network.input, network.add(worker(5, fail_on(2))))
    assert (await drive(network, [0, 1, 2])).outputs == [1, "0", "1"]


@pytest.mark.parametrize("stage", [Map, Filter])
async def test_a_stop_iteration_fails_the_run_and_does_not_cut_a_batch_short(stage):
    async with chain(stage(lambda items: next(iter(items)))).open() as run:
        with pytest.raises(RunError, match=r"failed on \[\]"):
            await run.inlet.send_batch([[1], [], [3]])
        assert len(await run.outlet.receive_batch()) == 1
        with pytest.raises(RunError):
            await run.outlet.receive()
