import pytest
import trio

from kernel._types.model import INT
from kernel.agents.llm import ModelNode, Settings
from kernel.door import Door, Reply, ToolCall
from kernel.errors import RunError
from tests.kernel.agents.llm.watching import ECHO, one_agent, watch
from tests.kernel.net.running import chain, drive


class Canned(Door):
    def __init__(self, *replies):
        self.replies = iter(replies)
        self.requests = []

    async def call(self, site, request):
        await trio.lowlevel.checkpoint()
        self.requests.append(request)
        return next(self.replies)


async def ask(inputs, *replies, **settings):
    door = Canned(*replies)
    return await drive(chain(ModelNode(Settings(**settings))), inputs, door=door), door.requests


async def test_an_agent_sends_its_earlier_turns_newest_first():
    a, b, c = map(Reply, "abc")
    result, requests = await ask(["x", {"é": 1}, "z"], a, b, c)
    assert result.outputs == ["a", "b", "c"]
    assert [list(r.history) for r in requests] == [[], [("x", a)], [('{"é":1}', b), ("x", a)]]


async def test_an_amnesiac_agent_sends_none():
    _, requests = await ask("xy", Reply("a"), Reply("b"), amnesiac=True)
    assert [len(request.history) for request in requests] == [0, 0]


async def test_a_misfit_goes_back_with_the_reason_and_leaves_no_trace():
    result, requests = await ask("xy", Reply('"one"'), Reply("1"), Reply("2"), output=INT)
    assert result.outputs == [1, 2]
    asked, wrong, complaint = requests[1].turn
    assert (asked, wrong.text) == ("x", '"one"')
    assert 'expected int, found "one"' in complaint
    assert list(requests[2].history) == [("x", Reply("1", detached=True))]


@pytest.mark.parametrize("retries", [0, 3])
async def test_an_agent_gives_up_after_max_retries(retries):
    result, requests = await ask("xy", *[Reply("no")] * 9, output=INT, max_retries=retries)
    assert (result.outputs, result.error.reason, len(requests)) == ([], "invalid", retries + 1)


@pytest.mark.parametrize(("stop", "words"), [("refused", "refused"), ("cut", "max_tokens")])
async def test_a_refusal_or_a_cut_reply_is_a_failure_even_if_it_fits(stop, words):
    result, requests = await ask("xyz", Reply("fine"), Reply("half", stop))
    assert (result.outputs, len(requests)) == (["fine"], 2)
    assert words in str(result.error)


async def test_a_faulty_tool_call_gets_a_result_before_the_repair():
    faulty = Reply("", "tools", (ToolCall("id1", "f", {}),), fault="bad arguments")
    result, requests = await ask("x", faulty, Reply("ok"))
    (answer,) = requests[1].turn[-1]
    assert (result.outputs, answer.id, answer.is_error) == (["ok"], "id1", True)


@pytest.mark.parametrize(
    "text", ["7", " 7.0\n", "```json\n7\n```", "```\r\n7\r\n```", "Here:\n```json\n7\n```\nDone."]
)
async def test_a_typed_reply_may_be_spaced_or_fenced(text):
    result, _ = await ask("x", Reply(text), output=INT)
    assert repr(result.outputs) == "[7]"


@pytest.mark.parametrize(
    "text", ["", "NaN", "1e999", "true", "7.5", "7 7", "[" * 50_000, "9" * 5000, "\ud800"], ids=len
)
async def test_a_malformed_reply_is_repaired(text):
    result, _ = await ask("x", Reply(text), Reply("7"), output=INT)
    assert (result.outputs, result.error) == ([7], None)


async def test_a_string_agent_keeps_its_text_as_it_is():
    text = ' ```json\n"quoted"\n``` '
    result, _ = await ask("x", Reply(text))
    assert result.outputs == [text]


async def test_an_agent_sees_and_gives_only_the_fields_of_its_type(tmp_path):
    program = one_agent("{b: int}", input="{a: int}")
    seen = await watch(program, [{"a": 1, "secret": 2}], {"a": [{"b": 3, "c": 4}]}, tmp_path)
    assert (seen.calls("input"), seen.outputs) == ([{"a": 1}], [{"b": 3}])


async def test_inputs_past_max_messages_are_dropped_and_counted(caplog):
    result = await drive(one_agent(settings="max_messages: 2"), "abcde", script={"a": ECHO})
    assert (result.outputs, result.error) == (["a", "b"], None)
    assert "max_messages: 2; inputs dropped: 3" in caplog.text


async def test_a_failure_names_the_agent_and_its_line():
    with pytest.raises(RunError, match=r"^a \(<source>:\d\): gave up after 4 attempts"):
        await one_agent("int").call("x", script={"a": ECHO})
