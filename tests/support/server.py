"""A loopback model server that speaks both protocols, as strictly as the real ones.

    with Server(Status(429), Say("hello")) as server:
        ...  # use server.url as the endpoint, with any key
    assert server.refusals == []

Answers come from the queue, then from `respond(request)`. A bare string is `Say(string)`.
"""

import contextlib
import hashlib
import json
import re
import socket
import threading
from collections import deque
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import attrs


@attrs.frozen
class Say:
    """A reply. `stop` is "refused", "cut", or a stop reason as it goes on the wire."""

    text: str = ""
    calls: tuple = ()  # of (name, arguments); a string of arguments is sent as it is
    thinking: str | None = None
    stop: str | None = None
    # Halfway through: "drop" the connection, "end" the body, send an "error", or "hang".
    mishap: str | None = None


@attrs.frozen
class Status:
    code: int
    message: str = "something went wrong"
    headers: dict = attrs.field(factory=dict)
    error_code: str | None = None


@attrs.frozen
class Request:
    path: str
    headers: dict  # with names in lower case
    body: dict

    @property
    def provider(self):
        return "anthropic" if self.path == "/v1/messages" else "openai"

    @property
    def schema(self):
        if self.provider == "anthropic":
            return self.body.get("output_config", {}).get("format", {}).get("schema")
        return self.body.get("response_format", {}).get("json_schema", {}).get("schema")


class Refused(Exception):
    """The real service answers 400 to this."""


def _need(condition, complaint):
    if not condition:
        raise Refused(complaint)


_KEYWORDS = {"type", "properties", "required", "additionalProperties", "items", "minItems"}
_KEYWORDS |= {"anyOf", "enum", "const", "description", "title"}


def _nodes(schema, depth=0):
    depth += schema.get("type") in ("object", "array")
    yield schema, depth
    items = [schema["items"]] if "items" in schema else []
    for child in *schema.get("properties", {}).values(), *schema.get("anyOf", ()), *items:
        yield from _nodes(child, depth)


def check_schemas(provider, schemas):
    """Raise `Refused` unless the strict schemas of one request keep that vendor's rules."""
    nodes = [node for schema in schemas for node in _nodes(schema)]
    optional = 0
    for node, _ in nodes:
        _need(node.keys() <= _KEYWORDS, f"unsupported keywords {sorted(node.keys() - _KEYWORDS)}")
        _need(("type" in node) != ("anyOf" in node), "a schema needs either type or anyOf")
        _need(node.get("minItems", 0) <= 1, "minItems must be 0 or 1")
        _need(node.get("type") != "array" or "items" in node, "an array needs items")
        _need(
            not any(isinstance(v, dict | list) for v in node.get("enum", ())), "scalar enums only"
        )
        if node.get("type") == "object":
            _need(node.get("additionalProperties") is False, "additionalProperties must be false")
            _need(node.get("properties"), "an object needs properties")
            optional += len(node["properties"].keys() - set(node.get("required", ())))
    if provider == "anthropic":
        unions = sum("anyOf" in node or isinstance(node["type"], list) for node, _ in nodes)
        _need(unions <= 16, "too many union types")
        _need(optional <= 24, "too many optional properties")
        return
    _need(all(schema.get("type") == "object" for schema in schemas), "the root must be an object")
    _need(optional == 0, "every property must be required")
    _need(sum(len(node.get("properties", ())) for node, _ in nodes) <= 100, "too many properties")
    _need(sum(len(node.get("enum", ())) for node, _ in nodes) <= 500, "too many enum values")
    _need(all(depth <= 5 for _, depth in nodes), "too many levels")


def _check_tools(request, tools, schema_field):
    for tool in tools:
        _need(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", tool["name"]), "bad tool name")
        _need(tool[schema_field].get("type") == "object", "a tool's input must be an object")
    _need(len({tool["name"] for tool in tools}) == len(tools), "tool names must be unique")
    strict = [tool[schema_field] for tool in tools if tool.get("strict")]
    _need(len(strict) <= 20, "too many strict tools")
    check_schemas(request.provider, strict + ([request.schema] if request.schema else []))


def _blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _digest(value):
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _prefix(body, messages):
    """What a thinking block is bound to, apart from the thinking before it."""
    said = [[m["role"], [b for b in _blocks(m) if b["type"] != "thinking"]] for m in messages]
    return _digest([body.get("system"), body.get("tools"), said])


def _thoughts(messages):
    return [block for m in messages for block in _blocks(m) if block["type"] == "thinking"]


def _signature(body, text):
    previous = [_digest(block) for block in _thoughts(body["messages"])]
    return f"{_digest(text)}.{_prefix(body, body['messages'])}.{''.join(previous[-1:])}"


def _check_anthropic(request, paused):
    body, messages = request.body, request.body["messages"]
    for name in "temperature", "top_p", "top_k":
        _need(name not in body, f"{name}: Extra inputs are not permitted")
    _need(body.get("tool_choice", {}).get("type") not in ("any", "tool"), "forced tool choice")
    _need(messages[-1]["role"] != "assistant" or paused, "prefill is not supported")
    thinking = body.get("thinking", {})
    if re.search("-4-5", body["model"]):
        _need(thinking.get("type") != "adaptive", "adaptive thinking is not supported")
    elif not re.search("-4-6", body["model"]):
        _need(thinking.get("type", "adaptive") == "adaptive", "only adaptive thinking is supported")
    if "budget_tokens" in thinking:
        _need(1024 <= thinking["budget_tokens"] < body["max_tokens"], "bad budget_tokens")
    _check_tools(request, body.get("tools", []), "input_schema")
    waiting, previous = [], None
    for place, message in enumerate(messages):
        blocks = _blocks(message)
        _need(blocks, "empty content")
        results = [block["tool_use_id"] for block in blocks if block["type"] == "tool_result"]
        leading = [block.get("tool_use_id", "") for block in blocks[: len(results)]]
        _need(sorted(leading) == sorted(waiting), "each tool_use needs one leading tool_result")
        waiting = [block["id"] for block in blocks if block["type"] == "tool_use"]
        for block in blocks:
            _need(block["type"] != "text" or block["text"].strip(), "blank text block")
            _need(isinstance(block.get("input", {}), dict), "tool_use.input must be an object")
            if block["type"] == "thinking":
                text, prefix, follows = [*block["signature"].split("."), "", ""][:3]
                _need(text == _digest(block["thinking"]), "a thinking block was modified")
                _need(
                    prefix == _prefix(body, messages[:place]) and previous in (None, follows),
                    "a thinking block is bound to a different conversation",
                )
                previous = _digest(block)


def _check_openai(request):
    tools = [tool["function"] for tool in request.body.get("tools", [])]
    _need(request.body.get("tools") != [], "tools must not be empty")
    _check_tools(request, tools, "parameters")
    waiting = []
    for message in request.body["messages"]:
        _need(message.get("content") or message.get("tool_calls"), "empty content")
        if message["role"] == "tool":
            _need(message["tool_call_id"] in waiting, "a tool message answers no call")
            waiting.remove(message["tool_call_id"])
        else:
            _need(not waiting, "each tool call needs a tool message")
            waiting = [call["id"] for call in message.get("tool_calls", ())]
    _need(not waiting, "each tool call needs a tool message")


def _halves(value):
    text = value if isinstance(value, str) else json.dumps(value)
    return text[: len(text) // 2], text[len(text) // 2 :]


def _anthropic_events(body, say, serial):
    usage = {"input_tokens": 10, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 30}
    message = {"model": body["model"], "stop_reason": None, "usage": {**usage, "output_tokens": 1}}
    yield {"type": "message_start", "message": {"role": "assistant", "content": [], **message}}
    blocks = []
    if say.thinking is not None:
        thinking = body.get("thinking", {})
        shown = thinking.get("display") == "summarized" or thinking.get("type") == "enabled"
        text = say.thinking if shown else ""
        deltas = [{"type": "thinking_delta", "thinking": half} for half in _halves(text)]
        deltas.append({"type": "signature_delta", "signature": _signature(body, text)})
        blocks.append(({"type": "thinking", "thinking": "", "signature": ""}, deltas))
    deltas = [{"type": "text_delta", "text": half} for half in _halves(say.text)]
    blocks.append(({"type": "text", "text": ""}, deltas))
    for place, (name, given) in enumerate(say.calls):
        use = {"type": "tool_use", "id": f"toolu_{serial}_{place}", "name": name, "input": {}}
        deltas = [{"type": "input_json_delta", "partial_json": half} for half in _halves(given)]
        blocks.append((use, deltas))
    for index, (block, deltas) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stops = {None: "tool_use" if say.calls else "end_turn", "refused": "refusal"}
    delta = {"stop_reason": {**stops, "cut": "max_tokens"}.get(say.stop, say.stop)}
    if say.stop == "refused":
        delta["stop_details"] = {"category": None, "explanation": "I cannot help with that"}
    yield {"type": "message_delta", "delta": delta, "usage": {"output_tokens": 5}}
    yield {"type": "message_stop"}


def _openai_events(body, say, serial):
    deltas = [{"role": "assistant"}]
    if say.thinking is not None:
        deltas += [{"reasoning_content": half} for half in _halves(say.thinking)]
    deltas += [{"content": half} for half in _halves(say.text)]
    if say.stop == "refused":
        deltas.append({"refusal": "I cannot help with that"})
    for index, (name, given) in enumerate(say.calls):
        pieces = [{"id": f"call_{serial}_{index}", "type": "function", "function": {"name": name}}]
        pieces += [{"function": {"arguments": half}} for half in _halves(given)]
        deltas += [{"tool_calls": [{"index": index, **piece}]} for piece in pieces]
    stops = {None: "tool_calls" if say.calls else "stop", "refused": "stop", "cut": "length"}
    choices = [{"delta": delta, "finish_reason": None} for delta in deltas]
    choices.append({"delta": {}, "finish_reason": stops.get(say.stop, say.stop)})
    for choice in choices:
        yield {"model": body["model"], "choices": [{"index": 0, **choice}]}
    if not body.get("stream") or body.get("stream_options", {}).get("include_usage"):
        cached = {"prompt_tokens_details": {"cached_tokens": 20}}
        yield {"choices": [], "usage": {"prompt_tokens": 60, "completion_tokens": 5, **cached}}
    yield "[DONE]"


def _message(events):
    """The whole reply that Anthropic's events add up to."""
    message, blocks = events[0]["message"], events[0]["message"]["content"]
    for event in events:
        if "content_block" in event:
            blocks.append(event["content_block"])
        elif event["type"] == "content_block_delta":
            for field in event["delta"].keys() - {"type"}:
                blocks[-1][field] = blocks[-1].get(field, "") + event["delta"][field]
    for block in blocks:
        if arguments := block.pop("partial_json", ""):
            block["input"] = arguments
            with contextlib.suppress(ValueError):
                block["input"] = json.loads(arguments)
    usage = message["usage"] | events[-2]["usage"]
    return {"type": "message", **message, **events[-2]["delta"], "usage": usage}


def _completion(events):
    """The whole reply that OpenAI's events add up to."""
    message, choices = {}, [event["choices"][0] for event in events[:-2]]
    for choice in choices:
        for field, piece in choice["delta"].items():
            if field != "tool_calls":
                message[field] = message.get(field, "") + piece
            elif "id" in piece[0]:
                function = piece[0]["function"] | {"arguments": ""}
                message.setdefault(field, []).append({"id": piece[0]["id"], "function": function})
            else:
                message[field][-1]["function"]["arguments"] += piece[0]["function"]["arguments"]
    choice = {"message": message, "finish_reason": choices[-1]["finish_reason"]}
    return {"model": events[0]["model"], "choices": [choice], "usage": events[-2]["usage"]}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def handle(self):
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_POST(self):
        size = int(self.headers["content-length"])
        if len(data := self.rfile.read(size)) < size:  # The client has left.
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        request = Request(self.path, headers, json.loads(data))
        with self.server.owner._serving(request) as (serial, answer):
            if isinstance(answer, Status):
                self._refuse(answer)
            else:
                self._stream(request, answer, serial)

    def _refuse(self, status):
        types = {400: "invalid_request_error", 429: "rate_limit_error", 529: "overloaded_error"}
        error = {"type": types.get(status.code, "api_error"), "message": status.message}
        if status.error_code:
            error |= {"code": status.error_code, "details": {"error_code": status.error_code}}
        data = json.dumps({"type": "error", "error": error}).encode()
        self._start(status.code, "application/json", status.headers)
        self._chunk(data)
        self._chunk(b"")

    def _stream(self, request, say, serial):
        anthropic = request.provider == "anthropic"
        events = [*(_anthropic_events if anthropic else _openai_events)(request.body, say, serial)]
        if not (request.body.get("stream") or say.mishap):
            self._start(200, "application/json", {})
            self._chunk(json.dumps((_message if anthropic else _completion)(events)).encode())
            self._chunk(b"")
            return
        if say.mishap:
            del events[len(events) // 2 :]
        if say.mishap == "error":
            type = "overloaded_error" if anthropic else "server_error"
            events.append({"type": "error", "error": {"type": type, "message": "Overloaded"}})
        self._start(200, "text/event-stream", {})
        for event in events:
            name = f"event: {event['type']}\n" if anthropic else ""
            data = event if isinstance(event, str) else json.dumps(event)
            self._chunk(f"{name}data: {data}\n\n".encode())
        if say.mishap == "hang":
            self.rfile.read(1)  # Returns when the client hangs up.
        if say.mishap in ("drop", "hang"):
            self.close_connection = True
        else:
            self._chunk(b"")

    def _start(self, code, content_type, headers):
        self.send_response(code)
        usual = {"content-type": content_type, "transfer-encoding": "chunked"}
        for name, value in (usual | headers).items():
            self.send_header(name, value)
        self.end_headers()

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))


class _Listener(ThreadingHTTPServer):
    daemon_threads = False  # so that closing joins them
    request_queue_size = 128


class Server:
    """Records `requests`, its `refusals` of them, and how many are `open` now and at the `peak`."""

    def __init__(self, *answers, respond=None):
        self.answers = deque(answers)
        self.respond = respond or (lambda request: Status(400, "the server has no answer left"))
        self.requests = []
        self.refusals = []
        self.open = self.peak = 0
        self._paused = self._closing = False
        self._changed = threading.Condition()
        self._connections = []

    def __enter__(self):
        self._listener = _Listener(("127.0.0.1", 0), _Handler)
        self._listener.owner = self
        self.url = f"http://127.0.0.1:{self._listener.server_port}"
        self._thread = threading.Thread(target=self._accept)
        self._thread.start()
        return self

    def __exit__(self, *exc_info):
        self._closing = True
        with socket.create_connection(self._listener.server_address):  # wakes _accept
            self._thread.join()
        for connection in self._connections:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._listener.server_close()

    def wait_until(self, condition):
        """Block until `condition()` holds. From trio, call this in a thread."""
        with self._changed:
            assert self._changed.wait_for(condition, timeout=30), "the server waited in vain"

    def _accept(self):
        while True:
            connection, address = self._listener.get_request()
            if self._closing:
                connection.close()
                return
            self._connections.append(connection)
            self._listener.process_request(connection, address)

    @contextlib.contextmanager
    def _serving(self, request):
        with self._changed:
            self.requests.append(request)
            serial = len(self.requests)
            answer = self._judge(request)
            if answer is None and self.answers:
                answer = self.answers.popleft()
            self.open += 1
            self.peak = max(self.peak, self.open)
            self._changed.notify_all()
        try:
            answer = self.respond(request) if answer is None else answer
            self._paused = isinstance(answer, Say) and answer.stop == "pause_turn"
            yield serial, Say(answer) if isinstance(answer, str) else answer
        finally:
            with self._changed:
                self.open -= 1
                self._changed.notify_all()

    def _judge(self, request):
        try:
            _need(request.path in ("/v1/messages", "/v1/chat/completions"), "no such path")
            is_streamed = request.body.get("stream")
            _need(is_streamed or "stream_options" not in request.body, "stream_options: no stream")
            if request.provider == "anthropic":
                _check_anthropic(request, self._paused)
            else:
                _check_openai(request)
        except Refused as refusal:
            self.refusals.append(str(refusal))
            return Status(400, str(refusal))
        return None
