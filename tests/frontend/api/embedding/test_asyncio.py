"""The API under asyncio, and what the runs of one process share."""

import asyncio
import contextvars
import subprocess
import sys
import textwrap

import pytest

import frontend
from frontend import Output, RunError, SettingsError, Text, Usage
from tests.support.server import Server

ONE = frontend.compile("let main : !string -> !string = agent {}")
USER = contextvars.ContextVar("user")


def test_an_async_function_runs_on_the_callers_loop_with_its_context(tmp_path):
    async def main():
        loop = asyncio.get_running_loop()

        async def answer(value):
            await asyncio.sleep(0)
            assert asyncio.get_running_loop() is loop
            return value + USER.get()

        USER.set("!")
        for bound in answer, lambda value: answer(value):
            assert await ONE.call("a", bind={"main": bound}) == ["a!"]
        async with ONE.open(bind={"main": answer}) as run:
            assert await run.exchange("b") == "b!"
            await run.inlet.send_batch("cd")
            await run.inlet.aclose()
            assert [output async for output in run.outlet] == ["c!", "d!"]
        async with ONE.stream("e", bind={"main": answer}) as events:
            assert [event async for event in events] == [Output("e!")]
        async with ONE.session(tmp_path / "chat.db", bind={"main": answer}) as chat:
            assert await chat.send("f") == ["f!"]

    asyncio.run(main())


@pytest.mark.parametrize("way", ["call", "open", "stream", "session"])
def test_cancellation_reaches_the_function_and_waits_for_it(way, tmp_path):
    async def main():
        started, ended = asyncio.Event(), []

        async def hang(value):
            try:
                started.set()
                await asyncio.Event().wait()
            finally:
                await asyncio.sleep(0)
                ended.append(value)

        async def use(**options):
            if way == "call":
                await ONE.call("a", **options)
            elif way == "open":
                async with ONE.open(**options) as run:
                    await run.exchange("a")
            elif way == "stream":
                async with ONE.stream("a", **options) as events:
                    await anext(events)
            else:
                async with ONE.session(tmp_path / "chat.db", **options) as chat:
                    await chat.send("a")

        task = asyncio.create_task(use(bind={"main": hang}))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert ended == ["a"]
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())


def test_a_cancelled_receive_loses_no_output():
    async def main():
        outputs = []
        async with frontend.compile("let main : !int -> !int = map(.)").open() as run:
            for number in range(100):
                await run.inlet.send(number)
                task = asyncio.create_task(run.outlet.receive())
                await asyncio.sleep(0)
                task.cancel()
                await asyncio.wait([task])
                outputs.append(await (run.outlet.receive() if task.cancelled() else task))
        assert outputs == [*range(100)]

    asyncio.run(main())


def test_errors_cross_as_they_are():
    async def fail(value):
        raise KeyError(value)

    async def main():
        with pytest.raises(RunError, match="KeyError") as caught:
            await ONE.call("a", bind={"main": fail})
        assert isinstance(caught.value.__cause__, KeyError)
        with pytest.raises(SettingsError, match="cannot read"):
            async with ONE.open(script="missing.json"):
                pass
        with pytest.raises(ZeroDivisionError):
            async with ONE.open(script={}):
                raise ZeroDivisionError

    asyncio.run(main())


def test_asyncio_and_plain_code_share_one_connection(monkeypatch, tmp_path):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "dummy")
    with Server(respond=lambda request: "ok") as server:
        options = {"endpoint": server.url, "max_calls": 1}
        assert ONE.call_sync("a", **options) == ["ok"]
        assert asyncio.run(ONE.call("a", **options)) == ["ok"]
        with ONE.session_sync(tmp_path / "c.db", **options) as chat, chat.stream("a") as events:
            assert [*map(type, events)] == [Text, Text, Usage, Output]
        assert len(server._connections) == 1


def test_an_async_function_can_call_another_program_and_block():
    async def outer(value):
        return ONE.call_sync(value, bind={"main": str.upper})[0]

    assert ONE.call_sync("a", bind={"main": outer}) == ["A"]


def test_a_forked_child_works_and_nothing_keeps_the_interpreter_alive():
    code = """
    import os, frontend

    program = frontend.compile("let main : !int -> !int = python { call: \\"builtins:abs\\" }")
    assert program.call_sync(-1) == [1]
    if (child := os.fork()) == 0:
        print(program.call_sync(-2), flush=True)
    else:
        assert os.waitpid(child, 0)[1] == 0
        print(program.call_sync(-3))
    """
    command = [sys.executable, "-c", textwrap.dedent(code)]
    assert subprocess.check_output(command, text=True, timeout=60) == "[2]\n[3]\n"


def test_a_session_that_is_still_open_holds_up_neither_a_forked_child_nor_the_exit(tmp_path):
    code = """
    import os, signal, sys, frontend

    program = frontend.compile("let main : !int -> !int = map(. + 1)")
    with program.session_sync(sys.argv[1]) as chat:
        if os.fork() == 0:
            signal.alarm(50)
            print(chat.send(1))
            sys.exit()
        assert os.wait()[1] == 0
    never_left = program.session_sync(sys.argv[1])
    print(never_left.__enter__().send(2))
    """
    command = [sys.executable, "-c", textwrap.dedent(code), tmp_path / "chat.db"]
    assert subprocess.check_output(command, text=True, timeout=60) == "[2]\n[3]\n"
