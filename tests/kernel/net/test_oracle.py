"""The engine against the naive interpreter in `oracle.py`: the same outputs at the same times."""

import pytest
import trio
from hypothesis import given, reject, settings
from hypothesis import strategies as st
from trio.testing import MockClock

from kernel.sim import explore, outcomes
from tests.kernel.net.graphs import (
    OUTPUT,
    Buffer,
    Case,
    Each,
    Filter,
    Map,
    Outcome,
    Pass,
    Race,
    Sketch,
    Try,
    Work,
    build,
    random_case,
    run,
)
from tests.kernel.net.oracle import TooLarge, possible_outcomes


def work(letter, *seconds, fails_on=""):
    return Work(Map(letter, fails_on), seconds or (0, 0, 0))


def branches(*chains, barrier=None):
    sketch = Sketch()
    ends = [sketch.add(sketch.input, *stages) for stages in chains]
    return sketch.finish(sketch.barrier(*ends, barrier) if barrier else [end for [end] in ends])


def chain(*stages):
    return branches(stages)


def cut_loop():
    sketch = Sketch()
    head = sketch.add(sketch.input, Pass())
    sketch.wire(sketch.add(head, Filter("a"), Map("a")), head[0][0])
    return sketch.finish(head)


def tapped(*stages):
    sketch = Sketch()
    sketch.wire(sketch.input, OUTPUT)
    return sketch.finish(sketch.add(sketch.input, *stages))


def attempt(graph):
    sketch = Sketch()
    [(node, _)] = sketch.add(sketch.input, Try(graph))
    return sketch.finish([(node, 0), (node, 1)])


def slow_pair_beside_a_failure():
    sketch = Sketch()
    pair = sketch.barrier(*(sketch.add(sketch.input, Filter(digit)) for digit in "12"), "arrival")
    failing = sketch.add(sketch.input, work("b", 0, 1, fails_on="2"))
    return sketch.finish(sketch.add(pair, work("a", 3, 3)) + failing)


def uneven(kind):
    return branches([work("a")], [Filter("1")], barrier=kind)


PAIR = branches([Filter("1")], [Filter("2")], barrier="arrival")

# Each has all its outcomes, as outputs and a dot for each second, and then any error.
TINY = {
    "a merge": (Case(branches([work("a")], [work("b")]), "1"), ["1a 1b", "1b 1a"]),
    "a fast branch": (
        Case(branches([work("a", 1, 1)], [work("b", 3, 0)])),
        [". 1a . 2a . 1b 2b"],
    ),
    "a cut loop": (Case(cut_loop()), ["1 1a 2 2a"]),
    "a cut loop with overlap": (Case(cut_loop(), overlap=True), ["1 1a 2 2a", "1 2 1a 2a"]),
    "a bounded buffer": (
        Case(tapped(Buffer("bounded"), work("a", 1, 0, 0), Filter("a")), "123"),
        ["1 2 . 3"],
    ),
    "a lossy buffer": (Case(chain(Buffer("newest"), work("a"))), ["1a 2a", "2a"]),
    "a stuck value": (Case(uneven("plain")), ["2a+2 ! stuck"]),
    "a dropped value": (Case(uneven("matched")), ["2a+2"]),
    "a pair across inputs": (Case(uneven("arrival")), ["1a+2 ! stuck"]),
    "a stuck value in a try": (Case(attempt(uneven("plain"))), ["1?stuck 2a+2"]),
    "a latest side": (
        Case(branches([work("a")], [work("b"), Buffer("latest")], barrier="plain"), "1"),
        ["1a+0", "1a+1b"],
    ),
    "a failure beside a success": (
        Case(branches([work("a")], [work("b", fails_on="1")]), "1"),
        ["! 1b", "1a ! 1b"],
    ),
    "a failure of a later input": (
        Case(chain(work("a", 0, 1, fails_on="2"), work("b", 2, 0))),
        [". . 1ab ! 2a"],
    ),
    "a pair, which belongs to its later input": (Case(slow_pair_beside_a_failure()), ["1b . ! 2b"]),
    "a try that remembers": (Case(attempt(PAIR)), ["2+1"]),
    "a loser that forgets": (Case(chain(Race((PAIR, chain(Filter("2"), Map("b")))))), ["1b"]),
    "a try": (Case(attempt(chain(Map("a", "1")))), ["1?1a 2a"]),
    "a tied race": (Case(chain(Race((chain(Map("a")), chain(Map("b"))))), "1"), ["1a", "1b"]),
    "an each in which both fail": (
        Case(chain(Each(chain(Map("a", "12")), 2)), "1"),
        ["! 1a", "! 2a"],
    ),
}


def read(text):
    events, _, error = text.partition("! ")
    return Outcome(tuple(events.split()), error or None)


@pytest.mark.parametrize("name", TINY)
def test_the_engine_reaches_each_of_the_oracles_outcomes_and_no_other(name):
    case, expected = TINY[name]
    network, seen = build(case.graph), set()

    async def note():
        seen.add(await run(case, network))

    explore(note, runs=30)  # the rarest outcome comes in a fifth of runs: 0.8 ** 30 is 0.001
    assert seen == possible_outcomes(case) == set(map(read, expected))


@pytest.mark.parametrize("name", ["a cut loop", "a cut loop with overlap", "a lossy buffer"])
def test_all_schedules_together_give_exactly_the_oracles_outcomes(name):
    case, _ = TINY[name]
    network = build(case.graph)

    async def send_and_then_read():  # in one task, as a second would multiply the schedules
        async with network.open(overlap=case.overlap) as running:
            for value in case.inputs:
                await running.inlet.send(value)
            await running.inlet.aclose()
            return Outcome(tuple([value async for value in running.outlet]))

    assert outcomes(send_and_then_read) == possible_outcomes(case)


@settings(max_examples=80)
@given(seed=st.integers(0, 2**32))
def test_the_engine_does_only_what_the_oracle_allows_on_a_random_graph(seed):
    case = random_case(seed)
    try:
        allowed = possible_outcomes(case, most=500)
    except TooLarge:
        reject()
    network = build(case.graph)

    async def check():
        assert await run(case, network) in allowed, case

    explore(check, runs=4, seed=seed, shrink=0)
    trio.run(check, clock=MockClock(autojump_threshold=0))  # with no simulator in the way
