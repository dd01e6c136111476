"""Runs whose journal is a list of flushes in memory, so that one can die after any of them."""

import json
import random
from contextlib import suppress
from functools import cache

import attrs
import trio
import trio.testing

import frontend
from frontend._runtime import DurableRunner, RunSettings
from frontend._runtime.journal.header import Header
from frontend._runtime.journal.replay import Recording
from kernel._types.model import STRING
from kernel.door import Door, Question, Reply, ToolCall
from kernel.errors import BudgetSpent, OperatorNeeded, RunError
from kernel.journal import open_mirrored_store
from kernel.sim import simulate

INPUTS = [1, 2, 3, 4]
AGENTS = "".join(f"let {name} : !int -> !int = agent {{ ... }}\n" for name in "abc")
AGENTS += """
let broken : !int -> !int = agent { ... }
let flaky : !int -> !int = agent { ... }
let person : !int -> !int = human { prompt: "Well?" }
"""
MAIN = "let main : !int -> !json = plumb(input, output) {\n%s\n}"


def exactly(*values):
    return lambda outputs: sorted(outputs, key=repr) == sorted(values, key=repr)


def lossy(outputs):
    return outputs == sorted(set(outputs)) and outputs[-1] == 4


# By name: declarations, the wiring of main, and a test of the outputs.
PROGRAMS = {
    "branches": ("", "input ; (a * b * c) ; merge ; output", exactly(*INPUTS * 3)),
    "barrier": (
        "",
        "input ; (a * b ; c) ; barrier ; output",
        exactly(*[[n, n] for n in INPUTS]),
    ),
    "lossy": ("", "input ; a ; buffer(newest: 1) ; b ; output", lossy),
    "bounded": (
        "",
        "input ; buffer(bounded: 1) ; a ; buffer(bounded: 1) ; b ; output",
        exactly(*INPUTS),
    ),
    "latest": (
        "",
        "input ; (a * b ; buffer(latest: 0)) ; barrier ; output",
        lambda outputs: [first for first, _ in outputs] == INPUTS,
    ),
    "race": (
        "let two : !int -> !int = plumb(i, o) { i ; b ; c ; o }",
        "input ; race(a, two, broken) ; output",
        exactly(*INPUTS),
    ),
    "race with a person": ("", "input ; race(a, person) ; b ; output", exactly(*INPUTS)),
    "loop": (
        "",
        "input ; a ; filter(. < 4) ; map(. + 2) ; a\n a ; filter(. >= 4) ; b ; output",
        exactly(5, 4, 5, 4),
    ),
    "each": (
        "let two : !int -> !int = plumb(i, o) { i ; a ; person ; o }",
        "input ; map([., 5, 6]) ; each(two, jobs: 2) ; map(sum(.)) ; output",
        exactly(12, 13, 14, 15),
    ),
    "try": (
        """let two : !int -> !int = plumb(i, o) { i ; (id * id) ; merge ; a ; o  i ; broken ; o }
        let guard : !int -> !int = plumb(i, o) { i ; try(two) ; (discard * map(input)) ; o }""",
        "input ; guard ; b ; output",
        exactly(*INPUTS),
    ),
    "try with a person": (
        """let two : !int -> !int = plumb(i, o) {
          i ; (id * id) ; merge ; person ; o   i ; broken ; o }
        let guard : !int -> !int = plumb(i, o) { i ; try(two) ; (discard * map(input)) ; o }""",
        "input ; guard ; b ; output",
        exactly(*INPUTS),
    ),
    "nested": (
        """let either : !int -> !int = race(a, b)
        let many : !int -> !int = plumb(i, o) { i ; map([., .]) ; each(either) ; map(sum(.)) ; o }
        let two : !int -> !int = plumb(i, o) { i ; (c * person) ; barrier ; map(.[0] * 2) ; o }""",
        "input ; (race(many, two) * many) ; merge ; output",
        exactly(*[2, 4, 6, 8] * 2),
    ),
    "with": (
        "let get : !{n: int} -> !int = plumb(i, o) { i ; map(n) ; flaky ; person ; o }",
        "input ; map({n: .}) ; with(m: get) ; map(n + m) ; output",
        exactly(2, 4, 6, 8),
    ),
    "tools": (
        """let ask : int -> int = tool { process: a, description: "Asks." }
        let wired : int -> int = tool { description: "Wired." }
        let user : !int -> !int = agent { tools: [ask, wired], operator: true }""",
        """input ; user ; output
        user@tool_out ; map({id, content: 1}) ; user@tool_in""",
        exactly(*INPUTS),
    ),
    "protocol": (
        "protocol P = send int as ask . recv int as half . send int as more . recv int . loop",
        "P ; a ; P   input ; P@ask   P@half ; b ; P@more   P@int ; output",
        exactly(*INPUTS),
    ),
    "control": (
        "",
        """input ; a ; map({pause: false, get_memory: true}) ; b@ctrl_in
        input ; b ; output
        b@ctrl_out ; map(length(memory ?? [])) ; output
        b@telemetry ; map(last) ; output""",
        lambda outputs: sum(output is True for output in outputs) >= 4 and len(outputs) >= 12,
    ),
}


@cache
def program(name):
    declarations, wiring, _ = PROGRAMS[name]
    return frontend.compile(AGENTS + declarations + "\n" + MAIN % wiring)


@attrs.define
class World(Door):
    """Echoes, after a random time. From call `after` on, it has the `trouble`."""

    random: random.Random
    trouble: str | None = None  # "outage", "nonsense", "budget" or "nobody"
    after: int = 0
    asked: list = attrs.Factory(list)

    async def call(self, site, request):
        self.asked.append((site.path, site.index))
        trouble = self.trouble if len(self.asked) > self.after else None
        if isinstance(request, Question) and trouble == "nobody":
            raise OperatorNeeded("nobody is there")
        if trouble == "budget" and not isinstance(request, Question):
            raise BudgetSpent("spent")
        await trio.sleep(self.random.choice([0, 0, 1, 1, 2, 5]))
        if isinstance(request, Question):
            return "yes" if request.type is STRING else request.about[0]
        if site.name == "broken" or trouble == "outage":
            raise RunError("the provider is down")
        if trouble == "nonsense" or (site.name == "flaky" and len(request.turn) == 1):
            return Reply("nonsense")
        if request.tools and len(request.turn) == 1:
            uses = ("ask", 7), ("ask", 8), ("wired", 9), ("ask_operator", {"question": "Well?"})
            return Reply("", "tools", tuple(ToolCall(str(n), *use) for n, use in enumerate(uses)))
        return Reply(json.dumps(request.input))


@attrs.define
class Life:
    """What one process did. `shown[n]` outputs had left it before flush `n` was durable."""

    flushes: list = attrs.Factory(list)
    shown: list = attrs.Factory(list)
    outputs: list = attrs.Factory(list)
    error: RunError | None = None

    async def flush(self, changes):
        await trio.lowlevel.checkpoint()
        self.flushes.append(changes)
        self.shown.append(len(self.outputs))

    def changes(self, flushes=None):
        return [change for flush in self.flushes[:flushes] for change in flush]

    async def pump(self, opening, inputs):
        async def feed(run):
            with suppress(RunError):
                await run.inlet.send_batch(inputs)
            await run.inlet.aclose()

        try:
            async with opening as run, trio.open_nursery() as nursery:
                nursery.start_soon(feed, run)
                try:
                    async for output in run.outlet:
                        self.outputs.append(json.loads(json.dumps(output)))
                except RunError as error:
                    self.error = error
                    nursery.cancel_scope.cancel()
        except RunError as error:
            self.error = error
        return self


@attrs.frozen
class Bench:
    """With `simulated` off it runs on trio's own scheduler, where commits come in streaks."""

    name: str
    random: random.Random
    simulated: bool
    each: bool

    @property
    def _settings(self):
        return RunSettings(script={}, each=self.each, jobs=3 if self.each else None)

    @property
    def _plan(self):
        return program(self.name)._compiled.prepare(self._settings).plan

    def _run(self, fn):
        if self.simulated:
            return simulate(fn, self.random.getrandbits(32))

        async def in_time():
            with trio.fail_after(10_000):
                return await fn()

        return trio.run(in_time, clock=trio.testing.MockClock(autojump_threshold=0))

    def run(self, changes, world):
        async def main():
            life = Life()
            async with open_mirrored_store(changes, life.flush) as store:
                runner = DurableRunner(self._plan, world, self._settings, store=store)
                return await life.pump(runner.start(), INPUTS)

        return self._run(main)

    def replay(self, changes):
        async def main():
            async with open_mirrored_store(changes) as store:
                compiled = program(self.name)._compiled
                header = Header.of(compiled, self._settings)
                recording = Recording(store, header, compiled, self._plan)
                return await Life().pump(recording.open(), [])

        return self._run(main)
