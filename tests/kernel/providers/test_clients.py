"""Every client gets a loopback URL and dummy credentials, so that none looks for its own."""

import base64
import json
import ssl
import struct
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from zlib import crc32

import anthropic
import httpx2
import openai
import pytest
import trustme

import frontend
from kernel._providers import Providers, require
from kernel.door import Model, ModelCall
from kernel.errors import RunError, SettingsError

CLAUDE = [
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": "hi"}},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}},
    {"type": "message_stop"},
]
CHAT = [{"choices": [{"delta": {"content": "hi"}, "finish_reason": "stop"}]}]
AWS = {"aws_access_key": "dummy-id", "aws_secret_key": "dummy", "aws_region": "us-east-1"}
KEY = {"api_key": "dummy-key"}


def aws_frame(event):
    fields = {b":message-type": b"event", b":event-type": b"chunk"}
    head = b"".join(b"%c%s\7\0%c%s" % (len(k), k, len(v), v) for k, v in fields.items())
    body = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    frame = struct.pack(">II", 16 + len(head) + len(body), len(head))
    frame += struct.pack(">I", crc32(frame)) + head + body
    return frame + struct.pack(">I", crc32(frame))


class Cloud(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["content-length"]))
        self.server.seen.append((self.path, str(self.headers)))
        events, status, form = CHAT if "chat" in self.path else CLAUDE, 200, "text/event-stream"
        body = "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()
        if "invoke" in self.path:
            body, form = b"".join(map(aws_frame, events)), "application/vnd.amazon.eventstream"
        if token := self.headers["x-stale-token"]:
            body, status = f"{token} has expired".encode(), 401
        self.send_response(status)
        self.send_header("content-type", form)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture
def cloud(request):
    with ThreadingHTTPServer(("127.0.0.1", 0), Cloud) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        if getattr(request, "param", "") == "tls":
            context, server.ca = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH), trustme.CA()
            server.ca.issue_cert("127.0.0.1").configure_cert(context)
            server.socket = context.wrap_socket(server.socket, server_side=True)
            server.url = server.url.replace("http", "https")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


async def call(provider="anthropic", **settings):
    async with Providers() as providers:
        return await providers.call(ModelCall(Model(provider, "m", **settings), None, ("hello",)))


@pytest.mark.parametrize(
    ("kind", "options", "path"),
    [
        (anthropic.AsyncAnthropic, KEY, "/v1/messages"),
        (anthropic.AsyncAnthropicBedrock, AWS, "/model/m/invoke-with-response-stream"),
        (anthropic.AsyncAnthropicBedrockMantle, AWS, "/v1/messages"),
        (anthropic.AsyncAnthropicAWS, AWS | {"workspace_id": "w"}, "/v1/messages"),
        (anthropic.AsyncAnthropicFoundry, KEY, "/v1/messages"),
        (
            anthropic.AsyncAnthropicVertex,
            {"access_token": "dummy-key", "region": "r", "project_id": "p"},
            "/projects/p/locations/r/publishers/anthropic/models/m:streamRawPredict",
        ),
        (
            anthropic.AsyncAnthropicGoogleCloud,
            {"token_provider": lambda: "dummy-key", "project": "p", "location": "r"}
            | {"workspace_id": "w"},
            "/v1/messages",
        ),
        (openai.AsyncOpenAI, KEY, "/chat/completions"),
        (openai.AsyncBedrockOpenAI, KEY | {"aws_region": "us-east-1"}, "/chat/completions"),
        (
            openai.AsyncAzureOpenAI,
            KEY | {"api_version": "1"},
            "/deployments/m/chat/completions?api-version=1",
        ),
    ],
)
async def test_each_class_of_client_sends_its_own_path_and_credentials(cloud, kind, options, path):
    client = kind(base_url=cloud.url, default_headers={"x-team": "blue"}, **options)
    for _ in range(2):  # a run leaves the client usable
        reply = await call(kind.__module__.partition(".")[0], client=lambda: client)
        assert reply.text == "hi"
    assert [sent for sent, _ in cloud.seen] == [path, path]
    headers = cloud.seen[0][1]
    assert "x-team: blue" in headers and "dummy-" in headers and "sk-dummy-key" not in headers


@pytest.mark.parametrize("cloud", ["tls"], indirect=True)
async def test_an_untrusted_certificate_is_named_at_once_and_a_client_can_trust_it(cloud):
    with pytest.raises(RunError, match=r"CERTIFICATE_VERIFY_FAILED.*SSL_CERT_FILE\)$"):
        await call(endpoint=cloud.url)
    cloud.ca.configure_trust(context := ssl.create_default_context())
    http = httpx2.AsyncClient(verify=context)
    client = anthropic.AsyncAnthropic(base_url=cloud.url, http_client=http, **KEY)
    assert (await call(client=lambda: client)).text == "hi"


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda **options: anthropic.Anthropic(**options), "use AsyncAnthropic"),
        (lambda **options: openai.AsyncOpenAI(**options), 'provider: "openai"'),
        (lambda **options: None, "returned NoneType"),
        (lambda **options: options["region"], "KeyError: 'region'"),
        (
            lambda **options: anthropic.AsyncAnthropic(
                default_headers={"x-stale-token": "s3cret-token"}, **options
            ),
            r"401: \[key\] has expired",
        ),
    ],
)
async def test_a_bad_client_is_explained(cloud, make, words):
    with pytest.raises(RunError, match=words):
        await call(client=lambda: make(base_url=cloud.url, **KEY))


def test_a_client_goes_with_no_endpoint():
    with pytest.raises(SettingsError, match="its own URL"):
        require(Model(client=object, endpoint="http://127.0.0.1:1"))


def test_a_program_names_its_client_and_needs_no_key(cloud, tmp_path, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    (tmp_path / "company.py").write_text(
        "import anthropic\n"
        f"def make(): return anthropic.AsyncAnthropic(base_url='{cloud.url}', api_key='dummy')"
    )
    source = tmp_path / "main.plumb"
    source.write_text('let main : !string -> !string = agent { client: "company:make" }')
    for _ in range(2):
        program = frontend.load(source)
        assert program.call_sync("x", cache=tmp_path / "cache", endpoint=cloud.url + "/no") == [
            "hi"
        ]
    assert [path for path, _ in cloud.seen] == ["/v1/messages"]
