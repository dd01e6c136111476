"""What a model gets from an MCP server, and what it must not. The HTTP server has no socket."""

import json
from pathlib import Path

import attrs
import httpx2
import pytest
import trio

import frontend
from frontend._runtime import RunSettings, call_once, open_local
from kernel._doors.mcp import open_servers
from kernel._types import File
from kernel.door import ListTools, Server, ServerCall, ToolCall
from kernel.errors import RunError
from tests.frontend.cli.harness import plumb
from tests.frontend.runtime.stages.playing import use
from tests.kernel.doors.tools.test_functions import Watcher
from tests.kernel.doors.tools.test_mcp import flaky

URL, TOKEN = "http://127.0.0.1:9/mcp", "made-up-token"
COUNT = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}


def text(words):
    return {"type": "text", "text": words}


def resource(**fields):
    return {"type": "resource", "resource": {"uri": "file:///a", **fields}}


@attrs.define
class Remote:
    """Answers each call with the next of `answers`: a result, or an HTTP response."""

    answers: list = attrs.Factory(list)
    tool: dict = attrs.Factory(lambda: {"name": "get", "inputSchema": {"type": "object"}})
    token: str = TOKEN
    sessions: int = 0
    forgotten: int = 0  # sessions
    expiry: httpx2.Response | None = None
    pages: dict | None = None  # by cursor: the one tool's name, and the next cursor

    async def handle(self, request):
        if request.headers.get("authorization") != f"Bearer {self.token}":
            return httpx2.Response(401, text="who?")
        if not request.url.path.endswith("/"):  # as many servers do
            return httpx2.Response(307, headers={"location": f"{URL}/"})
        if request.method != "POST":
            return httpx2.Response(405)
        message, headers = json.loads(await request.aread()), {}
        match message["method"]:
            case "initialize":
                self.sessions += 1
                headers["mcp-session-id"] = str(self.sessions)
                result = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
                result["serverInfo"] = {"name": "remote", "version": "1"}
                result["instructions"] = f"Get with care, {self.token}."
            case "tools/list" if self.pages:
                if (cursor := message.get("params", {}).get("cursor")) not in self.pages:
                    error = {"code": -32602, "message": "bad cursor"}
                    body = {"jsonrpc": "2.0", "id": message["id"], "error": error}
                    return httpx2.Response(200, json=body)
                name, after = self.pages[cursor]
                result = {"tools": [self.tool | {"name": name}], "nextCursor": after}
            case "tools/list":
                result = {"tools": [self.tool]}
            case "tools/call" if int(request.headers["mcp-session-id"]) <= self.forgotten:
                return self.expiry
            case "tools/call":
                assert message["params"]["name"] == self.tool["name"]
                if isinstance(result := self.answers.pop(0), httpx2.Response):
                    return result
            case _:
                return httpx2.Response(400 if "id" in message else 202)
        body = {"jsonrpc": "2.0", "id": message["id"], "result": result}
        return httpx2.Response(200, json=body, headers=headers)


@pytest.fixture
def remote(monkeypatch):
    remote = Remote()
    monkeypatch.setenv("TOKEN", TOKEN)
    monkeypatch.setattr(httpx2.AsyncHTTPTransport, "handle_async_request", remote.handle)
    return remote


async def call(servers, name="get"):
    server = Server(URL, api_key_env="TOKEN")
    result = await servers.call(ServerCall(server=server, call=ToolCall("1", name, {}), timeout=30))
    return result.content, result.is_error


@pytest.mark.parametrize(
    ("content", "structured", "seen"),
    [
        ([text("a"), text("b")], None, "a\nb"),
        ([resource(text="hello")], None, "[resource: file:///a]\nhello"),
        ([resource(blob="aGVsbG8=")], None, "[resource: file:///a]\nhello"),
        ([resource(blob="AP8=")], None, "[resource: file:///a, binary, 2 bytes, not shown]"),
        ([{"type": "resource_link", "uri": "x://a", "name": "A"}], None, "[link: x://a (A)]"),
        (
            [{"type": "audio", "data": "AP8=", "mimeType": "audio/wav"}],
            None,
            "[audio, audio/wav, 2 bytes, not shown]",
        ),
        (
            [text("a"), {"type": "image", "data": "R0lGODlh", "mimeType": "image/gif"}],
            None,
            ["a", File("file-1.gif", "image/gif", b"GIF89a")],
        ),
        ([resource(blob="JVBERi0=")], None, [File("file-1.pdf", "application/pdf", b"%PDF-")]),
        (
            [{"type": "image", "data": "Qk0A", "mimeType": "image/bmp"}],
            None,
            "[image, image/bmp, 3 bytes, not shown]",
        ),
        ([], {"n": 1}, {"n": 1}),
        ([text('{ "n": 1 }')], {"n": 1}, {"n": 1}),
        ([text("1"), text("2")], {"result": [1, 2]}, [1, 2]),
        ([text("Found one.")], {"n": 1}, 'Found one.\n{"n":1}'),
        ([text(f"I got {TOKEN}")], {TOKEN: [TOKEN]}, 'I got [key]\n{"[key]":["[key]"]}'),
    ],
)
async def test_the_model_gets_every_kind_of_result(remote, content, structured, seen):
    remote.answers.append({"content": content, "structuredContent": structured})
    async with open_servers() as servers:
        assert await call(servers) == (seen, False)


@pytest.mark.parametrize(
    ("answer", "words"),
    [
        ({"content": [text("two")], "structuredContent": {"n": "2"}}, ["not fit", '{"n":"2"}']),
        ({"content": [text("two")]}, ["not fit", "two"]),
        ({"content": [text("no such row")], "isError": True}, ["no such row"]),
        ({"content": 5}, ["content"]),
        (httpx2.Response(503, text=f"{TOKEN} must wait"), ["503: [key] must wait"]),
        (httpx2.Response(400, text="n is odd"), ["400: n is odd"]),
    ],
)
async def test_a_misfit_or_an_error_goes_back_to_the_model_with_its_cause(remote, answer, words):
    remote.tool["outputSchema"] = COUNT
    remote.answers.append(answer)
    async with open_servers() as servers:
        content, is_error = await call(servers)
    assert (is_error, remote.sessions) == (True, 1)
    assert [word for word in words if word not in content] == []


@pytest.mark.parametrize(
    ("status", "message"), [(404, "Not found"), (400, "Bad Request: No valid session ID provided")]
)
async def test_calls_that_find_their_session_expired_share_a_new_one(remote, status, message):
    async def succeed(turns):
        for _ in range(turns):  # so that some calls begin just as the old session is closed
            await trio.lowlevel.checkpoint()
        assert await call(servers) == ("ok", False)

    remote.answers += [{"content": [text("ok")]}] * 41
    error = {"code": -32000, "message": message}  # with no id, as the reference server sends it
    remote.expiry = httpx2.Response(status, json={"jsonrpc": "2.0", "error": error})
    async with open_servers() as servers, trio.open_nursery() as nursery:
        await succeed(0)
        remote.forgotten = 1
        for turns in range(40):
            nursery.start_soon(succeed, turns)
    assert (remote.sessions, remote.answers) == (2, [])


async def test_a_server_that_forgets_every_session_fails_the_call(remote):
    remote.forgotten, remote.expiry = 99, httpx2.Response(404)
    with pytest.raises(RunError, match="forgot 3 sessions in a row"):
        async with open_servers() as servers:
            await call(servers)


@pytest.mark.parametrize("calls_before", [0, 1])
async def test_a_token_that_is_refused_fails_the_call(remote, calls_before):
    remote.answers.append({"content": []})
    with pytest.raises(RunError, match="answered 401: check its token"):
        async with open_servers() as servers:
            for _ in range(calls_before):
                await call(servers)
            remote.token = "another"
            await call(servers)


@pytest.mark.parametrize(("value", "seen"), [(TOKEN, "[key]"), ("reject", "reject")])
def test_a_commands_variable_is_recorded_nowhere_unless_it_names_a_tool(
    tmp_path, monkeypatch, value, seen
):
    monkeypatch.chdir(tmp_path)
    mcp = flaky().removesuffix("}") + ', env: ["WORD"]}'
    Path("p.plumb").write_text(f"let main : !string -> !string = agent {{ mcp: [{mcp}] }}")
    Path("s.json").write_text(json.dumps({"main": [use(("greet", {}), ("reject", {})), "done"]}))
    run = "run", "p.plumb", "--script", "s.json", "--input", "x"
    unset = plumb(*run)
    assert (unset.code, "WORD, which is not set" in unset.err) == (2, True)
    monkeypatch.setenv("WORD", value)
    result = plumb(*run, "--journal", "j", "--trace", "t")
    assert result.code == 0
    assert f'"tool_results":["{seen}","n is missing"]' in Path("t").read_text()
    written = b"".join(path.read_bytes() for path in tmp_path.iterdir())
    assert TOKEN not in result.err + written.decode("latin-1")


@pytest.mark.parametrize(
    ("pages", "names"),
    [
        ({None: ("a", ""), "": ("b", None)}, "ab"),
        ({None: ("a", ""), "": ("a", "")}, "a"),
        ({None: ("a", "2"), "2": ("b", "")}, "ab"),
    ],
)
async def test_an_empty_cursor_is_followed_unless_the_server_meant_the_end(remote, pages, names):
    remote.pages = pages
    async with open_servers() as servers:
        tools = await servers.list_tools(ListTools(Server(URL, api_key_env="TOKEN"), 30))
    assert [tool.name for tool in tools] == [*names]


async def test_a_429_is_retried_unless_its_wait_passes_the_timeout(remote):
    soon, late = (httpx2.Response(429, headers={"retry-after": s}) for s in ("0.01", "3600"))
    remote.answers += [soon, {"content": [text("in")]}, late]
    async with open_servers() as servers:
        assert await call(servers) == ("in", False)
        words, is_error = await call(servers)
    assert is_error and "429" in words


async def test_a_servers_instructions_follow_the_prompt_and_a_resume_has_them(remote, tmp_path):
    mcp = f'mcp: [{{ url: "{URL}", api_key_env: "TOKEN" }}]'
    program = frontend.compile(f'let main : !string -> !string = agent {{ prompt: "Hi.", {mcp} }}')
    settings, seen = {"script": {"main": ["done"]}, "journal": tmp_path / "j.db"}, []

    def watch(inner):
        door = Watcher(inner)
        door.seen = seen
        return door

    with pytest.raises(frontend.BudgetSpent):
        await program.call("go", max_calls=0, **settings)
    await call_once(open_local(program._compiled, RunSettings.of(settings), watch), "go")
    prompt = seen[-1].model.prompt
    assert prompt.startswith("Hi.\n\n") and prompt.endswith("\nGet with care, [key].")
    assert remote.sessions == 1
