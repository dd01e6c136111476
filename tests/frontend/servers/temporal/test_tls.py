"""TLS and API keys, through a proxy that demands the one and notes the other."""

import ssl
from contextlib import suppress
from functools import partial

import hpack
import pytest
import trio
import trustme

import frontend
from kernel.errors import SettingsError

PROGRAM = frontend.compile("let main : !int -> !int = map(. + 100)")
PREFACE, HEADERS = 24, 1  # of HTTP/2: a length, and a type of frame


def first_headers(data):
    data = data[PREFACE:]
    while data[3] != HEADERS:
        data = data[9 + int.from_bytes(data[:3]) :]
    return dict(hpack.Decoder().decode(data[9 : 9 + int.from_bytes(data[:3])]))


async def relay(address, heard, client):
    async def pump(source, sink, copy):
        with suppress(trio.BrokenResourceError):
            async for data in source:
                copy += data
                await sink.send_all(data)
        nursery.cancel_scope.cancel()

    host, port = address.split(":")
    server = await trio.open_tcp_stream(host, int(port))
    async with server, trio.open_nursery() as nursery:
        nursery.start_soon(pump, client, server, heard)
        nursery.start_soon(pump, server, client, bytearray())


@pytest.fixture
async def proxy(staffed, nursery, monkeypatch):
    """Gives the options that reach the server through it, and all that clients have sent."""
    authority, heard = trustme.CA(), bytearray()
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    context.set_alpn_protocols(["h2"])
    context.verify_mode = ssl.CERT_REQUIRED
    authority.configure_trust(context)
    authority.issue_cert("temporal.test").configure_cert(context)
    client = authority.issue_cert("client.test")
    for name, pem in {
        "SERVER_CA_CERT": authority.cert_pem,
        "CLIENT_CERT": client.cert_chain_pems[0],
        "CLIENT_KEY": client.private_key_pem,
    }.items():
        pem.write_to_path(name)
        monkeypatch.setenv(f"TEMPORAL_TLS_{name}_PATH", name)
    monkeypatch.setenv("TEMPORAL_TLS_SERVER_NAME", "temporal.test")
    monkeypatch.setenv("TEMPORAL_API_KEY", "dummy-key")
    serve = partial(trio.serve_ssl_over_tcp, host="127.0.0.1", https_compatible=True)
    (listener,) = await nursery.start(serve, partial(relay, staffed.address, heard), 0, context)
    port = listener.transport_listener.socket.getsockname()[1]
    return {"each": True, "temporal": f"127.0.0.1:{port}", "task_queue": staffed.queue}, heard


async def test_certificates_and_the_api_key_come_from_temporals_own_variables(proxy):
    options, heard = proxy
    assert await PROGRAM.call(1, **options) == [101]
    assert first_headers(bytes(heard))["authorization"] == "Bearer dummy-key"


async def test_a_server_with_another_name_is_not_sent_the_key(proxy, monkeypatch):
    options, heard = proxy
    monkeypatch.setenv("TEMPORAL_TLS_SERVER_NAME", "another.test")
    with pytest.raises(SettingsError, match="cannot connect to Temporal") as refusal:
        await PROGRAM.call(1, **options)
    assert not heard
    assert "dummy-key" not in str(refusal.value)
