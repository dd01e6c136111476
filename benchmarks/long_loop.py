"""A loop of 500 tool calls, on a mock server with a context of 32,000 tokens.

Prints the share of the input that begins as the request before it did, and the peak memory at
three points. Run it as `python -m benchmarks.long_loop [BYTES OF EACH RESULT...]`.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from os.path import commonprefix
from pathlib import Path

from tests.support.server import Say, Server, Status

CALLS, CONTEXT = 500, 32_000
PROGRAM = 'let main : !string -> !string = agent { tools: ["t:read"], max_tool_calls: 500 }'
TOOL = '''
import resource, sys

def read(n: int) -> str:
    """Read a page."""
    if n in (100, 300, 500):
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(f"  after {n} calls: {peak:.1f} MB", file=sys.stderr)
    return f"{n:04}" * (SIZE // 4)
'''


def measure(size: int) -> None:
    counts, previous = Counter(), ""

    def respond(request):
        nonlocal previous
        server.requests[-1] = None  # only their number is needed
        prompt = json.dumps([request.body["tools"], request.body["messages"]])
        if len(prompt) // 4 > CONTEXT:
            counts["refused"] += 1
            return Status(400, f"This model's maximum context length is {CONTEXT} tokens.")
        shared = commonprefix([prompt, previous])  # noqa: RUF071
        counts.update(calls=1, sent=len(prompt), shared=len(shared))
        previous = prompt
        return Say(calls=[("read", {"n": counts["calls"]})]) if counts["calls"] <= CALLS else "done"

    print(f"results of {size} bytes", flush=True)
    with tempfile.TemporaryDirectory() as folder, Server(respond=respond) as server:
        Path(folder, "p.plumb").write_text(PROGRAM)
        Path(folder, "t.py").write_text(TOOL.replace("SIZE", str(size)))
        command = [Path(sys.executable).with_name("plumb"), "run", "p.plumb", "--input", "go"]
        command += ["--provider", "openai", "--model", "m", "--endpoint", server.url]
        subprocess.run(command, cwd=folder, env=os.environ | {"OPENAI_API_KEY": "x"}, check=True)
    print(f"  shared: {counts['shared'] / counts['sent']:.1%}; refused: {counts['refused']}")


if __name__ == "__main__":
    for size in map(int, sys.argv[1:] or [2000, 8000]):
        measure(size)
