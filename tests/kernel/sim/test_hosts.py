"""Hosts, crashes and partitions, and what the schedule does to a connection."""

import errno
import socket
from contextlib import suppress
from functools import partial

import anyio
import pytest
import trio

from kernel import sim

explored = pytest.mark.explore(runs=30)


async def echo(stream):
    try:
        async for data in stream:
            await stream.send_all(data)
    except trio.BrokenResourceError:
        pass


serve = partial(trio.serve_tcp, echo, 80)


async def ping(stream):
    await stream.send_all(b"x")
    assert await stream.receive_some() == b"x"


async def answers(name):
    with trio.move_on_after(5):
        async with await trio.open_tcp_stream(name, 80) as stream:
            await ping(stream)
            return True
    return False


async def is_refused(name, port=80):
    with trio.socket.socket() as sock, pytest.raises(ConnectionRefusedError):
        await sock.connect((name, port))


@explored
async def test_a_client_can_connect_at_once_and_each_host_has_its_own_ports():
    async with sim.open_host("a", serve), sim.open_host("B.test", serve):
        assert await answers("a") and await answers("b.TEST.")
        await is_refused("localhost")
        await is_refused("a", 81)


@explored
async def test_hosts_that_are_opened_together_can_call_each_other_at_once():
    answered = []

    async def peer(other):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(serve)
            answered.append(await answers(other))

    async with sim.open_host("a", partial(peer, "b")), sim.open_host("b", partial(peer, "a")):
        await trio.sleep(10)
    assert answered == [True, True]


@explored
async def test_a_listener_on_localhost_is_for_its_own_host_even_in_a_partition():
    answered = []

    async def private():
        async with trio.open_nursery() as nursery:
            await nursery.start(partial(serve, host="localhost"))
            answered.append(await answers("localhost"))

    async with sim.open_host("db", private):
        with sim.partition("db"):
            await trio.sleep(10)
        await is_refused("db")
    assert answered == [True]


@explored
async def test_anyio_listens_on_a_host():
    async def greet(stream):
        await stream.send(b"x")

    async def serve_anyio():
        await (await anyio.create_tcp_listener(local_port=80)).serve(greet)

    async with sim.open_host("db", serve_anyio), await anyio.connect_tcp("db", 80) as stream:
        assert await stream.receive() == b"x"


@explored
async def test_a_crashed_host_says_nothing_and_its_errors_are_dropped():
    cleaned = []

    async def polite(stream):
        try:
            await echo(stream)
        finally:
            with trio.CancelScope(shield=True):
                await stream.send_all(b"goodbye")
                await stream.send_eof()
                cleaned.append(True)
                await trio.open_tcp_stream("other", 80)

    async def heard(stream):
        raise AssertionError("a crashed host has connected")

    async with (
        sim.open_host("other", partial(trio.serve_tcp, heard, 80)),
        sim.open_host("db", partial(trio.serve_tcp, polite, 80)) as db,
    ):
        stream = await trio.open_tcp_stream("db", 80)
        await ping(stream)
        db.crash()
        db.crash()
        await stream.send_all(b"x")
        with trio.move_on_after(60):
            pytest.fail(f"heard {await stream.receive_some()}")
        assert not await answers("db")
    assert cleaned


@explored
@pytest.mark.parametrize("crash_first", [True, False])
async def test_a_restart_resets_old_connections_and_takes_new_ones(crash_first):
    async with sim.open_host("db", serve) as db:
        old = await trio.open_tcp_stream("db", 80)
        await ping(old)
        if crash_first:
            db.crash()
            await old.send_all(b"lost")
        db.restart()
        if not crash_first:
            with trio.move_on_after(60):
                pytest.fail(f"a peer that only reads heard {await old.receive_some()}")
            await old.send_all(b"lost")
        assert await answers("db")
        with pytest.raises(trio.BrokenResourceError, match="reset"):
            await old.receive_some()


@explored
@pytest.mark.parametrize("probe", ["keepalive", "a full window", "an end of file"])
async def test_any_packet_finds_out_a_restart(probe):
    async with sim.open_host("db", partial(trio.serve_tcp, lambda _: trio.sleep(99), 80)) as db:
        old = await trio.open_tcp_stream("db", 80)
        old.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, probe == "keepalive")
        if probe == "a full window":
            with trio.move_on_after(1):
                await old.send_all(bytes(300_000))
        db.restart()
        if probe == "an end of file":
            await old.send_eof()
        with pytest.raises(trio.BrokenResourceError, match="reset"):
            await old.receive_some()


@explored
async def test_a_connection_to_a_crashed_host_waits_for_a_restart_or_times_out():
    async with sim.open_host("db", serve) as db, trio.open_nursery() as nursery:
        db.crash()
        with trio.socket.socket() as sock, pytest.raises(TimeoutError):
            await sock.connect(("db", 80))
        assert trio.current_time() == pytest.approx(127, abs=1)

        async def call():
            assert await answers("db")

        nursery.start_soon(call)
        await trio.sleep(1)
        db.restart()


@explored
async def test_a_partition_holds_data_and_resets_until_it_heals():
    async with sim.open_host("db", serve) as db:
        stream = await trio.open_tcp_stream("db", 80)
        with sim.partition("db"):
            with sim.partition("db"):
                await stream.send_all(b"x")
            with trio.move_on_after(60):
                pytest.fail(f"heard {await stream.receive_some()}")
        assert await stream.receive_some() == b"x"
        with sim.partition("db"):
            db.restart()
            await stream.send_all(b"x")
            await trio.sleep(60)
            assert not stream.socket.is_readable()
        with pytest.raises(trio.BrokenResourceError):
            await stream.receive_some()


@explored
async def test_hosts_on_one_side_of_a_partition_reach_each_other():
    answered = []

    async def client():
        await trio.sleep(1)
        answered.extend([await answers("b"), await answers("c")])

    async with sim.open_host("a", client), sim.open_host("b", serve), sim.open_host("c", serve):
        with sim.partition("a", "b"):
            assert await answers("c")
            await trio.sleep(60)
    assert answered == [True, False]


@explored
async def test_leaving_the_block_closes_the_hosts_sockets_and_frees_its_name():
    async def careless():
        [listener] = await trio.open_tcp_listeners(80, host="0.0.0.0")
        await (await listener.accept()).send_all(b"x")

    async with sim.open_host("db", careless) as db:
        stream = await trio.open_tcp_stream("db", 80)
        assert await stream.receive_some() == b"x"
    assert await stream.receive_some() == b""
    with pytest.raises(socket.gaierror):
        await trio.open_tcp_stream("db", 80)
    with pytest.raises(sim.SimulationError, match="has ended"):
        db.restart()
    async with sim.open_host("db", serve):
        assert await answers("db")


@explored
async def test_an_error_in_the_host_or_the_block_is_raised_as_it_is():
    async def broken():
        raise KeyError("no table")

    with pytest.raises(KeyError):
        async with sim.open_host("db", broken):
            await trio.sleep_forever()
    with pytest.raises(ZeroDivisionError):
        async with sim.open_host("db", serve):
            raise ZeroDivisionError


@pytest.mark.explore(runs=1)
async def test_mistakes_are_named():
    async with sim.open_host("db", serve) as db:
        for name, message in (
            ("db", "already open"),
            ("localhost", "cannot"),
            ("10.0.0.9", "cannot"),
        ):
            with pytest.raises(ValueError, match=message):
                async with sim.open_host(name, serve):
                    pass
        with pytest.raises(ValueError, match=r"'bd'.*\['db'\]"), sim.partition("bd"):
            pass
        with pytest.raises(TypeError, match="name"), sim.partition(db):
            pass
        with trio.socket.socket() as sock, pytest.raises(OSError) as caught:
            await sock.bind(("db", 80))
        assert caught.value.errno == errno.EADDRNOTAVAIL


def test_a_partition_needs_a_simulation():
    with pytest.raises(sim.SimulationError, match="only in a simulation"), sim.partition("db"):
        pass


async def reads():
    async def speak():
        [listener] = await trio.open_tcp_listeners(80, host="0.0.0.0")
        async with await listener.accept() as stream:
            await stream.send_all(b"abc")

    async with sim.open_host("db", speak):
        return tuple([part async for part in await trio.open_tcp_stream("db", 80)])


def test_the_schedule_cuts_a_write_anywhere():
    seen = {sim.simulate(reads, seed=seed) for seed in range(60)}
    assert seen == {(b"abc",), (b"a", b"bc"), (b"ab", b"c"), (b"a", b"b", b"c")}
    assert sim.simulate(reads, schedule=sim.Schedule()) == (b"abc",)


def test_a_cut_is_found_shrunk_reported_and_replayed():
    async def check():
        assert len(await reads()) == 1

    with pytest.raises(sim.ScheduleFailure) as caught:
        sim.explore(check)
    assert "1 of 3 bytes reach main:32768, the rest later" in caught.value.trace
    assert "end of file" not in caught.value.trace
    with pytest.raises(AssertionError, match="2 == 1"):
        sim.replay(check, caught.value.token)


async def pair():
    [listener] = await trio.open_tcp_listeners(80, host="127.0.0.1")
    return await trio.open_tcp_stream("127.0.0.1", 80), await listener.accept()


def test_a_close_with_unread_input_may_lose_a_long_answer():
    async def heard():
        client, server = await pair()
        await client.send_all(b"?")
        await trio.sleep(1)
        sent = await server.socket.send(bytes(200_000))
        await server.aclose()
        answer = b""
        with pytest.raises(trio.BrokenResourceError):
            async for data in client:
                answer += data
        return len(answer) == sent

    assert {sim.simulate(heard, seed) for seed in range(30)} == {True, False}


@pytest.mark.parametrize(
    ("timeout", "slack", "expected"),
    [(0.01, 0.1, {b"a", None}), (0.01, 0, {b"a"}), (0.2, 0.1, {b"a"})],
)
@pytest.mark.parametrize("pause", [0, 0.001])
def test_delay_alone_can_fire_a_short_timeout(timeout, slack, expected, pause):
    async def main():
        client, server = await pair()
        await client.send_all(b"a")
        await trio.sleep(pause)
        with trio.move_on_after(timeout):
            return await server.receive_some()

    assert sim.outcomes(main, slack=slack) == expected


def test_delays_do_not_add_up_to_a_generous_timeout_and_they_replay():
    async def chat(late):
        client, server = await pair()
        with trio.fail_after(1):
            for _ in range(60):
                await client.send_all(b"x")
                with trio.move_on_after(0.05):
                    await server.receive_some()
                    continue
                await server.receive_some()
                late()

    def fail():
        raise KeyError

    sim.explore(partial(chat, int), runs=10)
    with pytest.raises(sim.ScheduleFailure) as caught:
        sim.explore(partial(chat, fail), shrink=20)
    with pytest.raises(KeyError):
        sim.replay(partial(chat, fail), caught.value.token)


def test_a_long_write_is_cut_at_every_place():
    async def first_piece(size):
        client, server = await pair()
        await client.send_all(bytes(size))
        return len(await server.receive_some())

    # After the choice to cut comes that of a 128th of the write, and then that of a place in it.
    def cut(part, place):
        return sim.Schedule(((0, 2), (0, part), *[(0, place)] * place))

    schedules = [cut(part, place) for part in range(1, 128) for place in (0, 1)]
    found = {sim.simulate(partial(first_piece, 257), schedule=s) for s in schedules}
    assert found == set(range(3, 257))


def test_late_packets_do_not_add_up_to_a_timeout():
    async def chat():
        client, server = await pair()
        for _ in range(100):
            await client.send_all(b"x")
            await server.receive_some()
        return trio.current_time()

    assert 0 < sim.simulate(chat) < 0.002


@pytest.mark.explore(runs=100)
async def test_a_woken_task_waits_again_if_another_takes_its_connection():
    [listener] = await trio.open_tcp_listeners(80, host="127.0.0.1")
    accepted = []

    async def accept():
        with suppress(trio.BusyResourceError):
            accepted.append(await listener.accept())

    with trio.move_on_after(2):
        async with trio.open_nursery() as nursery:
            nursery.start_soon(accept)
            await trio.sleep(1)
            nursery.start_soon(accept)
            await trio.open_tcp_stream("127.0.0.1", 80)
    assert len(accepted) == 1


def test_a_small_buffer_shows_a_deadlock_of_two_writers():
    async def check():
        async with sim.open_host("db", serve):
            await (await trio.open_tcp_stream("db", 80)).send_all(bytes(100_000))

    with pytest.raises(sim.ScheduleFailure, match="has a small buffer") as caught:
        sim.explore(check)
    assert isinstance(caught.value.__cause__, sim.Deadlock)


def test_a_report_tells_what_befell_the_hosts():
    async def check():
        async with sim.open_host("db", serve) as db:
            stream = await trio.open_tcp_stream("db", 80)
            with sim.partition("db"):
                db.restart()
            await ping(stream)

    with pytest.raises(sim.ScheduleFailure) as caught:
        sim.explore(check)
    told = ["cuts off db", "db crashes", "db restarts", "of db heals", "db:80 resets"]
    assert sorted(told, key=caught.value.trace.index) == told
