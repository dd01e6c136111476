from trio.testing import wait_all_tasks_blocked

from frontend import Stuck, compile
from tests.kernel.agents.llm.watching import ECHO, watch

CONTROLLED = compile("""
type Control = {set_temp?: number, set_model?: string, set_effort?: string, pause?: bool,
                get_memory?: bool, set_memory?: [Message]}
let a : !string -> !string = agent { temperature: 0.5 }
let main : !(string | Control) -> !json = plumb(input, output) {
  input ; filter(. is string) ; a ; output
  input ; filter(. is Control) ; a@ctrl_in
  a@ctrl_out ; output
}""")
OK = {"ok": True, "note": ""}


async def converse(values, **options):
    """Send each value once the one before has been dealt with."""
    async with CONTROLLED.open(**options) as run:
        for value in values:
            await run.inlet.send(value)
            await wait_all_tasks_blocked()
        await run.inlet.aclose()
        return [value async for value in run.outlet]


async def test_a_setting_sent_with_a_message_applies_to_that_message(tmp_path, autojump_clock):
    program = compile("""
    let a : !string -> !string = agent { ... }
    let main : !{text: string, heat: number} -> !string = plumb(input, output) {
      input.text ; a ; output
      input ; map({set_temp: heat}) ; a@ctrl_in
    }""")
    inputs = [{"text": str(n), "heat": n / 10} for n in range(5)]
    seen = await watch(program, inputs, {"a": [{"$repeat": {"$after": 1, "reply": ""}}]}, tmp_path)
    assert seen.calls("input", "temperature") == [(str(n), n / 10) for n in range(5)]


async def test_a_setting_stays_with_a_message_that_crosses_a_barrier(tmp_path, autojump_clock):
    program = compile("""
    let a : !(int, int) -> !string = agent { ... }
    let main : !int -> !string = plumb(input, output) {
      input ; (id * id) ; barrier ; a ; output
      input ; map({set_temp: . / 10}) ; a@ctrl_in
    }""")
    script = {"a": [{"$repeat": {"$after": 1, "reply": ""}}]}
    seen = await watch(program, range(5), script, tmp_path)
    assert seen.calls("input", "temperature") == [([n, n], n / 10) for n in range(5)]


async def test_control_is_served_between_turns_before_waiting_data(tmp_path, autojump_clock):
    script = {"a": [{"$repeat": {"$after": 1, "reply": "$echo"}}]}
    seen = await watch(CONTROLLED, ["x", "y", "z", {"set_temp": 0}], script, tmp_path)
    assert seen.outputs == ["x", OK, "y", "z"]
    assert seen.calls("temperature") == [0.5, 0, 0]


async def test_a_control_message_changes_only_what_it_names(tmp_path):
    inputs = [{"set_model": "big"}, {"set_effort": "low", "set_temp": None}, {}, "x"]
    seen = await watch(CONTROLLED, inputs, {"a": ECHO}, tmp_path)
    assert seen.outputs == [OK, OK, OK, "x"]
    assert seen.calls("model", "effort", "temperature") == [("big", "low", 0.5)]


async def test_a_paused_agent_keeps_its_inputs_until_it_is_resumed():
    values = [{"pause": True}, "x", "y", {"set_temp": 1}, {"pause": False}]
    assert await converse(values, script={"a": ECHO}) == [OK, OK, OK, "x", "y"]


async def test_an_agent_left_paused_with_input_is_stuck(tmp_path):
    seen = await watch(CONTROLLED, [{"pause": True}, "x", "y"], {"a": ECHO}, tmp_path)
    assert isinstance(seen.error, Stuck)
    assert "is paused, with 2 values" in str(seen.error)


async def test_an_agent_left_paused_without_input_is_not_stuck():
    assert await converse([{"pause": True}], script={}) == [OK]


async def test_memory_can_be_replaced_and_read():
    memory = [{"role": "user", "content": "hi"}, {"role": "assistant", "content": "ho"}]
    values = ["old", {"set_memory": memory}, "new", {"get_memory": True}]
    *_, answer = await converse(values, script={"a": ["1", "2"]})
    turn = [{"role": "user", "content": "new"}, {"role": "assistant", "content": "2"}]
    assert answer == {**OK, "memory": memory + turn}


async def test_a_bound_agent_still_serves_its_control_port():
    async def shout(text):
        return text.upper()

    values = [{"pause": True}, "x", {"set_temp": 1, "pause": False}]
    assert await converse(values, bind={"a": shout}) == [OK, OK, "X"]


async def test_anthropic_refuses_a_temperature_and_warns_once(monkeypatch, caplog):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    values = [{"set_temp": 0.1}, {"set_temp": 0.2}]
    answers = await converse(values, provider="anthropic", endpoint="http://127.0.0.1:9")
    assert [answer["ok"] for answer in answers] == [False, False]
    assert caplog.text.count("temperature is ignored") == 1


async def test_telemetry_marks_the_last_call_of_each_turn():
    program = compile("""
    let a : !int -> !int = agent { ... }
    let main : !int -> !json = plumb(input, output) {
      input ; a ; output
      a@telemetry ; map([agent, last]) ; output
    }""")
    assert await program.call(0, script={"a": ["no", 1]}) == [["a", False], 1, ["a", True]]
