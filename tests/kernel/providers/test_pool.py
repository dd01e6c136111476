"""The connections beneath the library's own client, against a server that writes raw bytes."""

import json
import ssl
from contextlib import asynccontextmanager, suppress
from functools import partial
from itertools import count

import pytest
import trio
import trustme

from kernel._providers import Providers, endpoint, pool
from kernel.door import Model, ModelCall, Site
from kernel.errors import RunError

simulated = pytest.mark.explore(runs=2, shrink=0, slack=0)

HEAD, END = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n", b"0\r\n\r\n"


def chunk(*events):
    data = "".join(f"data: {e if e == '[DONE]' else json.dumps(e)}\n\n" for e in events).encode()
    return b"%x\r\n%b\r\n" % (len(data), data)


def token(text):
    return {"choices": [{"delta": {"content": text}}]}


LAST = chunk({"choices": [{"finish_reason": "stop"}]}, "[DONE]")


class Voice:
    def __init__(self, hear):
        self.hear = hear

    def retract(self):
        pass


@asynccontextmanager
async def serving(answer, tls=None):
    """`answer` gets the stream, its number, and the request. Gives a function that makes a call."""
    numbers = count()

    async def serve(stream):
        number, request = next(numbers), b""
        stream = trio.SSLStream(stream, tls, server_side=True) if tls else stream
        with suppress(trio.BrokenResourceError, trio.ClosedResourceError):
            async for data in stream:
                if (request := request + data).endswith(b"}"):
                    await answer(stream, number, request)
                    request = b""

    async def ask(task="x", hear=None, **settings):
        site = Site("a", "a", 0)
        site.record.voice = hear and Voice(hear)
        model = Model("openai", "m", **{"endpoint": ask.url, **settings})
        return (await providers.call(ModelCall(model, None, (task,)), site)).text

    async with trio.open_nursery() as nursery, Providers() as providers:
        (listener,) = await nursery.start(partial(trio.serve_tcp, serve, 0, host="127.0.0.1"))
        ask.url = f"http{'s' * bool(tls)}://127.0.0.1:{listener.socket.getsockname()[1]}"
        yield ask
        nursery.cancel_scope.cancel()


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    for name in "http_proxy", "https_proxy", "all_proxy", "no_proxy":
        monkeypatch.delenv(name, raising=False)
        monkeypatch.delenv(name.upper(), raising=False)


@pytest.fixture(params=["plain", "tls"])
def tls(request, monkeypatch, tmp_path):
    if request.param == "plain":
        return None
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    return context


async def tell_number(stream, number, request):
    await stream.send_all(HEAD + chunk(token(str(number))) + LAST + END)


@simulated
async def test_a_connection_serves_again_until_it_has_been_idle_for_long():
    async with serving(tell_number) as ask:
        assert [await ask(), await ask()] == ["0", "0"]
        await trio.sleep(5)
        assert await ask() == "1"


@simulated
async def test_a_connection_that_its_server_has_closed_costs_no_attempt():
    async def answer(stream, number, request):
        await tell_number(stream, number, request)
        await stream.aclose()

    async with serving(answer) as ask:
        assert await ask() == "0"
        await trio.sleep(1)
        assert await ask(timeout=0.4) == "1"  # which is less than the pause after a failure


@simulated
async def test_the_reply_to_a_call_that_timed_out_reaches_no_other():
    async def answer(stream, number, request):
        await stream.send_all(HEAD + chunk(token(str(number))))
        await trio.sleep(2)
        await stream.send_all(LAST + END)

    async with serving(answer) as ask:
        with pytest.raises(RunError, match="timeout"):
            await ask(timeout=1)
        assert await ask() == "1"


@simulated
async def test_a_whole_reply_is_kept_though_garbage_follows_it():
    async def answer(stream, number, request):
        await stream.send_all(HEAD + chunk(token(str(number))) + LAST + b"garbage\r\n")

    async with serving(answer) as ask:
        assert [await ask(), await ask()] == ["0", "1"]


@simulated
async def test_a_stream_is_read_at_ticks_and_no_token_waits_long():
    written, heard = [], []

    async def answer(stream, number, request):
        await stream.send_all(HEAD)
        for _ in range(400):
            await trio.sleep(0.005)
            written.append(trio.current_time())
            await stream.send_all(chunk(token("a")))
        await stream.send_all(LAST + END)

    async def hear(kind, text):
        heard.append(trio.current_time())

    async with serving(answer) as ask:
        assert await ask(hear=hear) == "a" * 400
    assert len(set(heard)) < 55
    assert max(b - a for a, b in zip(written, heard, strict=True)) < 0.07


@simulated
async def test_a_slow_listener_hears_the_tokens_that_came_with_the_last_event():
    heard = []

    async def answer(stream, number, request):
        await stream.send_all(HEAD)
        await trio.sleep(0.2)
        await stream.send_all(chunk(token("a")))
        await trio.sleep(0.2)
        await stream.send_all(chunk(*map(token, "bcd")) + LAST)
        await trio.sleep(10)
        await stream.send_all(END)

    async def hear(kind, text):
        heard.append(text)
        await trio.sleep(2 * endpoint._LINGER)

    async with serving(answer) as ask:
        assert await ask(hear=hear) == "abcd"
    assert heard == [*"abcd"]


@simulated
async def test_a_slow_listener_leaves_a_retry_its_time():
    async def answer(stream, number, request):
        await stream.send_all(HEAD + chunk(token(str(number))) + (LAST + END) * number)
        await stream.aclose()

    async with serving(answer) as ask:
        assert await ask(hear=lambda kind, text: trio.sleep(60), timeout=10) == "1"


async def test_a_paced_token_is_heard_before_the_next_is_written(tls, monkeypatch):
    monkeypatch.setattr(pool, "_EAGER", -1)
    tell, heard = trio.open_memory_channel(9)

    async def answer(stream, number, request):
        await stream.send_all(HEAD)
        for texts in "a", "bcd":
            for text in texts:
                await stream.send_all(chunk(token(text)))
            assert "".join([await heard.receive() for _ in texts]) == texts
        await stream.send_all(LAST + END)

    async with serving(answer, tls) as ask:
        for _ in range(2):
            assert await ask(hear=lambda kind, text: tell.send(text)) == "abcd"


async def test_a_long_reply_may_end_with_its_connection(tls):
    text = "é" * 100_000
    reply = {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}

    async def answer(stream, number, request):
        await stream.send_all(b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.0 200 OK\r\n\r\n")
        await stream.send_all(json.dumps(reply).encode())
        await stream.aclose()

    async with serving(answer, tls) as ask:
        assert await ask() == text


async def test_a_proxy_carries_the_request(monkeypatch):
    async def answer(stream, number, request):
        await tell_number(stream, request.split()[1].decode(), request)

    async with serving(answer) as ask:
        monkeypatch.setenv("http_proxy", ask.url)
        assert await ask(endpoint=ask.url + "/v1") == ask.url + "/v1/chat/completions"
