import json

import pytest
import trio

from frontend import BudgetSpent, RunError, SettingsError, compile
from tests.kernel.agents.llm.watching import ECHO, one_agent, watch
from tests.kernel.net.running import drive

TWO_INSTANCES = compile("""
let a : !int -> !int = agent { ... }
let left : !int -> !int = plumb(input, output) { input ; a ; output }
let right : !int -> !int = plumb(input, output) { input ; a ; output }
let main : !int -> !(int, int) = plumb(input, output) { input ; (left * right) ; barrier ; output }
""")
LOOP = compile("""
let a : !int -> !int = agent { ... }
let main : !int -> !int = plumb(input, output) {
  input ; a ; output
  a ; filter(. != 0) ; map(. - 1) ; a
}""")


@pytest.mark.parametrize(
    ("type", "reply", "output"),
    [
        ("string", "text", "text"),
        ("string", "$echo", "in"),
        ("string", {"$raw": "$echo"}, "$echo"),
        ("json", "$echo", "in"),
        ("json", "1", "1"),
        ("json", None, None),
        ("json", {"$price": [1]}, {"$price": [1]}),
        ("[int]", {"$raw": "[1, 2]"}, [1, 2]),
        ("int", {"$after": 0, "reply": {"$repeat": 5}}, 5),
    ],
)
async def test_a_script_answers_as_a_model_would(type, reply, output):
    assert await one_agent(type).call("in", script={"a": [reply]}) == [output]


async def test_a_repeat_serves_all_later_calls_and_delays_add_up(autojump_clock):
    late = {"$after": 1, "reply": {"$repeat": {"$after": 0.5, "reply": "$echo"}}}
    result = await drive(one_agent(), "xyz", script={"a": ["first", late, "never"]})
    assert (result.outputs, result.times) == (["first", "y", "z"], [0, 1.5, 3])


@pytest.mark.parametrize("reason", ["refused", "invalid", "timeout", "limit", "error"])
async def test_a_script_can_fail_a_call(reason):
    result = await drive(one_agent(), "xyz", script={"a": ["ok", {"$fail": reason}, "never"]})
    assert (result.outputs, result.error.reason) == (["ok"], reason)


async def test_a_late_reply_times_out(autojump_clock):
    script = {"a": [{"$after": 60, "reply": "late"}]}
    result = await drive(one_agent(settings="timeout: 2"), "x", script=script)
    assert (result.error.reason, trio.current_time()) == ("timeout", 2)


async def test_a_call_to_an_unknown_tool_goes_back_to_the_model(tmp_path):
    script = {"a": [{"$tools": [{"name": "add", "input": {}}]}, "sorry"]}
    seen = await watch(one_agent(), "x", script, tmp_path)
    first, (second,) = seen.calls("tool_results")
    assert (seen.outputs, first) == (["sorry"], [])
    assert "unknown tool" in second


@pytest.mark.parametrize(
    ("script", "words"), [({"a": []}, 'run out of replies for "a"'), ({"b": []}, 'no key "a"')]
)
async def test_a_call_with_no_reply_fails(script, words):
    with pytest.raises(RunError, match=words):
        await one_agent().call("x", script=script)


async def test_each_instance_reads_from_the_start_unless_its_path_has_a_key(tmp_path):
    seen = await watch(TWO_INSTANCES, [0, 0], {"a": [1, 2]}, tmp_path)
    assert seen.outputs == [[1, 1], [2, 2]]
    _, right = sorted(set(seen.calls("path")))
    assert await TWO_INSTANCES.call(0, script={"a": [1], right: [9]}) == [[1, 9]]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_a_script_file_is_read_as_editors_save_it(encoding, tmp_path):
    path = tmp_path / "script.json"
    path.write_bytes('{"a":\r\n["café"]}\r\n'.encode(encoding))
    assert await one_agent().call("x", script=path) == ["café"]


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "not JSON"),
        (b'{"a": [1,]}', "not JSON"),
        (b'{"a": ["caf\xe9"]}', "save it as UTF-8"),
        (b"[]", "expected an object"),
        (b'{"a": "hi"}', "needs a list"),
        (b'{"a": [], "a": []}', "twice"),
        (b'{"a": [NaN]}', "expected"),
        (b'{"a": [1, {"$after": 1}]}', 'reply 2 of "a"'),
        (b'{"a": [{"$after": -1, "reply": 1}]}', "seconds"),
        (b'{"a": [{"$after": true, "reply": 1}]}', "seconds"),
        (b'{"a": [{"$raw": 1}]}', "well-formed"),
        (b'{"a": [{"$repeat": 1, "more": 2}]}', "well-formed"),
        (b'{"a": [{"$fail": "oops"}]}', "takes one of refused"),
        (b'{"a": [{"$tools": [{}]}]}', 'needs a "name"'),
        pytest.param(b"[" * 50_000, "script.json", id="deep"),
    ],
)
async def test_a_bad_script_is_refused_before_the_run(content, words, tmp_path):
    path = tmp_path / "script.json"
    path.write_bytes(content)
    with pytest.raises(SettingsError, match=words):
        await one_agent().call("x", script=path)


@pytest.mark.parametrize(("option", "words"), [("script", "read"), ("trace", "write")])
async def test_a_file_that_cannot_be_opened_is_named(option, words, tmp_path):
    with pytest.raises(SettingsError, match=f"cannot {words} the {option} .*nowhere"):
        await one_agent().call("x", **{"script": {}, option: tmp_path / "nowhere" / "f"})


async def test_the_trace_shows_each_call_reply_and_output(tmp_path, autojump_clock):
    script = {"a": ["no", {"$after": 2, "reply": 1}, {"$after": 1, "reply": {"$fail": "refused"}}]}
    seen = await watch(one_agent("int"), "éy", script, tmp_path)
    assert sorted((e["time"], e["event"]) for e in seen.events) == [
        *[(0, "call"), (0, "call"), (0, "reply")],
        *[(2, "call"), (2, "output"), (2, "reply"), (3, "reply")],
    ]
    assert seen.calls("agent", "input", "history", "temperature", "tool_results") == [
        *[("a", "é", 0, None, [])] * 2,
        ("a", "y", 1, None, []),
    ]
    replies = [event for event in seen.events if event["event"] == "reply"]
    assert [(r.get("output"), "error" in r) for r in replies] == [(None, 1), (1, 0), (None, 1)]
    assert all({"path", "input_tokens", "output_tokens"} <= reply.keys() for reply in replies)


async def test_a_cancelled_call_is_closed_in_the_trace(tmp_path, autojump_clock):
    trace = tmp_path / "trace"
    with trio.move_on_after(1):
        await one_agent().call("x", script={"a": [{"$after": 5, "reply": ""}]}, trace=trace)
    _, reply = map(json.loads, trace.read_bytes().splitlines())
    assert (reply["error"], reply["time"]) == ("cancelled", 1)


async def test_agents_at_once_share_a_budget_and_calls_under_way_finish(tmp_path, autojump_clock):
    names = [f"a{n}" for n in range(8)]
    lets = "".join(f"let {name} : !int -> !int = agent {{ ... }}\n" for name in names)
    wires = "".join(f"input ; {name} ; output\n" for name in names)
    program = compile(f"{lets} let main : !int -> !int = plumb(input, output) {{ {wires} }}")
    script = {name: [{"$after": 1, "reply": 1}] for name in names}
    seen = await watch(program, [0], script, tmp_path, max_calls=5)
    assert (len(seen.calls("agent")), seen.outputs) == (5, [1] * 5)
    assert isinstance(seen.error, BudgetSpent)
    assert "--max-calls 5" in str(seen.error)


async def test_a_budget_that_is_just_enough_is_no_error():
    assert await LOOP.call(2, script={"a": ECHO}, max_calls=3) == [2, 1, 0]


async def test_a_repair_counts_as_a_call():
    with pytest.raises(BudgetSpent):
        await one_agent("int").call("x", script={"a": ["no", 1]}, max_calls=1)


async def test_the_default_budget_is_a_hundred_calls_for_each_input():
    enough = await drive(LOOP, [99, 99], script={"a": ECHO})
    assert (len(enough.outputs), enough.error) == (200, None)
    endless = await drive(LOOP, [-1, 0], script={"a": ECHO})
    assert (len(endless.outputs), type(endless.error)) == (100, BudgetSpent)


async def test_a_budget_may_be_zero_but_not_less():
    with pytest.raises(BudgetSpent):
        await LOOP.call(0, script={"a": ECHO}, max_calls=0)
    with pytest.raises(SettingsError, match="0 or more"):
        await LOOP.call(0, script={"a": ECHO}, max_calls=-1)
