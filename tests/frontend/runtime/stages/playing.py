"""Scripted runs of whole programs, in the simulator."""

import json
import tempfile
from contextlib import suppress
from functools import partial
from pathlib import Path

import attrs
import trio

import frontend
from kernel.errors import RunError
from kernel.sim import simulate

ECHO = [{"$repeat": "$echo"}]


def after(seconds, reply="$echo"):
    return {"$after": seconds, "reply": reply}


def fail(reason="error"):
    return {"$fail": reason}


def use(*calls):
    return {"$tools": [{"name": name, "input": input} for name, input in calls]}


@attrs.frozen
class Played:
    outputs: list
    error: RunError | None
    events: list
    seconds: float

    def calls(self, agent, field):
        return [e[field] for e in self.of("call") if agent in (e["agent"], None)]

    def of(self, event):
        return [e for e in self.events if e["event"] == event]

    @property
    def values(self):
        """The outputs of a run that must have succeeded."""
        if self.error is not None:
            raise self.error
        return self.outputs


async def perform(program, inputs, **options):
    async def feed(run):
        with suppress(RunError):
            for value in inputs:
                await run.inlet.send(value)
        await run.inlet.aclose()

    outputs, error, start = [], None, trio.current_time()
    with tempfile.TemporaryDirectory() as folder:
        trace = Path(folder, "trace")
        async with program.open(trace=trace, **options) as run, trio.open_nursery() as nursery:
            nursery.start_soon(feed, run)
            try:
                async for value in run.outlet:
                    outputs.append(value)
            except RunError as raised:
                error = raised
        events = [json.loads(line) for line in trace.read_bytes().splitlines()]
    return Played(outputs, error, events, trio.current_time() - start)


def play(source, inputs, script=None, *, seeds=3, **options):
    """One run for each of a few schedules, which must agree on the outputs and on failing."""
    program = frontend.compile(source)
    run = partial(perform, program, inputs, script=script or {}, **options)
    first, *others = (simulate(run, seed, slack=0) for seed in range(seeds))  # times are exact
    for other in others:
        assert (other.outputs, type(other.error)) == (first.outputs, type(first.error))
    return first
