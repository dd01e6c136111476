import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import frontend
from kernel._doors.script import Script
from kernel.errors import BudgetSpent
from kernel.sim import explore, simulate
from tests.stages.playing import ECHO, after, perform, play, use

NESTED = """
let helper : !string -> !string = agent { max_tokens: 30 }
let t : string -> string = tool { process: helper }
let a : !string -> !string = agent { tools: [t], max_tokens: 30 }
let b : !string -> !string = agent { max_tokens: 30 }
let either : !string -> !string = race(a, b)
let safe : !string -> !json = plumb(i, o) { i ; try(either) ; merge ; o }
let main : ![string] -> !json = each(safe, jobs: 3)
"""
SCRIPT = {
    "a": [use(("t", "one " * 9), ("t", "two")), after(1, "long " * 20)],
    "b": [after(5)],
    "helper": [after(1)],
}
INPUTS = [["tea " * 10, "x", "y"], ["z"] * 4]
PRICES = {"mine": {"input": 1e6, "output": 3e6}}


def test_eight_agents_at_once_never_pass_a_budget_of_five_calls(monkeypatch):
    names = [f"a{n}" for n in range(8)]
    source = "".join(f"let {name} : !int -> !int = agent {{ ... }}\n" for name in names)
    source += f"let main : !int -> !int = plumb(i, o) {{ i ; ({' ⊗ '.join(names)}) ; merge ; o }}"
    program, script = frontend.compile(source), dict.fromkeys(names, ECHO)
    called, winners, reply = [], set(), Script.reply

    def count(self, site, request):
        called.append(site.name)
        return reply(self, site, request)

    monkeypatch.setattr(Script, "reply", count)

    async def run():
        called.clear()
        with pytest.raises(BudgetSpent) as spent:
            await program.call(1, script=script, max_calls=5)
        assert (len(called), spent.value.outputs) == (5, [1] * 5)
        winners.add(frozenset(called))

    assert explore(run, runs=1000).runs == 1000
    assert len(winners) == 56  # every five of the eight


@pytest.mark.parametrize(
    ("option", "measure", "enough"),
    [
        ("max_calls", lambda reply: 1, 35),
        ("max_tokens", lambda reply: reply["input_tokens"] + reply["output_tokens"], 1200),
        ("max_cost", lambda reply: reply["input_tokens"] + 3 * reply["output_tokens"], 2400),
    ],
    ids=["calls", "tokens", "cost"],
)
@settings(max_examples=12)
@given(share=st.floats(0, 1), seed=st.integers(0, 999))
def test_nested_instances_never_pass_a_limit(option, measure, enough, share, seed):
    program, limit = frontend.compile(NESTED), int(share * enough)
    options = {"script": SCRIPT, "model": "mine", "prices": PRICES, option: limit}
    run = simulate(lambda: perform(program, INPUTS, **options), seed)
    assert sum(map(measure, run.of("reply"))) <= limit
    if run.error is None:
        assert len(run.outputs) == 2
    else:
        assert limit < enough
        assert isinstance(run.error, BudgetSpent)
        assert f"--{option.replace('_', '-')} {limit}" in str(run.error)


def test_each_element_adds_a_hundred_calls_to_the_default_budget():
    source = """
    let a : !int -> !int = agent { amnesiac: true }
    let spin : !int -> !int = plumb(i, o) { i ; a ; a   a ; o }
    let main : ![int] -> ![int] = each(spin)"""
    run = play(source, [[1, 2]], {"a": ECHO}, seeds=1)
    assert (len(run.of("call")), type(run.error)) == (300, BudgetSpent)
    assert str(run.error).endswith("--max-calls 300 (the default: 100 for each input)")


def test_a_race_whose_winner_got_the_last_call_gives_its_output_and_ends_the_run():
    source = """
    let a : !int -> !int = agent { ... }
    let main : !int -> !int = race(a, a)"""
    run = play(source, [1, 2], {"a": [after(1)]}, max_calls=1)
    assert (run.outputs, type(run.error)) == ([1], BudgetSpent)


def test_a_model_with_no_price_cannot_be_switched_to_under_a_limit_on_cost():
    source = """
    let a : !string -> !string = agent { ... }
    let main : !string -> !string = plumb(i, o) { i ; a ; o   i ; map({set_model: .}) ; a@ctrl_in }
    """
    run = play(source, ["mine", "unheard-of"], {"a": ECHO}, max_cost=1e6, prices=PRICES)
    assert run.outputs == ["mine"]
    assert "unheard-of" in str(run.error)
