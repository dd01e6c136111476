import json
from pathlib import Path

import pytest

import frontend
from kernel.errors import RunError, Stuck
from kernel.net import Map, Network, Protocol, Recv, Send
from tests.frontend.cli.harness import plumb
from tests.frontend.runtime.stages.playing import ECHO, after, play
from tests.kernel.net.running import drive, worker

VISIT = """
type Open = { open: int }
type Ticket = { ticket: int }
type Close = { close: int }
type Receipt = { receipt: int }
protocol Visit = send Open . recv Ticket . send Close . recv Receipt . loop
let desk : !(Open | Close) -> !(Ticket | Receipt) = agent { ... }
let visit : !int -> !int = plumb(input, output) {
  Visit ; desk ; Visit
  input ; map({ open: . }) ; Visit@Open
  Visit@Ticket ; filter(ticket > 0) ; map({ close: ticket }) ; Visit@Close
  Visit@Receipt.receipt ; output
}
"""
MAIN = "let main : !int -> !int = plumb(input, output) { input ; visit ; output }"
TWO = [{"ticket": 7}, {"receipt": 70}, {"ticket": 8}, {"receipt": 80}]
TURNS = """
protocol Turns = send int as first . recv int as one . send int as second . recv int as two . loop
let peer : !int -> !int = agent { ... }
let main : !int -> !int = plumb(input, output) {
  Turns ; peer ; Turns
  input ; filter(. < 10) ; Turns@first
  input ; filter(. >= 10) ; Turns@second
  (Turns@one * Turns@two) ; merge ; output
}
"""


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_slow_round_is_not_overtaken():
    script = {"desk": [after(5, TWO[0]), *TWO[1:]]}
    played = play(VISIT + MAIN, [1, 2], script, overlap=True)
    assert played.values == [70, 80]
    assert played.calls("desk", "input") == [{"open": 1}, {"close": 7}, {"open": 2}, {"close": 8}]


def test_a_round_may_span_inputs_and_a_value_may_come_before_its_turn():
    assert play(TURNS, [10, 20, 1, 2], {"peer": ECHO}).values == [1, 10, 2, 20]


def test_an_answer_out_of_order_names_the_protocol_the_step_and_the_value():
    error = play(VISIT + MAIN, [1], {"desk": [{"receipt": 5}]}).error
    assert error.reason == "invalid"
    assert 'Visit (<source>:6) is at `recv Ticket`, but its peer answered {"receipt": 5}' in str(
        error
    )


def test_a_run_that_ends_in_the_middle_of_a_round_names_the_step():
    error = play(VISIT + MAIN, [1], {"desk": [{"ticket": 0}]}).error
    assert isinstance(error, Stuck)
    assert "waits at `send Close`, in the middle of a round" in str(error)


def test_a_value_whose_turn_never_comes_is_stuck():
    error = play(TURNS, [10], {"peer": ECHO}).error
    assert "holds 1 value at the step second, starting with 10" in str(error)


def test_an_answer_keeps_only_the_fields_of_its_step():
    source = """protocol P = send int as ask . recv { a: int } as got . loop
    let peer : !int -> !json = map({ a: ., secret: 1 })
    let main : !int -> !json = plumb(i, o) { P ; peer ; P  i ; P@ask  P@got ; o }"""
    assert play(source, [1]).values == [{"a": 1}]


def test_a_misspelt_field_of_an_answer_is_an_error():
    with pytest.raises(frontend.CompileError, match="can never give `recv Done`"):
        frontend.compile("""type Done = { okay: bool }
        protocol P = send { pause: bool } as ask . recv Done . loop
        let a : !bool -> !bool = agent { ... }
        let main : !bool -> !bool = plumb(i, o) {
          i ; a ; o   P ; a@ctrl_in   a@ctrl_out ; P   i ; map({ pause: . }) ; P@ask }""")


def test_a_value_at_a_label_ends_the_protocol_and_then_nothing_passes(folder):
    Path("p.plumb").write_text("""
    protocol P = { more: send int as ask . recv int as got . loop, stop: end }
    let peer : !int -> !int = map(. * 2)
    let main : !int -> !int = plumb(i, o) {
      P ; peer ; P   i ; filter(. > 0) ; P@ask   i ; filter(. <= 0) ; P@stop   P@got ; o }""")
    result = plumb("run", "p.plumb", stdin="1\n0\n2\n3\n")
    assert (result.code, result.values) == (0, [2])
    assert result.err == "warning: protocol P (p.plumb:2) has ended; values dropped: 2\n"


def test_of_the_branches_that_have_a_value_the_first_is_taken():
    source = """protocol P = { a: send int as a . recv int as x . loop,
                               b: send int as b . recv int as y . loop }
    let peer : !int -> !int = id
    let main : !int -> !int = plumb(i, o) {
      P ; peer ; P   i ; map(-.) ; P@b   i ; P@a   P@x ; o   P@y ; o }"""
    assert play(source, [1]).values == [1, -1]


def test_each_private_instance_has_a_protocol_of_its_own():
    source = VISIT.replace("agent { ... }", ANSWER) + "let main : ![int] -> ![int] = each(visit)"
    assert play(source, [[1, 2, 3]]).values == [[10, 20, 30]]


ANSWER = "map(if . is Open then { ticket: open } else { receipt: close * 10 })"


def test_a_try_forgets_the_round_that_failed():
    main = """let main : !int -> !json = plumb(i, o) {
      i ; try(visit) ; (id * map(reason)) ; merge ; o }"""
    script = {"desk": [{"ticket": 1}, {"ticket": 2}, *TWO[:2]]}
    assert play(VISIT + main, [1, 2], script).values == ["invalid", 70]


def test_a_module_gives_a_protocol(folder):
    Path("lib.plumb").write_text("type N = int  protocol Echo = send N . recv int as back . loop")
    Path("p.plumb").write_text("""use lib
    let peer : !int -> !int = map(. + 1)
    let main : !int -> !int = plumb(i, o) {
      lib.Echo ; peer ; lib.Echo   i ; lib.Echo@N   lib.Echo@back ; o }""")
    assert plumb("run", "p.plumb", stdin="1\n2\n").values == [2, 3]


def test_a_conversation_resumes_in_the_middle_of_a_round(tmp_path):
    outputs = []
    for value in 1, 2, 10, 20:
        with frontend.compile(TURNS).session_sync(tmp_path / "c.db", script={"peer": ECHO}) as chat:
            outputs.append(chat.send(value))
    assert outputs == [[1], [], [10, 2], [20]]


def test_a_journal_resumes_replays_and_explains_a_round(folder):
    Path("p.plumb").write_text(VISIT + MAIN)
    Path("s.json").write_text(json.dumps({"desk": TWO}))
    run = "run", "p.plumb", "--script", "s.json", "--journal", "j.db"
    stopped = plumb(*run, "--max-calls", 3, stdin="1\n2\n")
    assert (stopped.code != 0, stopped.values) == (True, [70])
    assert plumb(*run, stdin="1\n2\n").values == [70, 80]
    journal = frontend.Journal("j.db")
    assert journal.replay() == [70, 80]
    assert sum(usage["calls"] for usage in journal.usage().values()) == 4
    assert journal.why(2)[0]["value"] == 2


def test_explore_finds_the_answer_that_leaves_a_round_unfinished(folder):
    Path("p.plumb").write_text(TURNS)
    result = plumb("explore", "p.plumb", "--runs", 20)
    assert result.code == 3
    assert "protocol Turns" in result.out + result.err


def test_graph_draws_the_steps_in_order(folder):
    Path("p.plumb").write_text(VISIT + MAIN)
    drawn = plumb("graph", "p.plumb").out
    steps = "send Open", "recv Ticket", "send Close", "recv Receipt", "loop"
    assert sorted(steps, key=drawn.index) == list(steps)


def bidding(peer):
    network = Network()
    won, lost = Recv("won", lambda answer: answer > 0), Recv("lost", lambda answer: 1 / answer)
    auction = network.add(Protocol([Send("bid"), {"a": [won, "loop"], "b": [lost, "loop"]}]))
    network.wire(network.input, auction["bid"])
    network.wire(auction, network.add(peer), auction)
    network.wire(auction["won"], network.output)
    network.wire(auction["lost"], network.add(Map(str)), network.output)
    return network


async def test_a_network_has_the_stage(autojump_clock):
    result = await drive(bidding(worker(1, lambda bid: bid - 10)), [12, 7], overlap=True)
    assert (result.outputs, result.times, result.error) == ([2, "-3"], [1, 2], None)


async def test_a_test_that_raises_fails_the_run():
    with pytest.raises(RunError, match="at `recv lost` failed on 0: division by zero"):
        await bidding(Map(int)).call(0)


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        ([], "needs a step"),
        (["loop"], "needs a step"),
        ([Send("a")], "must end with"),
        ([Send("a"), "lop"], "must end with"),
        ([Send("a"), "loop", Send("b"), "end"], "nothing can follow"),
        ([Send("a"), Recv("a"), "loop"], "two steps have the port 'a'"),
        ([Send("in"), "loop"], "a port of its own"),
        ([{"x": [Send("a"), "end"], "y": [Recv("b"), "end"]}], "both Send and Recv"),
        ([{"x": []}], "must start with a step"),
    ],
)
def test_malformed_steps_are_refused(steps, message):
    with pytest.raises(ValueError, match=message):
        Protocol(steps)


def test_an_answer_that_is_a_string_does_not_become_a_file():
    source = """protocol P = send string . recv (file | string) as got . loop
    let main : !string -> !bool = plumb(i, o) {
      P ; id ; P   i ; P@string   P@got ; map(. is string) ; o }"""
    assert play(source, ["data:text/plain,hello"]).values == [True]


@pytest.mark.parametrize(
    ("old", "new", "loss"),
    [
        (TURNS, TURNS.replace("second", "other"), "round aside at Turns: it has no step `second`"),
        (TURNS, TURNS.replace("Turns", "New"), "keeps what waits at Turns, which this program"),
        (
            TURNS.replace("one . send", "one . { x: end, y: send")
            .replace("loop", "loop }")
            .replace("Turns@first", "(Turns@first * Turns@x)"),
            TURNS,
            "round aside at Turns: it has no step `end`",
        ),
    ],
    ids=["step", "name", "end"],
)
def test_a_conversation_starts_a_new_round_if_an_edit_removed_its_place(folder, old, new, loss):
    Path("s.json").write_text(json.dumps({"peer": ECHO}))
    for source in old, new:
        Path("p.plumb").write_text(source)
        result = plumb("run", "p.plumb", "--script", "s.json", "--session", "c.db", "--input", 1)
        assert result.values == [1]
    assert loss in result.err


def test_a_round_goes_on_once_the_edit_that_removed_its_place_is_undone(folder):
    Path("s.json").write_text(json.dumps({"peer": ECHO}))
    for source, value in (TURNS, 1), (TURNS.replace("second", "other"), 2), (TURNS, 10):
        Path("p.plumb").write_text(source)
        flags = "--script", "s.json", "--session", "c.db", "--input", value
        assert plumb("run", "p.plumb", *flags).values == [value]
