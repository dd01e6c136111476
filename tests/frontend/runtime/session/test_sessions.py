"""Conversations in a file."""

import json
import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest
import trio

import frontend
from frontend import BudgetSpent, InputError, Journal, OperatorNeeded, RunError, SettingsError
from kernel.journal import Store
from tests.support.server import Say, Server, Status

CHAT = 'let main : !string -> !string = agent { prompt: "Be brief.", SETTINGS }'
APPROVAL = """
let writer : !string -> !string = agent { prompt: "Write." }
let boss : !string -> !bool = human { prompt: "Send it?" }
let pay : !bool -> !string = python { call: "nowhere:pay" }
let main : !string -> !string = plumb(input, output) { input ; writer ; boss ; pay ; output }
"""


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    return tmp_path / "chat.db"


def agent(settings=""):
    return frontend.compile(CHAT.replace("SETTINGS", settings))


def send(program, file, *values, **options):
    with program.session_sync(file, **options) as chat:
        return [chat.send(value) for value in values]


def said(request):
    contents = [message["content"] for message in request.body["messages"]]
    return [c if isinstance(c, str) else c[-1].get("text") for c in contents]


def test_a_later_process_goes_on_with_the_history_and_repeats_no_call(file):
    with Server("one", "two", "three") as server:
        assert send(agent(), file, "a", "b", endpoint=server.url) == [["one"], ["two"]]
        assert send(agent(), file, "b", endpoint=server.url) == [["three"]]
    assert said(server.requests[-1]) == ["a", "one", "b", "two", "b"]
    assert Journal(file).usage()["main"]["calls"] == 3
    assert Journal(file).replay() == ["one", "two", "three"]
    assert [step["value"] for step in Journal(file).why(2)] == ["b", "two", "two"]
    assert "three" in Journal(file).html()
    assert [path.name for path in file.parent.iterdir()] == ["chat.db"]


def test_each_exchange_is_stored_once(file):
    send(agent("max_history: 3"), file, *"abcdefgh", script={"main": [{"$repeat": "$echo"}]})
    with closing(sqlite3.connect(file)) as connection:
        assert connection.execute("SELECT count(*) FROM exchanges").fetchone() == (8,)


def test_a_failed_turn_is_forgotten_and_stays_charged(file):
    with Server("one", Say("half", stop="cut"), Status(400), "two") as server:
        options = {"endpoint": server.url, "max_calls": 4}
        with agent().session_sync(file, **options) as chat:
            chat.send("a")
            for _ in range(2):
                with pytest.raises(RunError):
                    chat.send("bad")
            assert chat.send("b") == ["two"]
        with pytest.raises(BudgetSpent):
            send(agent(), file, "c", **options)
    assert said(server.requests[-1]) == ["a", "one", "b"]


def test_the_default_budget_is_each_turns_own(file):
    loop = frontend.compile("""
    let step : !int -> !int = agent { amnesiac: true }
    let main : !int -> !int = plumb(input, output) {
      input ; step
      step ; filter(. > 0) ; map(. - 1) ; step
      step ; filter(. = 0) ; output
    }""")
    with loop.session_sync(file, script={"step": [{"$repeat": "$echo"}]}) as chat:
        with pytest.raises(RunError, match="the default for each input"):
            chat.send(100)
        assert chat.send(5) == [0]


@pytest.mark.parametrize("then", ["the same", "another"])
async def test_a_cancelled_turn_leaves_the_state_and_pays_for_nothing_twice(file, then):
    program = frontend.compile("""
    let first : !string -> !string = agent {}
    let second : !string -> !string = python { call: "nowhere:second" }
    let main : !string -> !string = plumb(input, output) { input ; first ; second ; output }""")

    async def second(value, call: frontend.Call):
        if not scope.cancel_called:
            scope.cancel()
            await trio.sleep_forever()
        return value

    with Server("one", "two") as server:
        async with program.session(file, endpoint=server.url, bind={"second": second}) as chat:
            with trio.CancelScope() as scope:
                await chat.send("a")
            outputs = await chat.send("a" if then == "the same" else "b")
    expected = (["one"], [["a"]]) if then == "the same" else (["two"], [["a"], ["b"]])
    assert (outputs, [*map(said, server.requests)]) == expected


def test_a_question_waits_through_an_edit_and_ends_under_its_own_program(file):
    paid = []
    options = {"bind": {"writer": str, "pay": lambda yes: paid.append(yes) or "paid"}}
    with pytest.raises(OperatorNeeded):
        send(frontend.compile(APPROVAL), file, "refund", **options)
    edited = frontend.compile(APPROVAL.replace("pay ; output", 'pay ; map(. + "!") ; output'))
    with edited.session_sync(file, **options) as chat:
        with pytest.raises(OperatorNeeded, match="this input was not taken"):
            chat.send("hello?")
        [question] = chat.questions()
        assert (question["question"], question["value"]) == ("Send it?", "refund")
        assert Journal(file).questions() == [question]
        with pytest.raises(InputError, match="does not fit"):
            chat.answer(question["id"], "maybe")
        assert chat.answer(question["id"], True) == ["paid"]
        with pytest.raises(InputError, match="no question"):
            chat.answer(question["id"], True)
        assert (chat.questions(), paid) == ([], [True])
        with pytest.raises(OperatorNeeded):
            chat.send("again")
        assert chat.answer(chat.questions()[0]["id"], False) == ["paid!"]
    assert Journal(file).replay() == ["paid", "paid!"]


def test_a_waiting_turn_keeps_a_bound_name_that_an_edit_has_removed(file):
    with pytest.raises(OperatorNeeded):
        send(frontend.compile(APPROVAL), file, "a", bind={"writer": str, "pay": str})
    edited = frontend.compile(APPROVAL.replace("pay", "settle"))
    bind = {"writer": str, "settle": lambda yes: "new", "pay": lambda yes: "old"}
    with edited.session_sync(file, bind=bind) as chat:
        assert chat.answer(chat.questions()[0]["id"], True) == ["old"]
        with pytest.raises(OperatorNeeded):
            chat.send("b")
        assert chat.answer(chat.questions()[0]["id"], True) == ["new"]
    with pytest.raises(SettingsError, match="no agent or Python stage 'pay'"):
        send(edited, file, bind=bind)


async def test_an_interrupted_answer_can_be_repeated_but_not_changed(file):
    async def pay(yes):
        if not scope.cancel_called:
            scope.cancel()
            await trio.sleep_forever()
        return "paid"

    async with frontend.compile(APPROVAL).session(file, bind={"pay": pay, "writer": str}) as chat:
        with pytest.raises(OperatorNeeded):
            await chat.send("refund")
        id = (await chat.questions())[0]["id"]
        with trio.CancelScope() as scope:
            await chat.answer(id, True)
        with pytest.raises(InputError, match="has the answer true already"):
            await chat.answer(id, False)
        with pytest.raises(RunError, match="may have run"):
            await chat.answer(id, True)
        assert await chat.answer(id, True) == ["paid"]


def test_a_question_that_the_script_has_no_key_for_waits(file):
    options = {"bind": {"pay": str}}
    program, script = frontend.compile(APPROVAL), {"writer": [{"$repeat": "draft"}]}
    with program.session_sync(file, script=script, **options) as chat:
        with pytest.raises(OperatorNeeded):
            chat.send("a")
        assert chat.answer(chat.questions()[0]["id"], True) == ["True"]
    script["boss"] = [{"$repeat": False}]
    assert send(program, file, "b", script=script, **options) == [["False"]]


def test_only_a_turn_creates_the_file(file):
    with agent().session_sync(file) as chat:
        assert chat.questions() == []
        with pytest.raises(InputError, match="no question 1"):
            chat.answer(1, True)
    assert [*file.parent.iterdir()] == []


def test_an_answered_turn_is_finished_before_the_next(file):
    program = frontend.compile(
        APPROVAL.replace(
            "input ; writer ;", 'input ; filter(. != "ask") ; output\n input ; filter(. = "ask") ;'
        )
    )
    options = {"bind": {"pay": lambda yes: "paid"}}
    with pytest.raises(OperatorNeeded):
        send(program, file, "ask", **options)
    Journal(file).answer(Journal(file).questions()[0]["id"], True)
    assert send(program, file, "hello", **options) == [["paid", "hello"]]


async def test_others_read_while_a_turn_runs_and_senders_take_turns(file):
    started, go, order = trio.Event(), trio.Event(), []

    async def slow(value):
        order.append(value)
        started.set()
        await go.wait()
        return value

    async def sender(value):
        async with agent().session(file, bind={"main": slow}) as chat:
            assert await chat.send(value) == [value]

    async with trio.open_nursery() as nursery:
        nursery.start_soon(sender, "a")
        await started.wait()
        nursery.start_soon(sender, "b")
        async with agent().session(file, bind={"main": slow}) as chat:
            assert await chat.questions() == []
        shown = await trio.run_process(
            [sys.executable, "-m", "frontend", "show", file], capture_stdout=True
        )
        assert b"total" in shown.stdout
        elsewhere = {"main": lambda value: order.append(value) or value}
        nursery.start_soon(
            trio.to_thread.run_sync, lambda: send(agent(), file, "c", bind=elsewhere)
        )
        await trio.testing.wait_all_tasks_blocked()
        assert order == ["a"]
        go.set()
    assert sorted(order) == ["a", "b", "c"]


async def test_leaving_the_block_cancels_another_tasks_turn(file):
    started = trio.Event()

    async def hang(value):
        started.set()
        await trio.sleep_forever()

    async def sender(chat):
        with pytest.raises(trio.ClosedResourceError):
            await chat.send("a")

    async with trio.open_nursery() as nursery, agent().session(file, bind={"main": hang}) as chat:
        nursery.start_soon(sender, chat)
        await started.wait()
    assert send(agent(), file, "b", bind={"main": str}) == [["b"]]


SUM = """
let total : !int -> !int = id
let main : !int -> !int = plumb(input, output) {
  (input ⊗ total ; initial(0)) ; barrier ; map(.[0] + .[1]) ; total ; output
}"""


def test_values_stay_in_the_graph_between_turns(file, caplog):
    assert [send(frontend.compile(SUM), file, n) for n in (1, 2, 3)] == [[[1]], [[3]], [[6]]]
    assert caplog.text == ""


def test_what_is_not_used_is_named(file, caplog):
    send(frontend.compile(SUM), file, 41)
    texts = SUM.replace("int", "string").replace("initial(0)", 'initial("")')
    send(frontend.compile(texts), file, "a")
    assert "keeps 41 aside at barrier@in1: expected string" in caplog.text
    send(agent(), file, "a", script={"main": ["b"]})
    assert "keeps what waits at barrier, which this program does not use" in caplog.text
    send(frontend.compile(texts), file, "a")
    assert "keeps the memory of main" in caplog.text


def test_an_initial_that_an_edit_adds_is_sent_once(file):
    send(frontend.compile("let main : !int -> !int = map(.)"), file, 5)
    assert send(frontend.compile(SUM), file, 1, 2) == [[1], [3]]


@pytest.mark.parametrize(
    "stage", ["try(helper) ; (id ⊗ map(message)) ; merge", "race(helper)", "helper"]
)
def test_private_instances_remember_and_so_does_control(file, stage):
    program = frontend.compile(f"""
    let inner : !string -> !string = agent {{}}
    let helper : !string -> !string = plumb(input, output) {{
      input ; inner ; output
      input ; filter(. = "a") ; map({{ set_model: "large" }}) ; inner@ctrl_in
    }}
    let main : !string -> !string = plumb(input, output) {{ input ; {stage} ; output }}""")
    with Server("one", "two") as server:
        send(program, file, "a", "b", endpoint=server.url)
    assert said(server.requests[1]) == ["a", "one", "b"]
    assert server.requests[1].body["model"] == "large"


def test_thinking_is_not_sent_back_after_an_edit_or_once_turns_are_dropped(file):
    with Server(respond=lambda request: Say("ok", thinking="hm")) as server:
        send(agent(), file, "a", "b", endpoint=server.url)
        edited = frontend.compile('let main : !string -> !string = agent { prompt: "New." }')
        send(edited, file, "c", "d", endpoint=server.url)
        send(agent("max_history: 2"), file, "e", "f", "g", endpoint=server.url)
    assert server.refusals == []
    assert '"type": "thinking"' in json.dumps(server.requests[1].body)
    assert said(server.requests[-1]) == ["e", "ok", "f", "ok", "g"]


def test_a_journal_and_a_session_are_not_mistaken_for_each_other(file, tmp_path):
    options = {"script": {"main": ["x"]}}
    send(agent(), file, "a", **options)
    with pytest.raises(SettingsError, match="is a session"):
        agent().call_sync("a", journal=file, **options)
    agent().call_sync("a", journal=tmp_path / "j.db", **options)
    (tmp_path / "notes.txt").write_text("my notes")
    for other in "j.db", "notes.txt":
        before = (tmp_path / other).read_bytes()
        with pytest.raises(SettingsError, match="is not a session"):
            send(agent(), tmp_path / other, **options)
        assert (tmp_path / other).read_bytes() == before
    with pytest.raises(SettingsError, match="cannot write the session"):
        send(agent(), tmp_path / "no" / "chat.db", "a", **options)


def test_a_kill_while_the_file_is_created_leaves_a_new_session(file, tmp_path):
    with closing(sqlite3.connect(tmp_path / "dying.db")) as connection:
        connection.executescript(
            "PRAGMA cache_size = 1; BEGIN; CREATE TABLE t AS SELECT zeroblob(100000)"
        )
        for suffix in "", "-journal":
            Path(f"{file}{suffix}").write_bytes((tmp_path / f"dying.db{suffix}").read_bytes())
    assert file.stat().st_size > 0
    assert send(agent(), file, "a", bind={"main": str}) == [["a"]]


def test_the_stored_fixture_goes_on(file):
    """It has a finished turn, a failed one, and one that waits."""
    with closing(sqlite3.connect(file)) as connection:
        connection.executescript(Path(__file__).with_name("format-2.sql").read_text())
    program = frontend.compile(APPROVAL)
    with Server("later") as server:
        options = {"endpoint": server.url, "bind": {"pay": lambda yes: "paid"}}
        with program.session_sync(file, **options) as chat:
            assert chat.answer(chat.questions()[0]["id"], True) == ["paid"]
            with pytest.raises(OperatorNeeded):
                chat.send("d")
    assert [*map(said, server.requests)] == [["a", "one", "c", "three", "d"]]


async def test_a_cancellation_that_comes_as_a_turn_is_saved_does_not_lose_its_outputs(
    file, monkeypatch
):
    put_turn, outputs = Store.put_turn, None

    def cancel_when_done(store, turn, **changes):
        if changes.get("status") == "done":
            scope.cancel()
        return put_turn(store, turn, **changes)

    monkeypatch.setattr(Store, "put_turn", cancel_when_done)
    async with agent().session(file, script={"main": ["one", "two"]}) as chat:
        with trio.CancelScope() as scope:
            outputs = await chat.send("a")
    assert scope.cancel_called
    assert outputs == Journal(file).replay() == ["one"]
