"""The loopback server is worth testing against only if it refuses what the real services do."""

import contextlib
import http.client
import json

import pytest

from tests.support.server import _signature

INT = {"type": "integer"}
USER = {"role": "user", "content": "hi"}
USE = {"type": "tool_use", "id": "1", "name": "f", "input": {}}
RESULT = {"type": "tool_result", "tool_use_id": "1", "content": "x"}
TEXT = {"type": "text", "text": "x"}
THOUGHT = {"type": "thinking", "thinking": "a", "signature": _signature({"messages": [USER]}, "a")}


def closed(count, schema, **changes):
    properties = {f"f{i}": schema for i in range(count)}
    rest = {"required": list(properties), "additionalProperties": False}
    return {"type": "object", "properties": properties, **rest, **changes}


def claude(schema):
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


def strict(schema):
    return {"response_format": {"json_schema": {"strict": True, "schema": schema}}}


def exchange(said, answer="more"):
    turns = [{"role": "assistant", "content": said}, {"role": "user", "content": answer}]
    return {"messages": [USER, *turns]}


ANTHROPIC = [
    ({"temperature": 1}, "Extra inputs"),
    ({"tool_choice": {"type": "any"}}, "forced"),
    ({"thinking": {"type": "enabled", "budget_tokens": 2000}}, "only adaptive"),
    ({"messages": [USER, {"role": "assistant", "content": "{"}]}, "prefill"),
    ({"tools": [{"name": "a.b", "input_schema": {"type": "object"}}]}, "tool name"),
    ({"tools": [{"name": "a", "input_schema": INT}]}, "must be an object"),
    (exchange(" "), "blank text"),
    (exchange([]), "empty content"),
    (exchange([USE]), "tool_result"),
    (exchange([TEXT], [RESULT]), "tool_result"),
    (exchange([USE], [TEXT, RESULT]), "tool_result"),
    (exchange([{**THOUGHT, "thinking": "b"}]), "modified"),
    ({**exchange([THOUGHT]), "system": "new"}, "different conversation"),
    (claude(closed(1, INT, additionalProperties=True)), "additionalProperties"),
    (claude(closed(1, {**INT, "minimum": 0})), "minimum"),
    (claude(closed(1, {"type": "array", "prefixItems": [INT]})), "prefixItems"),
    (claude(closed(1, {"oneOf": [INT]})), "oneOf"),
    (claude(closed(1, {})), "type or anyOf"),
    (claude(closed(17, {"anyOf": [INT, {"type": "null"}]})), "too many union"),
    (claude(closed(25, INT, required=[])), "too many optional"),
]
OPENAI = [
    (strict(INT), "root"),
    (strict(closed(1, INT, required=[])), "required"),
    (strict(closed(0, INT)), "needs properties"),
    (strict(closed(101, INT)), "too many properties"),
    (strict(closed(1, closed(1, closed(1, closed(1, closed(1, closed(1, INT))))))), "levels"),
    (strict(closed(1, {**INT, "enum": list(range(501))})), "enum values"),
    ({"messages": [USER, {"role": "tool", "tool_call_id": "1", "content": "x"}]}, "no call"),
]


@pytest.mark.parametrize(
    ("path", "changes", "complaint"),
    [("/v1/messages", *case) for case in ANTHROPIC]
    + [("/v1/chat/completions", *case) for case in OPENAI],
)
def test_the_server_refuses_what_the_real_service_refuses(server, path, changes, complaint):
    body = {"model": "claude-sonnet-5-6", "max_tokens": 4000, "stream": True, "messages": [USER]}
    server.answers.append("accepted")
    with contextlib.closing(http.client.HTTPConnection(server.url.removeprefix("http://"))) as c:
        c.request("POST", path, json.dumps(body | changes))
        response = c.getresponse()
        assert response.status == 400
        assert complaint in json.load(response)["error"]["message"]
