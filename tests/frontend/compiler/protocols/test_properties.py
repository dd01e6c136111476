import random
from collections import Counter
from contextlib import suppress

import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from frontend._compiler.files import Files
from frontend._runtime.compiled import Compiled
from frontend._runtime.settings import RunSettings
from kernel.errors import Stuck
from kernel.sim import simulate
from tests.frontend.compiler.analysis.support import diagnostics
from tests.frontend.compiler.protocols.sessions import after, allows, branches_of, protocols, spell
from tests.frontend.compiler.support import graph
from tests.kernel.net.running import drive


def with_the_caller_as_peer(protocol):
    """The output shows each step as it is taken. Each value for a step goes through a task."""
    branches = list(branches_of(protocol))
    words = {branch.word for branch in branches}
    chains = [
        f"P@{b.port} ; output"
        if b.word == "recv"
        else f"input ; filter(. is {{ {b.port}: int }}) ; late{b.port} ; P@{b.port}"
        for b in branches
    ]
    chains += ["P ; output"] * ("send" in words)
    chains += ["input ; filter(. is { answer: bool }) ; P"] * ("recv" in words)
    lets = [
        f"let late{b.port} : !{{ {b.port}: int }} -> !{{ {b.port}: int }} = agent {{ ... }}"
        for b in branches
    ]
    head = f"protocol P = {spell(protocol)}\nlet main : !json -> !json = plumb(input, output) {{"
    return "\n".join([head, *chains, "}", *lets])


def unchecked(source, **settings):
    """The network, whatever the analyses would say."""
    return Compiled("p.plumb", Files(), graph(source), ()).lower(RunSettings(**settings)).network


def walk(protocol, chance):
    """Some rounds, in which the peer chooses where it may."""
    taken, state = [], protocol
    while state and (len(taken) < 6 or state is not protocol):
        taken.append(chance.choice([b for b in state if b.word != "choose"]))
        state = after(protocol, taken[-1])
    return taken


@settings(max_examples=40)
@given(protocols(), st.integers(0, 2**32))
def test_every_schedule_gives_a_sequence_that_the_protocol_allows(protocol, seed):
    chance, branches = random.Random(seed), list(branches_of(protocol))

    async def late(value):
        await trio.sleep(chance.choice([0, 0, 1, 2]))
        return value

    bind = {f"late{b.port}": late for b in branches if b.word != "recv"}
    network = unchecked(with_the_caller_as_peer(protocol), bind=bind)
    for schedule in range(4):
        # The values of a walk, in any order, so that some come early and some take other branches.
        sent = [{b.port: n} for n, b in enumerate(walk(protocol, chance)) if b.word == "send"]
        sent += [{b.port: 0} for b in branches if b.word == "choose" and chance.random() < 0.3]
        chance.shuffle(sent)
        seen = simulate(lambda: converse(network, protocol, sent, chance), schedule)  # noqa: B023
        assert allows(protocol, [port for value in seen for port in value])
        for branch in branches:
            if branch.word == "send":  # none is made up, repeated or overtaken
                passed, given = ([v for v in vs if branch.port in v] for vs in (seen, sent))
                assert passed == given[: len(passed)]


async def converse(network, protocol, sent, chance):
    """Be a peer that follows the protocol, as far as the steps that it sees can tell it."""
    seen, may_choose = [], any(next(iter(value)) in labels(protocol) for value in sent)
    state = protocol

    async def answer():
        options = [b for b in state if b.word == "recv"]
        if options and len(seen) < 12 and not may_choose:
            await run.inlet.send({"answer": True, chance.choice(options).port: len(seen)})

    with suppress(Stuck), trio.move_on_after(100):
        async with network.open(overlap=True) as run:
            await answer()
            await run.inlet.send_batch(sent)
            async for value in run.outlet:
                seen.append(value)
                if not may_choose:
                    state = after(protocol, next(b for b in state if b.port in value))
                    await answer()
    return seen


def labels(protocol):
    return {branch.port for branch in branches_of(protocol) if branch.word == "choose"}


@settings(max_examples=25)
@given(protocols(), st.integers(0, 2**32))
def test_a_walk_whose_values_come_in_turn_is_followed_exactly(protocol, seed):
    taken = walk(protocol, random.Random(seed))
    bind = {f"late{b.port}": echo for b in branches_of(protocol) if b.word != "recv"}
    network = unchecked(with_the_caller_as_peer(protocol), bind=bind)

    async def follow():
        async with network.open() as run:
            for n, step in enumerate(taken):
                await run.inlet.send(
                    {step.port: n} | ({"answer": True} if step.word == "recv" else {})
                )
                assert await run.outlet.receive() == {step.port: n}
            await run.inlet.aclose()
            assert [value async for value in run.outlet] == []

    simulate(follow, seed)


async def echo(value):
    return value


@st.composite
def wirings(draw):
    """Each message has its answer. A `send` is fed by the input, by answers, or by both."""
    words, waiting = [], 0
    for _ in range(draw(st.integers(1, 3))):
        answers = draw(st.integers(0, waiting + 1))
        words += ["send"] + ["recv"] * answers
        waiting += 1 - answers
    words += ["recv"] * waiting
    sources = st.sampled_from(["input", *(f"P@s{n}" for n, w in enumerate(words) if w == "recv")])
    streams = st.builds("{}{}".format, sources, st.sampled_from([""] * 4 + [" ; initial(0)"]))
    feeds = streams | st.builds("({} * {}) ; barrier ; map(0)".format, streams, streams)
    steps = " . ".join(f"{word} int as s{n}" for n, word in enumerate(words))
    return "\n".join(
        [
            f"protocol P = {steps} . end",
            "let peer : !int -> !int = map(. + 1)",
            "let main : !int -> !int = plumb(input, output) {",
            f"P ; peer ; P   P@s{len(words) - 1} ; output   input ; discard",
            *(f"{draw(feeds)} ; P@s{n}" for n, word in enumerate(words) if word == "send"),
            "}",
        ]
    )


@settings(max_examples=60)
@given(wirings())
def test_check_reports_a_deadlock_exactly_if_the_round_cannot_finish(source):
    codes = Counter(d.code for d in diagnostics(source) if d.severity == "error")
    assert codes.keys() <= {"deadlock"}
    result = simulate(lambda: drive(unchecked(source), [1]))
    assert len(result.outputs) == (0 if codes else 1)
