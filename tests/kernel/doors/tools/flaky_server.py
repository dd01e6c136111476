"""An MCP server that starts at once, and does what its tools' names say. It notes its pid.

With the argument "mute" it never answers, and with "exit" it ends before it does. An argument
such as "readOnlyHint" gives each tool that hint.
"""

import json
import os
import sys

with open("pids", "a") as file:
    print(os.getpid(), file=file)
if "exit" in sys.argv:
    sys.exit(1)


def answer(method, params):
    match method, params.get("name"):
        case "initialize", _:
            info = {"name": "flaky", "version": "1"}
            about = {"protocolVersion": "2025-11-25", "capabilities": {"tools": {}}}
            return {"result": {**about, "serverInfo": info}}
        case "tools/list", _:
            names = ["reject", "greet"] if params.get("cursor") else ["die", "hang"]
            tools = [{"name": name, "inputSchema": {"type": "object"}} for name in names]
            hints = {hint: True for hint in sys.argv if hint.endswith("Hint")}
            tools = [tool | {"annotations": hints} for tool in tools]
            return {"result": {"tools": tools} | ({"nextCursor": "2"} if "die" in names else {})}
        case "tools/call", "die":
            sys.exit(1)
        case "tools/call", "hang":
            return None
        case "tools/call", "greet":
            return {
                "result": {"content": [{"type": "text", "text": os.environ.get("WORD", "hello")}]}
            }
        case "tools/call", "reject":
            return {"error": {"code": -32602, "message": "n is missing"}}
    return {"error": {"code": -32601, "message": "no such method"}}


for line in sys.stdin:
    request = json.loads(line)
    wanted = "id" in request and "mute" not in sys.argv
    if wanted and (reply := answer(request["method"], request.get("params") or {})):
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **reply}), flush=True)
