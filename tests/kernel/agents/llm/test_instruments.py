"""Those who only watch a run subscribe to its events."""

from contextlib import contextmanager
from functools import partial

import pytest

import frontend
from frontend._runtime import RunSettings, Speakers
from kernel._events import Events, Instrument
from kernel.agents.llm import model_agent, open_door
from kernel.door import Door, InFront, ModelWork, TurnWork, subscribe
from kernel.errors import BudgetSpent, Suspended


class Notes(Instrument):
    follows = TurnWork, ModelWork

    def __init__(self):
        self.seen = []

    @contextmanager
    def during(self, work):
        self.seen.append(type(work))
        yield
        self.seen.append(type(work.error) if work.error else work.result)


async def test_a_call_lies_within_its_turn_and_one_that_is_refused_is_not_seen():
    notes = Notes()
    async with open_door(
        script={"a": ["Hi"]}, max_calls=1, watch=partial(subscribe, notes)
    ) as door:
        agent = model_agent("a", door=door)
        await agent.step((), "x")
        with pytest.raises(BudgetSpent):
            await agent.step((), "y")
    reply = notes.seen.pop(2)
    assert (reply.text, reply.usage.output_tokens) == ("Hi", 1)
    assert notes.seen == [TurnWork, ModelWork, "Hi", TurnWork, BudgetSpent]


@pytest.mark.parametrize("at_the_start", [True, False])
async def test_an_instrument_that_raises_leaves_no_other_open(at_the_start):
    class Full(Instrument):
        follows = (ModelWork,)

        @contextmanager
        def during(self, work):
            if not at_the_start:
                yield
            raise Suspended("the disk is full")

    class Closing(Instrument):
        follows, count = (ModelWork,), 0

        @contextmanager
        def during(self, work):
            yield
            self.count += 1

    async with open_door(script={"a": ["Hi"]}) as door:
        subscribe(closing := Closing(), door)
        subscribe(Full(), door)
        with pytest.raises(Suspended):
            await model_agent("a", door=door).step((), "x")
    assert closing.count == 1


async def test_calls_are_traced_behind_a_door_of_the_users_own(tmp_path):
    class Own(Door):
        async def call(self, site, request):
            return await door.call(site, request)

    async with open_door(script={"a": ["Hi"]}, trace=tmp_path / "t", watch=InFront) as door:
        await model_agent("a", door=Own()).step((), "x")
    assert len((tmp_path / "t").read_text().splitlines()) == 2


def test_only_an_agent_that_is_heard_has_a_voice():
    program = frontend.compile("""
        let a : !string -> !string = agent { prompt: "A" }
        let b : !string -> !string = agent { prompt: "B" }
        let main : !string -> !string = plumb(i, o) { i ; a ; b ; o }""")
    events = Events(audience=Speakers.of(program._compiled, RunSettings()).heard_by(Events()))
    assert [events.voice(name, name) is not None for name in "ab"] == [False, True]
    assert Events().voice("b", "b") is None
