"""Tools from processes and from the wiring, and the operator."""

import pytest

from kernel.errors import BudgetSpent, Stuck
from tests.frontend.runtime.stages.playing import ECHO, after, fail, play, use

HELPED = """
let helper : !int -> !int = agent { ... }
let p : !int -> !int = plumb(i, o) { i ; %s ; o }
let t : int -> int = tool { process: p }
let main : !string -> !string = agent { tools: [t], max_tool_calls: 3 }
"""
GUARDED = """
type Account = {n: int, pin: string}
protocol Talk = send Account . recv int as a . send int as b . recv Account as c . loop
let peer : !Account | int -> !Account | int = id
let talk : !Account -> !int = plumb(i, o) {
  Talk ; peer ; Talk
  i ; Talk@Account
  Talk@a ; Talk@b
  Talk@c.n ; o
}
let worded : !Account -> !int = agent { message: f"{1 % (n - 1)}" }
"""
WIRED = """
let t : {n: int} -> int = tool { description: "Wired." }
let relay : !{id: string, input: json} -> !{id: string, input: json} = agent { ... }
let a : !string -> !string = agent { tools: [t] }
let main : !string -> !string = plumb(i, o) { i ; a ; o   a@tool_out ; %s ; a@tool_in }
"""


def results(run, agent="main"):
    assert run.error is None
    return run.calls(agent, "tool_results")[-1]


def test_the_calls_of_one_reply_run_at_once_each_in_a_fresh_instance():
    script = {"main": [use(("t", 1), ("t", 2), ("t", 3)), "done"], "helper": [after(5)]}
    run = play(HELPED % "helper", ["x"], script)
    assert (results(run), run.seconds) == ([1, 2, 3], 5)
    assert run.calls("helper", "history") == [0, 0, 0]


@pytest.mark.parametrize(
    ("stages", "call", "words"),
    [
        ("id", ("t", "one"), "do not fit"),
        ("id", ("nope", 1), "unknown tool"),
        ("map(1 % .)", ("t", 0), "<source>:3"),
        ("helper", ("t", 1), "refused"),
        ("filter(. > 1)", ("t", 1), "0 results"),
        ("copy ; merge", ("t", 1), "2 results"),
        ("(id ⊗ filter(. > 1)) ; barrier ; map(0)", ("t", 1), "stuck"),
    ],
)
def test_what_goes_wrong_in_a_call_goes_back_to_the_model(stages, call, words):
    script = {"main": [use(call), "done"], "helper": [fail("refused")]}
    (result,) = results(play(HELPED % stages, ["x"], script))
    assert words in result


@pytest.mark.parametrize(
    "refusal",
    [
        'map(if n > 1 then n else fail("not yours"))',
        "map(1 % (n - 1))",
        'race(map(if n > 1 then n else fail("no")), map(1 % (n - 1)))',
        "with(m: filter(n > 1)) ; map(n)",
        "(id ⊗ filter(n > 1)) ; barrier ; map(0)",
        "worded",
        "talk",
    ],
)
def test_a_failure_shows_no_inner_value_to_a_model_or_a_try(refusal):
    source = GUARDED + HELPED % f'map({{n: ., pin: "SECRET"}}) ; {refusal}'
    (result,) = results(play(source, ["x"], {"main": [use(("t", 1)), "done"]}))
    source = source.partition("let t :")[0] + "let main : !int -> !json = try(p) ; merge"
    (report,) = play(source, [1], {}).values
    assert "SECRET" not in result + report["message"]
    source = source.replace("try(p) ; merge", "p")
    assert "SECRET" in str(play(source, [1], {}).error)


@pytest.mark.parametrize("stage", ["map([1][. + 4710])", "misfit", "keyed ; map(0)", "person"])
def test_a_failure_shows_its_cause_in_full_only_to_the_operator(stage):
    source = """
    let misfit : !int -> !int = python { call: "builtins:str" }
    let keyed : !int -> !{[string]: int} = python { call: "builtins:str" }
    let person : !int -> !int = human { prompt: "?" }"""
    source += HELPED % stage
    script = {"main": [use(("t", 1)), "done"], "person": ["4711"] * 9}
    bind = {"misfit": lambda n: "4711", "keyed": lambda n: {"4711": None}}
    options = {"bind": {name: f for name, f in bind.items() if name in stage}}
    (result,) = results(play(source, ["x"], script, **options))
    source = source.partition("let t :")[0] + "let main : !int -> !json = try(p) ; merge"
    (report,) = play(source, [1], script, **options).values
    assert report["message"] == result
    assert "4711" not in result
    source = source.replace("try(p) ; merge", "p")
    assert "4711" in str(play(source, [1], script, **options).error)


@pytest.mark.parametrize("reply", ["it is 4711", '"4711"'])
def test_a_reply_that_does_not_fit_is_quoted_only_to_the_operator(reply, caplog):
    script = {"main": [use(("t", 1)), "done"], "helper": [{"$raw": reply}] * 4}
    (result,) = results(play(HELPED % "helper", ["x"], script))
    assert result.endswith("gave up after 4 attempts; the reply does not fit")
    assert "4711" in caplog.text
    source = HELPED.partition("let p :")[0] + "let main : !int -> !json = try(helper) ; merge"
    script = {"helper": script["helper"]}
    assert [report["message"] for report in play(source, [1], script).values] == [result]
    assert "4711" in str(play(source.replace("try(helper) ; merge", "helper"), [1], script).error)


@pytest.mark.parametrize(
    ("raised", "told"),
    [
        ("no postgres://app:p@ss/w@db:5432/x", "no postgres://app:[key]@db:5432/x"),
        ("redis://:hunter2@db", "redis://:[key]@db"),
        ("https://hunter2@git/x", "https://[key]@git/x"),
        ("401 for 'http://h/?api_key=abc&q=1'", "401 for 'http://h/?api_key=[key]&q=1'"),
        ("host=h password='a b' user=u", "host=h password=[key] user=u"),
        ("sent Bearer 0123456789abcdef", "sent Bearer [key]"),
        ("the shop refused from-the-shell", "the shop refused [key]"),
        ("no http://h:80/users/a@b.example with key=None", None),
    ],
)
def test_an_exception_reaches_the_model_without_credentials(raised, told, monkeypatch):
    def shop(n):
        raise OSError(raised)

    monkeypatch.setenv("SHOP_TOKEN", "from-the-shell")
    source = 'let shop : !int -> !int = python { call: "builtins:int" }' + HELPED % "shop"
    (result,) = results(play(source, ["x"], {"main": [use(("t", 1)), "done"]}, bind={"shop": shop}))
    assert result.endswith(f"OSError: {told or raised}")


def test_a_failed_call_leaves_the_others_of_its_reply_running():
    script = {"main": [use(("t", 0), ("t", 2)), "done"], "helper": [after(1)]}
    assert results(play(HELPED % "map(5 % .) ; helper", ["x"], script))[1] == 1


def test_a_tool_sees_and_gives_only_the_fields_of_its_type():
    source = """
    let p : !json -> !{seen: json, secret: int} = map({seen: ., secret: 1})
    let t : {n: int} -> {seen: json} = tool { process: p }
    let main : !string -> !string = agent { tools: [t] }"""
    run = play(source, ["x"], {"main": [use(("t", {"n": 1.0, "extra": 2})), "done"]})
    assert results(run) == [{"seen": {"n": 1}}]


def test_max_tool_calls_counts_for_each_input():
    turn = [use(("t", 1), ("t", 2)), use(("t", 3)), "done"]
    run = play(HELPED % "id", ["x", "y", "z"], {"main": [*turn, *turn, *turn[:2], use(("t", 4))]})
    assert (run.outputs, run.error.reason) == (["done", "done"], "limit")
    assert "max_tool_calls" in str(run.error)
    assert run.calls("main", "history") == [0, 0, 0, 1, 1, 1, 2, 2, 2]


def test_the_budget_does_not_go_back_to_the_model():
    script = {"main": [use(("t", 1), ("t", 2)), "done"], "helper": ECHO}
    run = play(HELPED % "helper", ["x"], script, max_calls=2)
    assert (type(run.error), run.calls(None, "agent")) == (BudgetSpent, ["main", "helper"])


def test_wired_answers_are_matched_by_id_in_any_order():
    wiring = """(filter(to_json(input) = "{\\"n\\":1}") ; relay ; map({id, content: 10})
      ⊗ filter(to_json(input) != "{\\"n\\":1}") ; map({id, content: 20})) ; merge"""
    script = {"a": [use(("t", {"n": 1}), ("t", {"n": 2})), "done"], "relay": [after(1)]}
    assert results(play(WIRED % wiring, ["x"], script), "a") == [10, 20]


@pytest.mark.parametrize(
    ("answer", "words"),
    [('content: "broken", is_error: true', "broken"), ('content: "ten"', "does not fit")],
)
def test_a_wired_error_or_misfit_goes_back_to_the_model(answer, words):
    script = {"a": [use(("t", {"n": 1})), "done"]}
    assert words in results(play(WIRED % f"map({{id, {answer}}})", ["x"], script), "a")[0]


def test_a_second_answer_to_a_call_is_not_taken_for_the_next_call():
    wiring = "(map({id, content: 1}) ⊗ relay ; map({id, content: 2})) ; merge"
    call = use(("t", {"n": 1}))
    script = {"a": [call, after(5, call), "done"], "relay": [{"$repeat": after(1)}]}
    assert play(WIRED % wiring, ["x"], script).calls("a", "tool_results") == [[], [1], [1]]


@pytest.mark.parametrize(
    "wiring", ['filter(name = "other") ; map({id, content: 1})', 'map({id: "other", content: 1})']
)
def test_an_agent_whose_answer_cannot_come_is_stuck(wiring):
    run = play(WIRED % wiring, ["x", "y"], {"a": [use(("t", {"n": 1}))]})
    assert isinstance(run.error, Stuck)
    assert "<source>:4" in str(run.error)
    assert "tool_in, with 2 values" in str(run.error)


@pytest.mark.parametrize(
    "wiring",
    ["buffer(single)", "buffer(single) ; relay ; buffer(single)"],
    ids=["fused", "relayed"],
)
def test_the_calls_of_one_reply_pass_a_bounded_buffer(wiring):
    script = {"a": [use(*[("t", {"n": n}) for n in range(6)]), "done"]}
    script["relay"] = [{"$repeat": "$echo"}]
    run = play(WIRED % f"{wiring} ; map({{id, content: 7}})", ["x"], script)
    assert results(run, "a") == [7] * 6


def test_two_agents_can_share_the_wiring_of_a_tool():
    source = """
    let t : int -> int = tool { description: "Wired." }
    let a : !string -> !string = agent { tools: [t] }
    let b : !string -> !string = agent { tools: [t] }
    let main : !string -> !(string, string) = plumb(i, o) {
      i ; (a ⊗ b) ; barrier ; o
      (a@tool_out ⊗ b@tool_out) ; merge ; map({id, content: input}) ; (a@tool_in ⊗ b@tool_in)
    }"""
    run = play(source, ["x"], {"a": [use(("t", 1)), "A"], "b": [after(1, use(("t", 2))), "B"]})
    assert (results(run, "a"), results(run, "b")) == ([1], [2])


def test_a_person_can_be_wired_in_as_the_operator_beside_a_tool():
    source = """
    let person : !{question: string} -> !string = human { prompt: "Answer." }
    let same : !int -> !int = id
    let t : int -> int = tool { process: same }
    let a : !string -> !string = agent { operator: true, tools: [t] }
    let main : !string -> !string = plumb(i, o) {
      i ; a ; o
      a@oitl_out ; with(answer: person) ; a@oitl_in
    }"""
    calls = ("ask_operator", {"question": "Who?"}), ("t", 1), ("ask_operator", {})
    run = play(source, ["x"], {"a": [use(*calls), "done"], "person": ["Ada"]})
    assert results(run, "a")[:2] == ["Ada", 1]
    assert "question" in results(run, "a")[2]


def test_an_agent_has_no_operator_unless_it_asks_for_one():
    script = {"main": [use(("ask_operator", {"question": "Who?"})), "done"]}
    assert "unknown tool" in results(play(HELPED % "id", ["x"], script))[0]


def test_control_waits_for_the_end_of_a_tool_loop():
    source = """
    let helper : !int -> !int = agent { ... }
    let t : int -> int = tool { process: helper }
    let a : !string -> !string = agent { tools: [t] }
    let main : !string -> !json = plumb(i, o) {
      i ; a
      a@telemetry ; filter(not last) ; map({set_temp: 0.5, get_memory: true}) ; a@ctrl_in
      a@ctrl_out.memory ; o
    }"""
    run = play(source, ["x", "y"], {"a": [use(("t", 1)), "one", "two"], "helper": [after(1)]})
    assert run.values == [
        [{"role": "user", "content": "x"}, {"role": "assistant", "content": "one"}]
    ]
    assert run.calls("a", "temperature") == [None, None, 0.5]
