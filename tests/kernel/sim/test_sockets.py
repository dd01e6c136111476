"""Each test runs on real loopback sockets and in the simulator, which must agree with Linux."""

import errno
import socket
import ssl
import struct
import sys
from contextlib import asynccontextmanager, contextmanager
from functools import partial

import anyio
import httpx2
import pytest
import trio
import trustme
from anyio.abc import SocketAttribute
from httpcore2._utils import is_socket_readable

from kernel import sim

linux = pytest.mark.skipif(sys.platform != "linux", reason="the model is Linux")


def has_ipv6():
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        return False
    return True


def on_both(test=None, *, runs=30, ipv6=False):
    if test is None:
        return partial(on_both, runs=runs, ipv6=ipv6)

    @pytest.mark.parametrize("network", [pytest.param("real", marks=linux), "simulated"])
    def run(network):
        async def bounded():
            with trio.fail_after(20):
                await test()

        if network == "simulated":
            sim.explore(bounded, runs=runs)
        elif ipv6 and not has_ipv6():
            pytest.skip("this machine has no IPv6")
        else:
            trio.run(bounded)

    return run


@contextmanager
def fails(number):
    with pytest.raises(OSError) as caught:
        yield
    assert errno.errorcode[caught.value.errno] == errno.errorcode[number]


@asynccontextmanager
async def listening(host="127.0.0.1"):
    with trio.socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET) as listener:
        await listener.bind((host, 0))
        listener.listen()
        yield listener


@asynccontextmanager
async def connected(host="127.0.0.1"):
    async with listening(host) as listener:
        with trio.socket.socket(listener.family) as client:
            await client.connect(listener.getsockname())
            server, address = await listener.accept()
            with server:
                assert address == client.getsockname() == server.getpeername()
                assert client.getpeername() == server.getsockname() == listener.getsockname()
                yield client, server


async def read_all(sock):
    data = bytearray()
    while part := await sock.recv(65536):
        data += part
    return bytes(data)


async def settle():
    """Let packets land where no call can wait for them without also consuming them."""
    await trio.sleep(0.5 if trio.current_time() < 1000 else 0.02)  # trio's own clock starts later


@on_both
async def test_data_comes_before_the_end_of_file():
    async with connected() as (client, server):
        assert await client.send(b"hello") == 5
        client.close()
        assert await read_all(server) == b"hello"
        assert await server.recv(1) == b""


@on_both(ipv6=True)
async def test_a_half_closed_connection_still_receives():
    async with connected("::1") as (client, server):
        await client.send(b"question")
        client.shutdown(socket.SHUT_WR)
        assert await read_all(server) == b"question"
        with fails(errno.EPIPE):
            await client.send(b"more")
        await server.send(b"answer")
        server.close()
        assert await read_all(client) == b"answer"


@on_both
async def test_a_port_without_a_listener_refuses():
    with trio.socket.socket() as bound, trio.socket.socket() as client:
        await bound.bind(("127.0.0.1", 0))
        with fails(errno.ECONNREFUSED):
            await client.connect(bound.getsockname())


@on_both
async def test_closing_with_unread_data_resets_and_the_reset_is_reported_once():
    async with connected() as (client, server):
        await client.send(b"x")
        assert await server.recv(1, socket.MSG_PEEK) == b"x"
        server.close()
        with fails(errno.ECONNRESET):
            await client.recv(1)
        assert await client.recv(1) == b""
        with fails(errno.EPIPE):
            await client.send(b"x")
        with fails(errno.ENOTCONN):
            client.getpeername()
        with fails(errno.ENOTCONN):
            client.shutdown(socket.SHUT_WR)


@on_both
async def test_no_linger_resets_after_the_data_that_has_arrived():
    async with connected() as (client, server):
        await server.send(b"x")
        server.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        server.close()
        await settle()
        assert await client.recv(5) == b"x"
        with fails(errno.ECONNRESET):
            await client.send(b"x")


@on_both
async def test_the_first_write_after_the_peer_closed_succeeds():
    async with connected() as (client, server):
        server.close()
        assert await client.recv(1) == b""
        assert await client.send(b"x") == 1
        await settle()
        assert await client.recv(1) == b""
        with fails(errno.EPIPE):
            await client.send(b"x")


@on_both
async def test_closing_a_listener_resets_what_it_has_not_accepted():
    async with listening() as listener:
        with trio.socket.socket() as client:
            await client.connect(listener.getsockname())
            listener.close()
            with fails(errno.ECONNRESET):
                await client.recv(1)


@on_both
async def test_an_address_is_in_use_while_something_listens_there():
    [first] = await trio.open_tcp_listeners(0, host="127.0.0.1")
    port = first.socket.getsockname()[1]
    with fails(errno.EADDRINUSE):
        await trio.open_tcp_listeners(port, host="127.0.0.1")
    async with await trio.open_tcp_stream("127.0.0.1", port), await first.accept():
        await first.aclose()
        with trio.socket.socket() as without_reuse, fails(errno.EADDRINUSE):
            await without_reuse.bind(("127.0.0.1", port))
        [second] = await trio.open_tcp_listeners(port, host="127.0.0.1")
        await second.aclose()


@on_both
async def test_calls_in_the_wrong_state_fail():
    with trio.socket.socket() as sock:
        with fails(errno.ENOTCONN):
            await sock.recv(1)
        with fails(errno.EPIPE):
            await sock.send(b"x")
        with fails(errno.EINVAL):
            await sock.accept()
        await sock.bind(("127.0.0.1", 0))
        with fails(errno.EINVAL):
            await sock.bind(("127.0.0.1", 0))
    assert sock.fileno() == -1
    with fails(errno.EBADF):
        await sock.recv(1)


@on_both
async def test_closing_wakes_a_waiter_and_a_second_waiter_is_refused():
    async def wait(call):
        with pytest.raises(trio.ClosedResourceError):
            await call()

    async with listening() as listener, connected() as (client, _), trio.open_nursery() as nursery:
        for sock, call in (listener, listener.accept), (client, partial(client.recv, 1)):
            nursery.start_soon(wait, call)
            await trio.testing.wait_all_tasks_blocked()
            with pytest.raises(trio.BusyResourceError):
                await call()
            sock.close()


@on_both(runs=4)
async def test_a_writer_waits_for_the_reader():
    data, sent = bytes(range(256)) * 8192, trio.Event()

    async def write(sock):
        await trio.SocketStream(sock).send_all(data)
        sock.shutdown(socket.SHUT_WR)
        sent.set()

    async with connected() as (client, server), trio.open_nursery() as nursery:
        nursery.start_soon(write, client)
        await settle()
        assert not sent.is_set()
        assert await read_all(server) == data


@on_both
async def test_a_reset_wakes_a_blocked_writer():
    async def write(sock):
        with pytest.raises(trio.BrokenResourceError):
            await trio.SocketStream(sock).send_all(bytes(2**21))

    async with connected() as (client, server), trio.open_nursery() as nursery:
        nursery.start_soon(write, client)
        await server.recv(1)
        server.close()


@on_both
async def test_a_cancelled_read_loses_nothing():
    async with connected() as (client, server):
        await client.send(b"x")
        with trio.CancelScope() as scope:
            scope.cancel()
            await server.recv(1)
        buffer = bytearray(3)
        assert (await server.recv_into(buffer), buffer) == (1, b"x\0\0")


@on_both
async def test_a_pool_can_poll_a_socket():
    async with connected() as (client, server):
        assert not client.is_readable() and not is_socket_readable(client)
        await server.send(b"x")
        await client.recv(1, socket.MSG_PEEK)
        assert client.is_readable() and is_socket_readable(client)
        await client.recv(1)
        assert not client.is_readable() and not is_socket_readable(client)
        server.close()
        await client.recv(1)
        assert client.is_readable() and is_socket_readable(client)


@on_both(ipv6=True)
async def test_an_ipv6_socket_can_reach_an_ipv4_listener():
    async with listening() as listener:
        with trio.socket.socket(socket.AF_INET6) as client:
            await client.connect(("::ffff:127.0.0.1", listener.getsockname()[1]))
            assert client.getsockname()[0] == "::ffff:127.0.0.1"


async def serve(nursery, handler):
    [listener] = await nursery.start(partial(trio.serve_tcp, handler, 0, host="127.0.0.1"))
    return listener.socket.getsockname()[1]


@on_both(runs=5)
async def test_tls_runs_unchanged():
    authority, trusting = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    serving = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("db.test").configure_cert(serving)
    authority.configure_trust(trusting)

    async def greet(stream):
        async with trio.SSLStream(stream, serving, server_side=True) as secure:
            await secure.send_all(b"hello")

    async with trio.open_nursery() as nursery:
        plain = await trio.open_tcp_stream("127.0.0.1", await serve(nursery, greet))
        async with trio.SSLStream(plain, trusting, server_hostname="db.test") as secure:
            assert b"".join([part async for part in secure]) == b"hello"
        nursery.cancel_scope.cancel()


@on_both(runs=5)
async def test_httpx_keeps_its_connection():
    connections = []

    async def answer(stream):
        connections.append(stream)
        request = b""
        async for part in stream:
            request += part
            if request.endswith(b"\r\n\r\n"):
                await stream.send_all(b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi")

    async with trio.open_nursery() as nursery:
        url = f"http://127.0.0.1:{await serve(nursery, answer)}"
        async with httpx2.AsyncClient(trust_env=False, verify=False) as client:
            assert [(await client.get(url)).text for _ in range(2)] == ["hi", "hi"]
        assert len(connections) == 1
        nursery.cancel_scope.cancel()


@on_both
async def test_anyio_runs_unchanged():
    async def greet(stream):
        async with stream:
            await stream.send(b"hello")

    listener = await anyio.create_tcp_listener(local_host="127.0.0.1")
    port = listener.extra(SocketAttribute.local_port)
    async with listener, anyio.create_task_group() as group:
        group.start_soon(listener.serve, greet)
        async with await anyio.connect_tcp("127.0.0.1", port) as stream:
            assert stream.extra(SocketAttribute.remote_address) == ("127.0.0.1", port)
            assert b"".join([part async for part in stream]) == b"hello"
        group.cancel_scope.cancel()
