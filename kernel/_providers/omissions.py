"""Finds out whether a local server has answered without showing the model all of the request.

Token counts alone cannot tell: Ollama drops whole messages, and what is left may have any size. So
a server that its reply gives away is asked, through its own API. That leaves its cache as it was.
"""

from __future__ import annotations

from .._types import Json
from ..door import Attached, ModelCall, Reply
from .attempt import Attempt
from .chat import Chat
from .conversation import files_of, messages
from .endpoint import Endpoint
from .failures import Failure
from .fields import records
from .habits import Habits, saying
from .prices import model_name
from .size import prompt_bound
from .text import result_text
from .tools import parse_arguments

_SLACK = 200  # words
_MARK = "plumb_probe"  # a name that no template has by itself


async def require_whole(attempt: Attempt, reply: Reply, endpoint: Endpoint) -> None:
    """Raise the `Failure` with which the server should have refused the request, if any."""
    signs = attempt.signs
    if saying("llama_cpp").search(signs):
        omission = await _of_llama_cpp(attempt, reply, endpoint)
    elif saying("ollama").search(signs) or saying("like_ollama").search(signs):
        omission = await _of_ollama(attempt, reply, endpoint)
    else:
        return
    if omission:
        raise Failure(omission, 1, "refused", said=omission)


async def _of_llama_cpp(attempt: Attempt, reply: Reply, endpoint: Endpoint) -> str | None:
    request = attempt.request
    if attempt.path.endswith("/messages"):
        for message in messages(request):
            for file in files_of(message):
                if not (file._is_text or (file._is_image and isinstance(message, Attached))):
                    return _dropped("llama.cpp", file.name)
    if reply.tool_calls or not (request.tools and attempt.offer != "schema"):
        return None
    tools = _as_chat(attempt)["tools"][:1]
    tools[0]["function"]["name"] = _MARK
    trial = {"model": request.model.model, "messages": [{"role": "user", "content": "?"}]}
    prompt = (await endpoint.inquire("/apply-template", trial | {"tools": tools})).get("prompt")
    if _MARK not in prompt if isinstance(prompt, str) else _counts_too_few(request, reply):
        remedy = "start it with --jinja and a model or --chat-template-file that has them"
        return f"llama.cpp did not show the model its tools, as its template has none: {remedy}"
    return None


async def _of_ollama(attempt: Attempt, reply: Reply, endpoint: Endpoint) -> str | None:
    request, model = attempt.request, model_name(attempt.request.model)
    running = (await endpoint.inquire("/api/ps", None)).get("models")
    if not isinstance(running, list) or model.endswith("cloud"):
        is_ollama = saying("ollama").search(attempt.signs)
        return _cut(None) if is_ollama and _counts_too_few(request, reply) else None
    for file in {*files_of(*messages(request))}:
        if file._is_image:
            about = await endpoint.inquire("/api/show", {"model": model})
            if "vision" not in about.get("capabilities", ["vision"]):
                return _dropped("Ollama", file.name)
        elif not file._is_text:
            return _dropped("Ollama", file.name)
    names = model.lower(), f"{model.lower()}:latest"
    loaded = [each for each in records(running) if str(each.get("name")).lower() in names]
    size = loaded[0].get("context_length") if loaded else None
    # A reply that outgrows the context pushes the start of the prompt out.
    if size and reply.usage.input_tokens + reply.usage.output_tokens > size:
        return _cut(size)
    if size and prompt_bound(request) <= size:
        return None
    body = _as_chat(attempt)
    trial = {"model": model, "messages": [*map(_for_ollama, body["messages"])], "truncate": False}
    trial |= {"tools": body["tools"] or None, "stream": False, "options": {"num_predict": 1}}
    answer = await endpoint.inquire("/api/chat", trial)
    is_cut = saying("overflow").search(str(answer.get("error"))) or _counts_too_few(request, reply)
    return _cut(size) if is_cut else None


def _dropped(server: str, file: str) -> str:
    return f"{server} dropped the file {file}, as it does not support multimodal input of that kind"


def _cut(size: int | None) -> str:
    return (
        f"Ollama cut the prompt, which exceeds the context length{f' of {size}' if size else ''}: "
        "send less, or raise OLLAMA_CONTEXT_LENGTH or the model's num_ctx"
    )


def _counts_too_few(request: ModelCall, reply: Reply) -> bool:
    """For a server that cannot be asked. No word is less than a token, cached or not."""
    texts = [request.model.prompt, *(tool.description for tool in request.tools)]
    for message in messages(request):
        if isinstance(message, tuple):
            texts += map(result_text, message)
        else:
            texts.append(message if isinstance(message, str) else message.text)
        texts += (file.data.decode() for file in files_of(message) if file._is_text)
    return 0 < reply.usage.input_tokens < sum(len(text.split()) for text in texts) - _SLACK


def _as_chat(attempt: Attempt) -> dict[str, Json]:
    return Chat(attempt.request, Habits(), attempt.toolbox).fields()


def _for_ollama(message: dict[str, Json]) -> dict[str, Json]:
    """A message of the chat protocol, as Ollama's own API takes it."""
    content = message["content"]
    parts: list[Json] = content if isinstance(content, list) else [{"text": content or ""}]
    functions = [call["function"] for call in message.get("tool_calls", ())]
    return {
        "role": message["role"],
        "content": "\n\n".join(part["text"] for part in parts if "text" in part),
        "thinking": message.get("reasoning", ""),
        "images": [p["image_url"]["url"].partition(",")[2] for p in parts if "image_url" in p],
        "tool_calls": [
            {"function": each | {"arguments": parse_arguments(each["arguments"])}}
            for each in functions
        ],
    }
