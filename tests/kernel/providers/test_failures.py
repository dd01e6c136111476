import socket

import pytest
import trio
import trio.testing

from kernel._providers import Providers, clients
from kernel.door import Model, ModelCall
from kernel.errors import RunError
from tests.support.server import Say, Status

HANG = Say("never finished", mishap="hang")


@pytest.fixture
def clock():
    return trio.testing.MockClock()


@pytest.fixture
def pauses(clock, monkeypatch):
    """Skip each backoff, and record it. Autojump would also skip waits for real sockets."""
    pauses = []

    async def skip(deadline):
        pauses.append(deadline - trio.current_time())
        clock.jump(pauses[-1])

    monkeypatch.setattr(trio, "sleep_until", skip)
    return pauses


async def until(server, condition):
    await trio.to_thread.run_sync(server.wait_until, condition)


@pytest.mark.parametrize(
    "mishap",
    [Status(429), Status(529), *(Say("lost", mishap=how) for how in ("drop", "end", "error"))],
    ids=["429", "529", "drop", "end", "error"],
)
async def test_a_passing_failure_is_retried_unchanged(ask, server, clock, pauses, mishap):
    server.answers += [mishap, mishap, "whole"]
    assert (await ask()).text == "whole"
    assert pauses == [0.5, 1]
    assert server.requests[0].body == server.requests[2].body


async def test_retries_end_with_the_servers_message(ask, server, clock, pauses):
    server.respond = lambda request: Status(503, "down for repairs")
    with pytest.raises(RunError, match=r"503: down for repairs \(tried 6 times\)"):
        await ask()
    assert pauses == [0.5, 1, 2, 4, 8]


@pytest.mark.parametrize(
    ("headers", "pause"),
    [({"retry-after": "40"}, 40), ({"retry-after-ms": "250"}, 0.25), ({"retry-after": "?"}, 0.5)],
)
async def test_retry_after_is_honoured(ask, server, clock, pauses, headers, pause):
    server.answers += [Status(429, headers=headers), "hi"]
    await ask()
    assert pauses == [pause]


@pytest.mark.parametrize(
    "status",
    [
        Status(401, "bad key sk-dummy-key\x1b[2J"),
        Status(429, "bad luck", error_code="enforced_spend_limit_reached"),
        Status(500, "bad day", {"x-should-retry": "false"}),
        Status(429, "bad timing", {"retry-after": "3600"}),
        Status(429, "bad year", {"retry-after": "Fri, 01 Jan 2100 00:00:00 GMT"}),
    ],
    ids=lambda status: status.message[:7],
)
async def test_other_failures_come_at_once_and_without_the_key(ask, server, status):
    server.answers.append(status)
    with pytest.raises(RunError, match=f"{status.code}: bad") as caught:
        await ask(settings={"timeout": 600})
    assert (caught.value.reason, len(server.requests)) == ("error", 1)
    assert "dummy" not in str(caught.value)
    assert str(caught.value).isprintable()


async def test_a_server_that_is_not_running_is_named(ask, clock, pauses):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{reserved.getsockname()[1]}"
        with pytest.raises(RunError, match=f"cannot reach {url}"):
            await ask(settings={"endpoint": url})


@pytest.mark.parametrize("provider", ["anthropic"])
async def test_failed_schema_enforcement_is_resent_and_paid_for(ask, server, clock, pauses):
    server.answers += [Say("{", stop="schema_enforcement_failed"), "hi"]
    reply = await ask()
    assert (reply.text, reply.usage.output_tokens) == ("hi", 10)
    assert server.requests[0].body == server.requests[1].body


async def test_one_calls_backoff_holds_the_next_call_too(ask, server, clock, monkeypatch):
    server.answers += [Status(429, headers={"retry-after": "30"}), "hi"]
    waits = []

    async def give_up_once(deadline):
        waits.append((deadline, len(server.requests)))
        if len(waits) == 1:
            first.cancel()
            await trio.lowlevel.checkpoint()
        clock.jump(30)

    monkeypatch.setattr(trio, "sleep_until", give_up_once)
    with trio.CancelScope() as first:
        await ask()
    assert (await ask()).text == "hi"
    assert waits == [(30, 1), (30, 1)]


async def test_requests_in_flight_are_capped_and_cancelling_closes_them(ask, server):
    server.respond = lambda request: HANG
    async with trio.open_nursery() as nursery:
        for _ in range(8):
            nursery.start_soon(ask)
        await until(server, lambda: server.open >= 3)
        await trio.testing.wait_all_tasks_blocked()
        nursery.cancel_scope.cancel()
    await until(server, lambda: server.open == 0)
    assert len(server.requests) == server.peak == 3
    server.answers.append("still usable")
    assert (await ask()).text == "still usable"


async def test_a_timeout_closes_the_request(ask, server, clock):
    async def let_time_pass():
        await until(server, lambda: server.open)
        clock.jump(5)

    server.answers.append(HANG)
    async with trio.open_nursery() as nursery:
        nursery.start_soon(let_time_pass)
        with pytest.raises(RunError, match="5 seconds") as caught:
            await ask(settings={"timeout": 5})
    assert caught.value.reason == "timeout"
    await until(server, lambda: server.open == 0)


async def test_the_sdk_loads_off_the_loop_and_off_the_clock(ask, server, clock, monkeypatch):
    def slow_load(*args, load=clients.OwnClient):
        trio.from_thread.run_sync(clock.jump, 100)
        return load(*args)

    monkeypatch.setattr(clients, "OwnClient", slow_load)
    server.answers.append("hi")
    reply = await ask(settings={"timeout": 1})
    assert (reply.text, reply.seconds, trio.current_time()) == ("hi", 0, 100)


async def test_clients_are_closed_even_when_cancelled(provider, server):
    server.answers.append("hi")
    with trio.CancelScope() as scope:
        async with Providers() as providers:
            await providers.call(ModelCall(Model(provider, "m", server.url), "", ("hello",)))
            [endpoint] = providers._endpoints.values()
            scope.cancel()
    assert [pool.is_closed for pool in endpoint._client._pools] == [True]


async def test_text_that_is_not_unicode_is_a_clear_failure(ask):
    with pytest.raises(RunError, match="not Unicode"):
        await ask("\ud800")
