"""A store with a primary and a backup, a bug that needs a partition, and its fix.

The primary confirms a write once the backup has acknowledged it. After a timeout, though, the late
acknowledgement of one write passes for that of the next. The fix is to check its number.
"""

from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from itertools import count

import trio

from kernel import sim

PORT = 7000


class Lines:
    """Lines of words over a stream, however its reads are split."""

    def __init__(self, stream: trio.SocketStream) -> None:
        self._stream, self._buffer = stream, b""

    async def send(self, *words: object) -> None:
        await self._stream.send_all(" ".join(map(str, words)).encode() + b"\n")

    async def receive(self) -> list[str]:
        while b"\n" not in self._buffer:
            if not (data := await self._stream.receive_some()):
                raise trio.BrokenResourceError("the peer has closed")
            self._buffer += data
        line, self._buffer = self._buffer.split(b"\n", 1)
        return line.decode().split()


async def serve(answer: Callable[..., Awaitable[str]]) -> None:
    async def handle(stream: trio.SocketStream) -> None:
        lines = Lines(stream)
        with suppress(trio.BrokenResourceError):
            while True:
                await lines.send(await answer(*await lines.receive()))

    await trio.serve_tcp(handle, PORT)


async def backup() -> None:
    data: dict[str, str] = {}

    async def answer(verb: str, key: str, value: str = "", number: str = "") -> str:
        if verb == "get":
            return data.get(key, "nothing")
        data[key] = value
        return number

    await serve(answer)


async def primary(fixed: bool) -> None:
    data: dict[str, str] = {}
    link = Lines(await trio.open_tcp_stream("backup", PORT))
    numbers, one_write = count(), trio.Lock()

    async def answer(verb: str, key: str, value: str = "") -> str:
        if verb == "get":
            return data.get(key, "nothing")
        async with one_write:
            number = str(next(numbers))
            await link.send("set", key, value, number)
            with trio.move_on_after(2):
                acknowledged = await link.receive()
                while fixed and acknowledged != [number]:
                    acknowledged = await link.receive()
                data[key] = value
                return "ok"
            return "unknown"

    await serve(answer)


async def ask(host: str, *words: str) -> str:
    async with await trio.open_tcp_stream(host, PORT) as stream:
        lines = Lines(stream)
        await lines.send(*words)
        return (await lines.receive())[0]


async def a_confirmed_write_survives(fixed: bool) -> None:
    async with (
        sim.open_host("backup", backup),
        sim.open_host("primary", partial(primary, fixed)) as leader,
    ):
        assert await ask("primary", "set", "tea", "green") == "ok"
        with sim.partition("backup"):
            assert await ask("primary", "set", "tea", "black") == "unknown"
        assert await ask("primary", "set", "tea", "white") == "ok"
        leader.crash()
        assert await ask("backup", "get", "tea") == "white", "a confirmed write is lost"


def main() -> None:
    try:
        sim.explore(partial(a_confirmed_write_survives, fixed=False), shrink=10)
    except sim.ScheduleFailure as failure:
        print("with the bug:", failure.__cause__)  # print `failure` for each step, and a token
    runs = sim.explore(partial(a_confirmed_write_survives, fixed=True), runs=30).runs
    print(f"with the fix: {runs} runs pass")


if __name__ == "__main__":
    main()
