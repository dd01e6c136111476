"""Ollama and llama.cpp, as they were seen to answer. A word counts as a token."""

import json
import math

import attrs
import httpx2
import pytest

from kernel._types import File
from kernel.door import Attached, Model, ModelCall, Reply, Tool, ToolCall, ToolResult
from kernel.errors import RunError

FIND = Tool("find", "Find a note.", {"type": "object", "properties": {}})
PDF, GIF = File("a.pdf", "application/pdf", b"%PDF-"), File("a.gif", "image/gif", b"GIF89a")
CONTEXT = 512


@attrs.define
class Local:
    name: str = "ollama"
    has_own_api: bool = True
    shows_tools: bool = False
    written: int = 1
    paths: list = attrs.Factory(list)

    async def handle(self, request):
        self.paths.append(path := request.url.path)
        body = json.loads(await request.aread() or "{}")
        sizes = [len(str(message["content"]).split()) for message in body.get("messages", ())]
        match path if self.has_own_api or path.startswith("/v1") else None:
            case "/api/ps":
                said = {"models": [{"name": "m:latest", "context_length": CONTEXT}]}
            case "/api/show":
                said = {"capabilities": ["completion"]}
            case "/api/chat" if body["truncate"] is False and sum(sizes) > CONTEXT:
                error = "the input length exceeds the context length"
                return httpx2.Response(400, json={"error": error})
            case "/api/chat":
                said = {"done": True}
            case "/apply-template":
                said = {"prompt": json.dumps(body["tools"] * self.shows_tools)}
            case None:
                return httpx2.Response(404, text="not found")
            case _:
                while sum(sizes) > CONTEXT and sizes[1:]:
                    del sizes[0]
                said = self.reply(path, min(sum(sizes), CONTEXT))
        return httpx2.Response(200, json=said, headers={"server": self.name})

    def reply(self, path, read):
        if path == "/v1/messages":
            usage = {"input_tokens": 1, "cache_read_input_tokens": read - 1}
            reply = {"type": "message", "id": "msg_" + "a" * 24, "stop_reason": "end_turn"}
            reply["content"] = [{"type": "text", "text": "ok"}]
            return reply | {"usage": usage | {"output_tokens": self.written}}
        if path == "/v1/responses":
            output = [{"type": "message", "content": [{"type": "output_text", "text": "ok"}]}]
            usage = {"input_tokens": read, "output_tokens": self.written}
            return {"object": "response", "status": "completed", "output": output, "usage": usage}
        choice = {"message": {"content": "ok"}, "finish_reason": "stop"}
        usage = {"prompt_tokens": read, "completion_tokens": self.written}
        return {"system_fingerprint": f"fp_{self.name}", "choices": [choice], "usage": usage}


@pytest.fixture
def local(monkeypatch):
    local = Local()
    monkeypatch.setattr(httpx2.AsyncHTTPTransport, "handle_async_request", local.handle)
    return local


@pytest.fixture
def say(providers, provider, local):
    async def say(*turn, **fields):
        model = Model(provider, "m", "http://127.0.0.1:9", timeout=math.inf)
        return (await providers.call(ModelCall(model, None, turn, **fields))).text

    return say


async def test_a_conversation_that_ollama_has_cut_is_to_be_trimmed(providers, provider, local):
    model = Model(provider, "m", "http://127.0.0.1:9")
    reply = await providers.call(ModelCall(model, None, ("c " * 500,), [("a " * 20, Reply("b"))]))
    assert (reply.stop, reply.text, reply.context) == ("full", "", CONTEXT)


async def test_a_task_that_ollama_has_cut_is_not_answered(say):
    with pytest.raises(RunError, match=r"Ollama cut the prompt.* 512"):
        await say("a " * 600)


async def test_nor_is_one_whose_start_the_reply_pushed_out(say, local):
    local.written = 100
    with pytest.raises(RunError, match="Ollama cut the prompt"):
        await say("a " * 450)


async def test_a_prompt_that_fits_is_tried_again_only_if_its_bytes_might_not(say, local):
    assert await say("hello") == "ok" and "/api/chat" not in local.paths
    assert await say("hello " * 500) == "ok" and "/api/chat" in local.paths


@pytest.mark.parametrize("provider", ["openai"])
async def test_behind_a_proxy_the_count_of_tokens_tells(say, local):
    local.has_own_api = False
    assert await say("hello " * 500) == "ok"
    with pytest.raises(RunError, match="Ollama cut the prompt"):
        await say("hello " * 1000)


async def test_tools_that_llama_cpp_has_dropped_are_an_error(say, local):
    local.name = "llama.cpp"
    with pytest.raises(RunError, match="did not show the model its tools"):
        await say("hello", tools=(FIND,))
    local.shows_tools = True
    assert await say("hello", tools=(FIND,)) == "ok"


@pytest.mark.parametrize("provider", ["anthropic"])
@pytest.mark.parametrize(("name", "file"), [("llama.cpp", PDF), ("ollama", PDF), ("ollama", GIF)])
async def test_a_dropped_file_is_an_error_unless_it_is_a_tools(say, local, caplog, name, file):
    local.name = name
    with pytest.raises(RunError, match=f"dropped the file {file.name}"):
        await say(Attached("Read it.", (file,)))
    call = Reply("", "tools", (ToolCall("1", "find", {}),))
    assert await say("hello", call, (ToolResult("1", file),)) == "ok"
    assert "told only the size" in caplog.text


@pytest.mark.parametrize(("written", "stop"), [(2, "end"), (3, "cut")])
async def test_a_completed_response_that_fills_max_tokens_was_cut(providers, local, written, stop):
    local.written = written
    model = Model("openai", "m", "http://127.0.0.1:9", max_tokens=3, api="responses")
    assert (await providers.call(ModelCall(model, None, ("hello",)))).stop == stop
