"""Ctrl-C under `trio.run`, which raises it in the task that waits for the run."""

import json
import signal

import pytest
import trio
from trio.testing import wait_all_tasks_blocked

import frontend
from tests.kernel.journal.commands import sql


@pytest.mark.parametrize("keeper", ["journal", "trace"])
def test_the_call_under_way_is_recorded_as_cancelled(tmp_path, keeper):
    program, path = frontend.compile("let main : !int -> !int = agent { ... }"), tmp_path / "file"

    @trio.lowlevel.enable_ki_protection
    async def interrupt(stream):
        await stream.receive_some()
        await wait_all_tasks_blocked()
        signal.raise_signal(signal.SIGINT)
        await trio.sleep_forever()

    async def main():
        (listener,) = await trio.open_tcp_listeners(0, host="127.0.0.1")
        trio.lowlevel.spawn_system_task(trio.serve_listeners, interrupt, [listener])
        url = f"http://127.0.0.1:{listener.socket.getsockname()[1]}"
        await program.call(1, provider="openai", model="m", endpoint=url, **{keeper: path})

    with pytest.raises(KeyboardInterrupt):
        trio.run(main)
    if keeper == "journal":
        assert sql("SELECT status FROM calls", path) == [("cancelled",)]
    else:
        assert json.loads(path.read_text().splitlines()[-1]).get("error") == "cancelled"
