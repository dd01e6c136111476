import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import trio

from frontend import CompileError, InputError, RunError, SettingsError, compile, load
from kernel import Poles
from tests.kernel.agents.llm.watching import ECHO, one_agent, watch
from tests.kernel.net.running import drive

DOUBLE = "let main : !int -> !int = map(. * 2)"


async def shout(text):
    await trio.lowlevel.checkpoint()
    return text.upper()


class Shouter:
    async def __call__(self, text):
        return await shout(text)


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf", b"# caf\xc3\xa9\r\n"])
def test_a_file_loads_as_editors_save_it(start, tmp_path):
    (path := tmp_path / "p.plumb").write_bytes(start + DOUBLE.encode())
    assert load(path).call_sync(2) == [4]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "latin-1"])
def test_a_file_in_another_encoding_is_refused_by_name(encoding, tmp_path):
    (path := tmp_path / "p.plumb").write_bytes(f"# café\n{DOUBLE}".encode(encoding))
    with pytest.raises(CompileError, match="not UTF-8"):
        load(path)


def test_a_missing_file_and_a_bad_program_have_their_own_errors(tmp_path):
    with pytest.raises(SettingsError, match="cannot read"):
        load(tmp_path / "absent.plumb")
    with pytest.raises(CompileError, match=r"error\[type-mismatch\]"):
        compile("let main : !int -> !string = id")


def test_prompts_are_found_beside_the_program_after_a_change_of_folder(tmp_path, monkeypatch):
    (tmp_path / "sub").mkdir()
    source = 'let main : !string -> !string = agent { prompt: "a", prompts: ["b.md"] }'
    (tmp_path / "sub/p.plumb").write_text(source)
    monkeypatch.chdir(tmp_path)
    program = load("sub/p.plumb")
    monkeypatch.chdir("/")
    with pytest.raises(SettingsError, match=r"cannot read sub/b\.md"):
        program.call_sync("x", script={"main": ECHO})
    (tmp_path / "sub/b.md").write_text("b")
    assert program.call_sync("x", script={"main": ECHO}) == ["x"]


async def test_call_sync_works_inside_trio():
    assert one_agent().call_sync("x", bind={"a": shout}) == ["X"]


def test_call_sync_works_inside_asyncio_and_in_many_threads():
    call = partial(one_agent().call_sync, script={"a": ["$echo"]})

    async def main():
        return call("x")

    assert asyncio.run(main()) == ["x"]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(call, "abcdefgh")) == [[letter] for letter in "abcdefgh"]


def test_ctrl_c_stops_call_sync_and_its_run(monkeypatch):
    started, ended = threading.Event(), []

    async def forever(value):
        try:
            started.set()
            await trio.sleep_forever()
        finally:
            ended.append(value)

    # Not a real signal: CPython misses one that lands just as a thread starts to wait on a lock.
    def interrupted_wait(futures):
        started.wait()
        monkeypatch.undo()
        raise KeyboardInterrupt

    monkeypatch.setattr("frontend._api.bridge.wait", interrupted_wait)
    with pytest.raises(KeyboardInterrupt):
        one_agent().call_sync("x", bind={"a": forever}, loop="trio")
    assert ended == ["x"]


async def test_an_input_that_does_not_fit_is_refused_and_the_run_goes_on():
    program = compile("let main : !{n: int} -> !int = map(n)")
    with pytest.raises(InputError, match=r"n: expected int, found true"):
        await program.call({"n": True})
    async with program.open() as run:
        assert isinstance(run, Poles)
        with pytest.raises(InputError):
            await run.inlet.send({})
        assert await run.exchange({"n": 1.0, "more": 2}) == 1


def test_a_failed_expression_names_its_line_and_value_and_keeps_earlier_outputs():
    program = compile("let main : !int -> !number =\n map(6 / .)")
    result = trio.run(drive, program, [3, 0, 2])
    assert result.outputs == [2]
    assert "<source>:2) failed on 0" in str(result.error)


@pytest.mark.parametrize(
    "function", [str.upper, shout, partial(shout), Shouter(), lambda text: shout(text)]
)
async def test_any_callable_can_stand_in_for_an_agent_and_needs_no_key(function, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY", raising=False)
    assert await one_agent().call("x", bind={"a": function}) == ["X"]


async def test_a_bound_result_is_checked_against_the_type():
    program = one_agent("{n: int}")
    assert await program.call("x", bind={"a": lambda _: {"n": 1, "m": 2}}) == [{"n": 1}]
    with pytest.raises(RunError, match="n: expected int"):
        await program.call("x", bind={"a": lambda _: {"n": "1"}})


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"bind": {"b": shout}, "script": {}}, SettingsError, "no agent or Python stage 'b'"),
        ({"bind": {"a": "shout"}}, SettingsError, "needs a function"),
        ({"overlaps": True}, TypeError, "unknown option 'overlaps'"),
    ],
)
def test_a_wrong_option_is_refused(options, error, words):
    with pytest.raises(error, match=words):
        one_agent().call_sync("x", **options)


def test_with_no_key_the_run_does_not_start_and_names_the_ways_on(monkeypatch):
    for name in ["API_KEY", "AUTH_TOKEN", "BASE_URL"]:
        monkeypatch.delenv(f"ANTHROPIC_{name}", raising=False)
    for name in ["PROVIDER", "ENDPOINT"]:
        monkeypatch.delenv(f"PLUMB_{name}", raising=False)

    async def start():
        async with one_agent().open():
            pass

    with pytest.raises(SettingsError, match=r"(?s)ANTHROPIC_API_KEY.*--endpoint.*--script"):
        trio.run(start)


async def test_runs_share_no_history_script_budget_or_binding(tmp_path):
    program, options = one_agent(), {"script": {"a": ["1", "2"]}, "max_calls": 2}
    async with program.open(**options) as one, program.open(**options) as two:
        assert await program.call("x", bind={"a": shout}) == ["X"]
        assert [await run.exchange("x") for run in (one, two, two, one)] == ["1", "1", "2", "2"]
    assert (await watch(program, "xy", {"a": ECHO}, tmp_path)).calls("history") == [0, 1]


async def test_changing_an_output_changes_no_other_output_or_run():
    program = compile("""
    let main : ![int] -> ![int] = plumb(input, output) {
      input ; initial([1]) ; (id * id) ; merge ; output
    }""")
    outputs = await program.call([2])
    outputs[0].append(9)
    assert outputs[1:] == [[1], [2], [2]]
    async with program.open() as run:
        (await run.outlet.receive()).append(9)
        assert await run.outlet.receive() == [1]


def test_the_outputs_of_a_failed_run_are_copies_too():
    program = compile(
        "let main : !int -> ![int] = plumb(i, o) { i ; map([1 % .]) ; initial([7]) ; o }"
    )
    for _ in range(2):
        with pytest.raises(RunError, match="division by zero") as raised:
            program.call_sync(0)
        assert raised.value.outputs == [[7]]
        raised.value.outputs[0].append(8)


@pytest.mark.parametrize("most", [0, -1])
def test_max_in_flight_must_leave_room_for_a_request(most):
    with pytest.raises(SettingsError, match="--max-in-flight must be 1 or more"):
        compile(DOUBLE).call_sync(1, max_in_flight=most)
