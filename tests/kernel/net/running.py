"""Small pieces for building and driving networks."""

from contextlib import suppress

import attrs
import trio

from kernel.errors import RunError
from kernel.net import Function, Network


@attrs.frozen
class Result:
    outputs: list
    times: list
    error: RunError | None


async def drive(network, inputs, **options):
    """Feed a network or a program all of `inputs`, and read it to its end."""
    outputs, times, error = [], [], None
    start = trio.current_time()

    async def feed(inlet):
        with suppress(RunError):
            for value in inputs:
                await inlet.send(value)
        await inlet.aclose()

    async with network.open(**options) as run, trio.open_nursery() as nursery:
        nursery.start_soon(feed, run.inlet)
        try:
            async for value in run.outlet:
                outputs.append(value)
                times.append(trio.current_time() - start)
        except RunError as raised:
            error = raised
    return Result(outputs, times, error)


def chain(*stages):
    network = Network()
    network.wire(network.input, *map(network.add, stages), network.output)
    return network


def worker(seconds=0, function=lambda value: value, seen=None):
    """A stage with a task. `seconds` may be a function of the value."""

    async def work(value):
        if seen is not None:
            seen.append(value)
        await trio.sleep(seconds(value) if callable(seconds) else seconds)
        return function(value)

    return Function(work)


def count_tasks():
    def below(task):
        return 1 + sum(below(t) for nursery in task.child_nurseries for t in nursery.child_tasks)

    return below(trio.lowlevel.current_task())
