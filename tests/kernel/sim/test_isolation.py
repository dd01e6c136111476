"""Nothing leaves a simulation. The tests aim only at their own listener, and at reserved names."""

import _socket
import os
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing.pool import ThreadPool
from socket import gethostbyname
from types import FunctionType

import pytest
import trio

import frontend
from kernel import sim
from kernel.sim import _network


@pytest.fixture
def listener():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.setblocking(False)
        yield listener


def refused(call, name):
    async def main():
        with suppress(sim.SimulationError):  # catching it does not help
            result = call()
            if result is not None:
                await result

    with pytest.raises(sim.SimulationError, match=f"{name}.* at test_isolation.py"):
        sim.simulate(main)


def test_a_real_listener_is_out_of_reach(listener):
    address = listener.getsockname()

    async def connect():
        with trio.socket.socket() as sock, pytest.raises(ConnectionRefusedError):
            await sock.connect(address)

    sim.simulate(connect)
    refused(lambda: socket.socket().connect(address), "socket.socket.connect")
    with socket.socket() as earlier, socket.socket(type=socket.SOCK_DGRAM) as datagrams:
        refused(lambda: earlier.connect(address), "socket.socket.connect")
        refused(lambda: earlier.connect_ex(address), "socket.socket.connect_ex")
        refused(lambda: earlier.bind(("127.0.0.1", 0)), "socket.socket.bind")
        refused(lambda: datagrams.sendto(b"x", address), "socket.socket.sendto")
    with pytest.raises(BlockingIOError):
        listener.accept()


def test_a_started_pool_and_a_bare_socket_are_no_way_out(listener):
    address = listener.getsockname()
    with ThreadPoolExecutor(1) as executor, ThreadPool(1) as pool:
        executor.submit(int).result()
        refused(lambda: executor.submit(socket.create_connection, address), "pools")
        refused(lambda: pool.apply(socket.create_connection, [address]), "pools")
    refused(lambda: _socket.socket().connect(address), "real I/O")
    with socket.socket() as earlier:
        refused(lambda: _socket.socket.connect(earlier, address), "real I/O")
    with pytest.raises(BlockingIOError):
        listener.accept()


def test_a_look_up_is_simulated_under_an_imported_name_and_refused_under_a_stored_one():
    async def main():
        assert gethostbyname is not stored
        return gethostbyname("localhost")

    stored = gethostbyname
    assert sim.simulate(main) == "127.0.0.1"
    refused(lambda: stored("localhost"), "look-up")
    refused(lambda: socket.gethostbyname_ex("localhost"), "look-up")


@pytest.mark.skipif(sys.platform == "win32", reason="it has no FdStream")
def test_a_pipe_is_refused_even_when_it_would_not_block():
    reading, writing = os.pipe()
    stream = trio.lowlevel.FdStream(writing)
    refused(lambda: stream.send_all(b"x"), "real I/O")
    trio.run(stream.aclose)
    with open(reading, "rb") as pipe:
        assert pipe.read() == b""


def test_a_connection_from_before_the_run_carries_nothing(listener):
    with socket.create_connection(listener.getsockname()) as client:
        listener.setblocking(True)
        with listener.accept()[0] as server:
            refused(lambda: client.sendall(b"x"), "real I/O")
            refused(lambda: client.send(b"x"), "real I/O")
            refused(lambda: trio.socket.from_stdlib_socket(client).send(b"x"), "real I/O")
            client.close()
            assert server.recv(1) == b""


def test_names_are_looked_up_in_the_simulation_alone(monkeypatch):
    real = _network._getaddrinfo

    def only_numbers(host, port, family, type, proto, flags):
        assert flags & socket.AI_NUMERICHOST
        return real(host, port, family, type, proto, flags)

    as_network = globals() | {"__name__": _network.__name__}  # which alone may call the real one
    spy = FunctionType(only_numbers.__code__, as_network, closure=only_numbers.__closure__)
    monkeypatch.setattr(_network, "_getaddrinfo", spy)

    async def main():
        async with sim.open_host("db.test", trio.sleep_forever):
            assert socket._socket.getaddrinfo is not real
            [(*_, address)] = await trio.socket.getaddrinfo("db.test", 80, type=socket.SOCK_STREAM)
            assert address == (socket.gethostbyname("db.test"), 80) == ("10.0.0.2", 80)
            assert await trio.socket.getnameinfo(address, socket.NI_NUMERICSERV) == (
                "db.test",
                "80",
            )
            with pytest.raises(socket.gaierror):
                socket.getaddrinfo("nowhere.invalid", 80)
            with pytest.raises(socket.gaierror):
                await trio.open_tcp_stream("nowhere.invalid", 80)

    sim.simulate(main)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: trio.socket.socket(type=socket.SOCK_DGRAM), "UDP"),
        (lambda: socket.socket(type=socket.SOCK_DGRAM), "UDP"),
        (lambda: trio.socket.socket(socket.AF_UNIX), "Unix sockets"),
        (lambda: trio.socket.socket().dup(), "dup"),
        (lambda: socket.gethostbyaddr("127.0.0.1"), "gethostbyaddr"),
        (lambda: subprocess.run([sys.executable, "-c", ""]), "subprocesses"),
        (lambda: os.system("exit"), "subprocesses"),
    ],
)
def test_what_cannot_be_simulated_is_refused_by_name(call, name):
    refused(call, name)


def test_other_threads_and_later_code_have_real_sockets(listener):
    running, done = threading.Event(), threading.Event()

    def outsider():
        running.wait()
        try:
            socket.create_connection(listener.getsockname()).close()
        finally:
            done.set()

    async def main():
        running.set()
        done.wait()

    before = dict(vars(socket.socket))
    (thread := threading.Thread(target=outsider)).start()
    sim.simulate(main)
    thread.join()
    assert dict(vars(socket.socket)) == before
    listener.settimeout(5)
    listener.accept()[0].close()


def test_a_plain_function_of_a_seeded_program_may_run_a_subprocess():
    def run(code):
        return subprocess.run([sys.executable, "-c", f"exit({code})"], timeout=60).returncode

    program = frontend.compile('let main : !int -> !int = python { call: "code:run" }')
    assert program.call_sync(7, bind={"main": run}, seed=1, provider="random") == [7]
