"""What keeps a user's test of a program from passing by mistake."""

import pytest
import trio

import frontend

AGENT = "let a : !int -> !int = agent { ... }\n"
TRIED = "let main : !int -> !json = plumb(input, output) { input ; try(%s) ; merge ; output }"
TOOL = {"$tools": [{"name": "look", "input": {"q": "x"}}]}


def refute(value):
    raise AssertionError("not this")


async def refute_async(value):
    refute(value)


@pytest.mark.parametrize("function", [refute, refute_async])
@pytest.mark.parametrize("method", ["call_sync", "map_sync"])
def test_an_assertion_in_a_bound_function_passes_through_try_and_a_batch(function, method):
    run = getattr(frontend.compile(AGENT + TRIED % "a"), method)
    with pytest.raises(frontend.RunError, match="AssertionError: not this") as raised:
        run(1 if method == "call_sync" else [1, 2], bind={"a": function})
    assert isinstance(raised.value.__cause__, AssertionError)


@pytest.mark.parametrize(
    "both",
    [
        "race(a, b)",
        "plumb(input, output) { input ; (a ⊗ b ; map(1 % (. - 1))) ; merge ; output }",
    ],
)
async def test_neither_a_winner_nor_a_caught_failure_hides_an_assertion(both, autojump_clock):
    async def late(value):
        await trio.sleep(1)
        return value

    source = f"{AGENT}let b : !int -> !int = agent {{ ... }} let both : !int -> !int = {both}\n"
    with pytest.raises(frontend.RunError, match="not this"):
        await frontend.compile(source + TRIED % "both").call(1, bind={"a": refute_async, "b": late})


def test_only_a_bound_tools_assertion_is_kept_from_the_model(tmp_path):
    (tmp_path / "asserting.py").write_text("def look(q: str) -> str:\n    assert not q\n")
    path = tmp_path / "p.plumb"
    path.write_text('let main : !int -> !int = agent { tools: ["asserting:look"] }')
    program, script = frontend.load(path), {"main": [TOOL, 2]}
    assert program.call_sync(1, script=script) == [2]
    with pytest.raises(frontend.RunError, match="not this"):
        program.call_sync(1, script=script, bind={"look": lambda q: refute(q)})


def test_offline_no_request_is_made_and_try_does_not_hide_that(monkeypatch):
    monkeypatch.setenv("PLUMB_OFFLINE", "1")
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    program = frontend.compile(AGENT + TRIED % "a")
    with pytest.raises(frontend.RunError, match="PLUMB_OFFLINE is set"):
        program.call_sync(1)
    assert program.call_sync(1, script={"a": [2]}) == [2]
    assert len(program.call_sync(1, provider="random")) == 1


def test_a_script_says_what_does_not_fit(caplog):
    program = frontend.compile("let main : !int -> !{ response: string } = agent { ... }")
    with pytest.raises(frontend.RunError, match=r"the last does not fit: .*response"):
        program.call_sync(1, script={"main": [{"respone": "ok"}]})
    caplog.clear()
    script = {"main": [{"$raw": "meant"}, 3, TOOL, {"response": "ok"}]}
    assert [r.outputs for r in program.map_sync([1, 2], script=script)] == [[script["main"][3]]] * 2
    misfit, unknown = caplog.messages
    assert misfit.startswith('the script gives "main" a reply that does not fit')
    assert unknown == 'the script gives "main" a call of "look", which is not among its tools: none'
