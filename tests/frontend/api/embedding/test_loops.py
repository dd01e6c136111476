"""On which loop a function runs, and what it cannot do to other runs."""

import asyncio
import gc
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

import frontend
from frontend import RunError, SettingsError
from frontend._api.bridge import Block, SyncPortal
from frontend._api.events import open_events

ONE = frontend.compile('let main : !string -> !string = agent { tools: ["app:tool"] }')
SCRIPT = {"main": [{"$tools": [{"name": "tool"}]}, "done"] * 2}
CALLERS = {
    "plain": lambda **options: ONE.call_sync("a", **options),
    "asyncio": lambda **options: asyncio.run(ONE.call("a", **options)),
    "trio": lambda **options: trio.run(lambda: ONE.call("a", **options)),
}


def as_stage(function):
    async def stage(_):
        return await function()

    return {"bind": {"main": stage}}


def as_tool(function):
    return {"bind": {"tool": function}, "script": SCRIPT}


def behind_a_lambda(function):
    return as_tool(lambda: function())


@pytest.mark.parametrize("role", [as_stage, as_tool, behind_a_lambda])
@pytest.mark.parametrize("loop", [None, "asyncio", "trio"])
@pytest.mark.parametrize("caller", CALLERS)
def test_a_function_runs_on_the_loop_given_or_the_callers_or_asyncio(caller, loop, role):
    seen = []

    async def look() -> str:
        seen.append(
            "trio" if trio.lowlevel.in_trio_task() else asyncio.current_task() and "asyncio"
        )
        return ""

    CALLERS[caller](loop=loop, **role(look))
    assert seen == [loop or ("trio" if caller == "trio" else "asyncio")]


@pytest.mark.parametrize("role", [as_stage, as_tool])
@pytest.mark.parametrize("seconds", [0, 0.001])
@pytest.mark.parametrize(("library", "loop"), [(asyncio, "trio"), (trio, None)])
def test_a_function_for_the_other_loop_ends_the_run_with_the_remedy(library, loop, seconds, role):
    async def nap() -> str:
        await library.sleep(seconds)

    with pytest.raises(RunError, match=f'--loop {library.__name__}.*loop="{library.__name__}"'):
        ONE.call_sync("a", loop=loop, **role(nap))


@pytest.mark.parametrize("options", [{"loop": "curio"}, {"loop": "asyncio", "seed": 1}])
def test_a_loop_that_cannot_be_had_is_refused(options):
    with pytest.raises(SettingsError, match="loop"):
        ONE.call_sync("a", script=SCRIPT, **options)


@pytest.mark.parametrize(("library", "flags"), [("asyncio", []), ("trio", ["--loop", "trio"])])
def test_the_command_runs_a_stage_of_either_library(library, flags, tmp_path):
    stage = f"import {library}\nasync def f(n):\n    await {library}.sleep(0.001)\n    return n + 1"
    (tmp_path / "app.py").write_text(stage)
    (tmp_path / "p.plumb").write_text('let main : !int -> !int = python { call: "app:f" }')
    command = [sys.executable, "-m", "frontend", "run", tmp_path / "p.plumb", "--input", "1"]
    assert subprocess.check_output([*command, *flags], timeout=60) == b"2\n"


class Odd(BaseException):
    pass


class Mute(Exception):
    def __str__(self):
        return 404


@pytest.mark.parametrize(
    "error", [SystemExit, KeyboardInterrupt, asyncio.CancelledError, GeneratorExit, Odd, Mute]
)
@pytest.mark.parametrize("is_async", [True, False])
@pytest.mark.parametrize("caller", CALLERS)
def test_whatever_a_tool_raises_fails_only_its_call(caller, is_async, error, tmp_path):
    def plain() -> str:
        raise error

    async def awaited() -> str:
        raise error

    options = as_tool(awaited if is_async else plain)
    assert CALLERS[caller](loop="asyncio", trace=tmp_path / "trace", **options) == ["done"]
    assert error.__name__ in (tmp_path / "trace").read_text()


@pytest.mark.parametrize("caller", CALLERS)
def test_a_plain_stage_may_return_any_awaitable(caller):
    class Query:
        def __await__(self):
            return asyncio.sleep(0.001, "row").__await__()

    assert CALLERS[caller](loop="asyncio", bind={"main": lambda _: Query()}) == ["row"]


def test_a_tool_cannot_end_the_processes_asyncio_loop():
    async def leave():
        sys.exit()

    async def tool() -> str:
        asyncio.get_running_loop().stop()
        await asyncio.gather(leave())

    assert [ONE.call_sync("a", **as_tool(tool)) for _ in range(2)] == [["done"]] * 2


@pytest.mark.parametrize("loop", ["asyncio", "trio"])
def test_a_nested_call_holds_up_no_run_that_starts_meanwhile(loop):
    nested, other_ended = threading.Event(), threading.Event()

    async def quick():
        return "quick"

    def innermost(_):
        nested.set()
        assert other_ended.wait(30)
        return ONE.call_sync("a", loop=loop, **as_stage(quick))[0]

    async def middle():
        return ONE.call_sync("a", bind={"main": innermost})[0]

    async def outer():
        return ONE.call_sync("a", loop=loop, **as_stage(middle))[0]

    with ThreadPoolExecutor() as pool:
        first = pool.submit(ONE.call_sync, "a", loop=loop, **as_stage(outer))
        assert nested.wait(30)
        assert ONE.call_sync("a", loop=loop, **as_stage(quick)) == ["quick"]
        other_ended.set()
        assert first.result() == ["quick"]


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_loop_that_is_closed_under_a_turn_frees_the_session(tmp_path):
    async def turn(tool):
        async with ONE.session(tmp_path / "chat.db", **as_tool(tool)) as chat:
            return await chat.send("hi")

    async def stall() -> str:
        loop.stop()
        await asyncio.Event().wait()

    async def quick() -> str:
        return "found"

    loop = asyncio.new_event_loop()
    task = loop.create_task(turn(stall))
    loop.run_forever()
    loop.close()
    assert asyncio.run(turn(quick)) == ["done"]
    del task
    gc.collect()


@pytest.mark.parametrize("is_async", [True, False])
def test_a_reader_in_another_thread_gets_every_event_and_holds_the_speaker_back(is_async):
    unread = []

    async def produce(feed):
        for number in range(5000):
            feed.tell(number)
            unread.append(len(feed.events))
            await feed.wait_for_room()

    async def read():
        async with Block(lambda portal: open_events(portal, produce)) as events:
            return [event async for event in events]

    def read_sync():
        with (portal := SyncPortal()).enter(open_events(portal, produce)) as events:
            return [*events]

    assert (asyncio.run(read()) if is_async else read_sync()) == [*range(5000)]
    assert max(unread) <= 256


@pytest.mark.parametrize("run", ["asyncio.run(main())", "trio.run(main)"])
def test_a_generator_round_a_stream_may_be_dropped_or_never_closed(run, tmp_path):
    code = f"""
import asyncio, sys, trio, frontend
program = frontend.compile("let main : !string -> !string = agent {{}}")

async def events(path):
    async with program.session(path, script={json.dumps({"main": ["hello"]})}) as chat:
        async with chat.stream("hi") as stream:
            async for event in stream:
                yield event

async def main():
    global kept
    async for event in events(sys.argv[1] + "1"):
        break
    await anext(kept := events(sys.argv[1] + "2"))
    print(*await program.call("a", script={{"main": ["next"]}}))

{run}
"""
    command = [sys.executable, "-c", code, tmp_path / "chat"]
    ended = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (ended.returncode, ended.stdout, ended.stderr) == (0, "next\n", "")
