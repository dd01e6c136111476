import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import frontend
from kernel._doors.script import Script
from kernel.errors import BudgetSpent
from kernel.sim import explore, simulate
from tests.frontend.runtime.stages.playing import ECHO, after, perform, play, use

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
    assert str(run.error).endswith("--max-calls 100 (the default for each input)")


SPIN = """
let a : !int -> !int = agent { amnesiac: true }
let spin : !int -> !int = plumb(i, o) { i ; a   a ; filter(. < 0) ; a   a ; filter(. >= 0) ; o }
"""


def calls_for(run, input):
    return sum(call["input"] == input for call in run.of("call"))


@pytest.mark.parametrize("overlap", [False, True])
def test_an_input_gains_no_calls_from_the_others(overlap):
    source = SPIN + "let main : !int -> !int = plumb(i, o) { i ; spin ; o }"
    run = play(source, [1] * 150 + [-1], {"a": ECHO}, seeds=1, overlap=overlap)
    assert (len(run.outputs), calls_for(run, -1), type(run.error)) == (150, 100, BudgetSpent)


def test_an_element_gains_no_calls_from_the_others():
    source = SPIN + "let main : ![int] -> ![int] = each(spin)"
    run = play(source, [[1] * 150 + [-1]], {"a": ECHO}, seeds=1)
    assert (calls_for(run, 1), calls_for(run, -1), type(run.error)) == (150, 200, BudgetSpent)


@pytest.mark.parametrize("inner", ["ask", "nest"])
def test_a_list_that_grows_in_a_loop_earns_no_calls(inner):
    source = f"""
    let ask : !int -> !int = agent {{ ... }}
    let nest : !int -> !int = plumb(i, o) {{ i ; map([.]) ; each(ask) ; map(.[0]) ; o }}
    let round : ![int] -> ![int] = each({inner})
    let main : ![int] -> ![int] = plumb(i, o) {{ i ; round ; map(. + .) ; round   round ; o }}"""
    run = play(source, [[1]], {"ask": ECHO}, seeds=1)
    assert type(run.error) is BudgetSpent
    assert 100 < len(run.of("call")) <= 200


def test_outside_a_loop_every_list_earns_its_calls():
    source = """
    let ask : !int -> !int = agent { ... }
    let main : ![int] -> ![int] = plumb(i, o) { i ; (map([0]) * id) ; merge ; each(ask) ; o }"""
    run = play(source, [[1] * 300], {"ask": ECHO}, seeds=1)
    assert (len(run.of("call")), run.error) == (301, None)


@pytest.mark.parametrize(
    "main", ["i ; a ; o", "i ; try(a) ; merge ; o", "i ; map([.]) ; each(a) ; o"]
)
def test_the_default_budget_allows_the_tool_calls_that_the_program_states(main):
    source = f"""
    let sub : !int -> !int = agent {{ ... }}
    let t : int -> int = tool {{ process: sub }}
    let a : !int -> !int = agent {{ tools: [t], max_tool_calls: 120 }}
    let main : !int -> !json = plumb(i, o) {{ {main} }}"""
    run = play(source, [1], {"a": [use(("t", 1))] * 120 + ["bad", 7], "sub": ECHO}, seeds=1)
    assert (len(run.of("call")), run.error) == (242, None)


@pytest.mark.parametrize("step", ["a", "race(a, none)", "try(a) ; (id * map(0)) ; merge"])
def test_the_default_budget_allows_the_rounds_that_the_program_states(step):
    source = f"""
    let a : !int -> !int = agent {{ amnesiac: true, max_messages: 150 }}
    let none : !int -> !int = filter(false)
    let step : !int -> !int = plumb(i, o) {{ i ; {step} ; o }}
    let main : !int -> !int = plumb(i, o) {{ i ; step ; step   step ; o }}"""
    run = play(source, [1], {"a": ECHO}, seeds=1)
    assert (len(run.outputs), run.error) == (150, None)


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
