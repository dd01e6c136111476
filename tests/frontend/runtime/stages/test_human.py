from kernel.errors import OperatorNeeded
from tests.frontend.runtime.stages.playing import after, play, use

ASK = 'let main : !string -> !%s = human { prompt: "Well?" }'


def test_a_scripted_answer_that_does_not_fit_is_asked_for_again():
    assert play(ASK % "int", ["a", "b"], {"main": ["x", 1, {"$raw": "2"}]}).values == [1, 2]


def test_a_person_is_no_model_call():
    run = play(ASK % "bool", ["a"], {"main": [after(7200, True)]}, max_calls=0)
    assert (run.values, run.of("call")) == ([True], [])


def test_a_script_must_have_a_key_for_a_person():
    assert 'no key "main"' in str(play(ASK % "bool", ["a"]).error)


def test_a_question_that_nobody_can_answer_is_no_failure_for_try_to_catch():
    source = """
    let a : !string -> !string = agent { operator: true }
    let main : !string -> !json = plumb(i, o) { i ; try(a) ; merge ; o }"""
    run = play(source, ["x"], {"a": [use(("ask_operator", {"question": "Why?"}))]})
    assert (run.outputs, type(run.error)) == ([], OperatorNeeded)
