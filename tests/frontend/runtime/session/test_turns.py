"""However a turn ends, no tool is repeated or forgotten, and no edit loses or crosses state."""

import asyncio
import json
import time

import pytest
import trio

import frontend
from frontend import Finished, InputError, Journal, OperatorNeeded, RunError, SettingsError
from tests.frontend.runtime.session.test_sessions import APPROVAL, SUM, agent, file, said, send
from tests.support.server import Say, Server, Status

__all__ = ["file"]

REFUND = Say(calls=(("refund", {}),))
CLERK = f'tools: ["{__name__}:refund"]'
refunds = []


def refund() -> str:
    """Refund the order."""
    refunds.append(1)
    return "receipt 4711"


@pytest.fixture(autouse=True)
def _no_refunds_yet():
    refunds.clear()


@pytest.mark.parametrize("is_edited", [False, True])
def test_a_failed_turn_that_is_sent_again_repeats_no_tool(file, is_edited):
    with Server(REFUND, Status(400), *[REFUND] * is_edited, "Done.") as server:
        with pytest.raises(RunError):
            send(agent(CLERK), file, "a", endpoint=server.url)
        program = agent(CLERK + ", max_retries: 1" * is_edited)
        assert send(program, file, "a", endpoint=server.url) == [["Done."]]
    assert (refunds, server.refusals) == ([1], [])
    assert "receipt 4711" in json.dumps(server.requests[-1].body["messages"][-1])


def test_after_another_value_the_agent_knows_what_its_tools_did(file):
    program = agent(CLERK + ', message: "Customer: " + .')
    with Server(REFUND, Status(400), Status(400), "Yes.", "Bye.") as server:
        for value in "a", "b":
            with pytest.raises(RunError):
                send(program, file, value, endpoint=server.url)
        assert send(program, file, "c", "d", endpoint=server.url) == [["Yes."], ["Bye."]]
    assert (refunds, server.refusals) == ([1], [])
    for request in server.requests[2:]:
        assert said(request)[0] == "Customer: a"
        assert json.dumps(request.body).count("receipt 4711") == 1
    with program.session_sync(file) as chat:
        assert chat.history() == [Finished(3, "c", ["Yes."]), Finished(4, "d", ["Bye."])]


def test_outputs_that_asyncio_never_got_are_given_for_the_same_value_once(file):
    async def main():
        async with agent().session(file, script={"main": ["one", "two"]}) as chat:
            sender = asyncio.create_task(chat.send("a"))
            await asyncio.sleep(0)
            with agent().session_sync(file) as reader:
                while not reader.history():  # the sender's loop is held up meanwhile
                    time.sleep(0.01)
            sender.cancel()
            await asyncio.wait([sender])
            return [await chat.send("a"), await chat.send("a")]

    assert asyncio.run(main()) == [["one"], ["two"]]


async def test_outputs_that_a_stream_never_gave_are_given_for_the_same_value(file):
    async with agent().session(file, script={"main": ["one", "two"]}) as chat:
        async with chat.stream("a"):
            while not await chat.history():
                await trio.sleep(0.01)
        assert [await chat.send("a"), await chat.send("a")] == [["one"], ["two"]]


def test_a_waiting_turn_can_be_abandoned_and_an_answer_streamed(file):
    options = {"bind": {"pay": lambda yes: "paid"}, "script": {"writer": [{"$repeat": "draft"}]}}
    with frontend.compile(APPROVAL).session_sync(file, **options) as chat:
        assert (chat.abandon(), chat.history()) == (False, [])
        with pytest.raises(OperatorNeeded):
            chat.send("a")
        [question] = chat.questions()
        assert (chat.abandon(), chat.abandon(), chat.questions()) == (True, False, [])
        with pytest.raises(InputError, match="no question"):
            chat.answer(question["id"], True)
        with pytest.raises(InputError, match="no question"):
            Journal(file).answer(question["id"], True)
        with pytest.raises(OperatorNeeded):
            chat.send("b")
        with chat.stream_answer(chat.questions()[0]["id"], True, agents="all") as events:
            assert [*events] == [
                frontend.Text("writer", "writer", "draft"),
                frontend.Output("paid"),
            ]
        assert chat.history() == [Finished(2, "b", ["paid"])]


def test_events_tell_of_a_tools_result_and_of_each_calls_usage(file):
    with (
        Server(REFUND, "Done.") as server,
        agent(CLERK).session_sync(file, endpoint=server.url) as chat,
        chat.stream("a") as stream,
    ):
        first, use, result, second, _ = [e for e in stream if not isinstance(e, frontend.Text)]
    assert use.id
    assert result == frontend.ToolResult("main", "main", "refund", "receipt 4711", use.id)
    assert (
        first.output_tokens + second.output_tokens == Journal(file).usage()["main"]["output_tokens"]
    )


def desks(*chains):
    return frontend.compile(f"""
    let desk(role: string) : !string -> !string = agent {{ prompt: role }}
    let main : !string -> !string = plumb(input, output) {{
      {chr(10).join(f'input ; filter(. = "{who}") ; {use} ; output' for who, use in chains)}
    }}""")


STAFF, GUEST = ("s", 'desk("staff")'), ("g", 'desk("guest")')
SAME = ("s", 'desk("x")'), ("g", 'desk("x")')
TRIED = [(who, f"try({use}) ; (id * map(message)) ; merge") for who, use in (STAFF, GUEST)]


@pytest.mark.parametrize(
    "programs",
    [
        [(STAFF, GUEST), (GUEST, STAFF)],
        [SAME, SAME[::-1]],
        [TRIED, TRIED[::-1]],
        [(STAFF, GUEST), (("g", 'desk("kind")'), STAFF)],
        [(STAFF, GUEST), (GUEST,), (STAFF,), (GUEST, STAFF)],
        [(STAFF, GUEST), [("t", "id")], (GUEST, STAFF)],
    ],
)
def test_each_use_keeps_its_own_history_through_edits(file, programs):
    with Server(respond=lambda request: Say("ok")) as server:
        for chains in programs:
            send(desks(*chains), file, "s", "g", endpoint=server.url)
    for who in "sg":
        heard = [said(request) for request in server.requests if said(request)[-1] == who]
        assert heard == [[who, "ok"] * n + [who] for n in range(len(heard))]
    assert Journal(file).replay() == ["ok"] * len(server.requests)


def test_racers_keep_their_histories_when_they_change_places(file):
    source = """
    let a : !string -> !string = agent {}
    let b : !string -> !string = filter(false)
    let main : !string -> !string = race(%s)"""
    with Server("one", "two") as server:
        for racers in "a, b", "b, a":
            send(frontend.compile(source % racers), file, "x", endpoint=server.url)
    assert said(server.requests[1]) == ["x", "one", "x"]


def test_uses_that_cannot_be_told_apart_are_refused_and_nothing_is_lost(file):
    with Server(respond=lambda request: Say("ok")) as server:
        send(desks(STAFF, GUEST), file, "s", endpoint=server.url)
        with pytest.raises(SettingsError, match=r"owns the memory of desk\. Undo the edit"):
            send(desks(("a", 'desk("admin")'), GUEST), file, "a", endpoint=server.url)
        send(desks(STAFF, GUEST), file, "s", endpoint=server.url)
    assert [*map(said, server.requests)] == [["s"], ["s", "ok", "s"]]


def test_to_undo_an_edit_brings_back_values_and_histories(file, tmp_path):
    send(frontend.compile(SUM), file, 41)
    send(frontend.compile("let main : !int -> !int = map(.)"), file, 0)
    assert send(frontend.compile(SUM), file, 1) == [[42]]
    with Server("one", "two", "three") as server:
        for value, settings in zip("abc", ["", "amnesiac: true", ""], strict=True):
            send(agent(settings), tmp_path / "other.db", value, endpoint=server.url)
    assert [*map(said, server.requests)] == [["a"], ["b"], ["a", "one", "c"]]
