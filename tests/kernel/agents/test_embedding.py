from typing import Literal, TypedDict

import pytest
import trio

import frontend
from kernel import open_channel
from kernel.agents import Agent, Meeting, Member, port, post, seat
from kernel.agents.llm import model_agent, open_door
from kernel.errors import RunError
from kernel.net import Barrier, Filter, Function, Map, Network, Step
from kernel.race import race_first

DOUBLE = "let main : !int -> !int = map(. * 2)"


class Verdict(TypedDict):
    kind: Literal["yes", "no"]
    scores: list[int]


def totals():
    net = Network()
    net.wire(net.input, net.add(Step(Agent(lambda s, n: (s + n, [s + n])), 0)), net.output)
    return net


async def test_a_network_is_built_and_run_from_python_alone():
    async def square(n):
        await trio.lowlevel.checkpoint()
        return n * n

    net = Network()
    nonzero, both = net.add(Filter(bool)), net.add(Barrier())
    net.wire(net.input, nonzero, net.add(Function(square)), both["in0"])
    net.wire(nonzero, net.add(Map(str)), both["in1"])
    net.wire(both, net.output)
    assert (await net.call(3), await net.call(0)) == ([[9, "3"]], [])
    async with net.open() as run:
        assert [await run.exchange(n) for n in (1, 2)] == [[1, "1"], [4, "2"]]


async def test_a_networks_state_as_an_agent_can_be_used_twice():
    async with totals().open_agent() as agent:
        state, outputs = await agent.run(None, [1, 2])
        assert outputs == [1, 3]
        assert [(await agent.step(state, 10))[1] for _ in range(2)] == [[13], [13]]
        assert await port(seat(agent, state)).exchange(1) == 4


async def test_a_failing_step_names_its_node():
    with pytest.raises(RunError, match="step: TypeError"):
        await totals().call("text")


async def test_a_compiled_program_composes_as_poles():
    program = frontend.compile(DOUBLE)
    async with program.open() as first, program.open() as second:
        poles = open_channel() >> first >> second.suffix(str)
        assert await poles.exchange(1) == "4"
        await poles.inlet.send(2)
        await poles.inlet.aclose()
        assert [value async for value in poles.outlet] == ["8"]


async def test_a_compiled_program_is_a_member_of_a_meeting():
    async with frontend.compile(DOUBLE).open_agent() as agent:
        meeting = Meeting([Member("twice", agent, None)], [post("user", ["twice"], 21)])
        assert (await meeting.run()).session(["user"]) == [42]
        with pytest.raises(frontend.InputError):
            await agent.step(None, "text")


async def test_a_model_agent_asks_again_until_the_reply_fits():
    verdict = {"kind": "yes", "scores": [1]}
    async with open_door(script={"judge": [{"kind": "maybe"}, verdict]}) as door:
        agent = model_agent("judge", output=Verdict, door=door)
        state, outputs = await agent.step((), "well?")
        assert (len(state), outputs) == (1, [verdict])
        with pytest.raises(RunError, match=r"judge: .* run out"):
            await agent.step(state, "again?")


async def test_two_models_race_in_a_meeting_and_the_loser_remembers_nothing(autojump_clock):
    script = {"slow": [{"$after": 9, "reply": "late"}], "fast": [{"$after": 1, "reply": "$echo"}]}
    async with open_door(script=script) as door:
        pair = race_first(*(model_agent(name, door=door) for name in script))
        meeting = Meeting([Member("pair", pair, ((), ()))], [post("user", ["pair"], "hi")])
        assert (await meeting.run()).session(["user"]) == ["hi"]
    assert [len(state) for state in meeting.states["pair"]] == [0, 1]
    assert trio.current_time() == 1


def test_an_output_type_without_a_schema_is_refused():
    with pytest.raises(TypeError, match="TypedDict"):
        model_agent("judge", output=set[int])
