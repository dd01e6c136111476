"""How long `plumb lsp` takes to answer a keystroke in a file of 1,000 lines.

    python benchmarks/keystrokes.py [FILE ...]

A new line is opened and typed one character at a time, near its top, its middle and its end. Times
are wall time at the client, from sending a change to reading the answer. Exits 1 if the 95th
percentile of the diagnostics passes 200 ms. It needs the extra `lsp`.
"""

from __future__ import annotations

import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

LINES = 1000
TARGET = 200  # ms
PAUSE = 0.1  # seconds between an answer and the next key, as for a quick typist
URI = "untitled:benchmark"
TYPED = "input ; map({ n: length(.) }).n ; discard"
OPENING = "!string -> !string = plumb(input, output) {\n  "  # the line is typed after one of these


def program(count: int, part: Callable[[int], str]) -> str:
    """`part(n)` declares `main{n}`. All are wired in, so the analysis sees them too."""
    row = " ; ".join(f"main{n}" for n in range(count))
    return "".join(map(part, range(count))) + f"let main : {OPENING}input ; {row} ; output\n}}\n"


def reviews() -> str:
    """Copies of the review example: types, agents with prompts, comments and loops."""
    source = (Path(__file__).parents[1] / "examples/review/review.plumb").read_text("utf-8")
    names = r"\b(Draft|Audit|Grade|writer|auditor|recruiter|main)\b"
    names += r"|(?<![.\w])(audit|grade)(?= : !| ;|\n)"
    count = -(-LINES // source.count("\n"))
    return program(count, lambda n: re.sub(names, rf"\g<0>{n}", source))


def wiring() -> str:
    """Nothing but signatures and chains, with an expression in every other element."""
    chains = "".join(
        f"input ; filter(length(.) = {n}) ; map(lower(.)) ; output\n  " for n in range(7)
    )
    rest = "input ; filter(length(.) > 6) ; output\n}\n"
    return program(LINES // 10, lambda n: f"let main{n} : {OPENING}{chains}{rest}")


FILES = {"reviews": reviews, "wiring": wiring}


class Client:
    def __init__(self, server: subprocess.Popen[bytes]) -> None:
        assert server.stdin and server.stdout
        self.sink, self.source, self.count = server.stdin, server.stdout, 0

    def send(self, method: str, params: object, **more: object) -> None:
        body = json.dumps({"jsonrpc": "2.0", "method": method, "params": params, **more}).encode()
        self.sink.write(b"Content-Length: %d\r\n\r\n%s" % (len(body), body))
        self.sink.flush()

    def receive(self, key: str) -> Any:
        """That part of the next message that has it."""
        while True:
            length = int(self.source.readline().partition(b":")[2])
            while self.source.readline().strip():
                pass
            if key in (message := json.loads(self.source.read(length))):
                return message[key]
            assert "error" not in message, message

    def ask(self, method: str, params: object) -> Any:
        self.count += 1
        self.send(method, params, id=self.count)
        return self.receive("result")

    def open(self, document: object) -> Any:
        self.send("textDocument/didOpen", {"textDocument": document})
        return self.receive("params")["diagnostics"]

    def change(self, text: str) -> Any:
        self.count += 1
        params = {"textDocument": {"uri": URI, "version": self.count}}
        self.send("textDocument/didChange", {**params, "contentChanges": [{"text": text}]})
        return self.receive("params")["diagnostics"]


def measure(name: str, client: Client) -> bool:
    text = FILES[name]()
    times: dict[str, list[float]] = {"open": [], "diagnostics": [], "hover": [], "completion": []}

    def timed(what: str, action: Callable[..., Any], *arguments: object) -> Any:
        time.sleep(PAUSE)
        start = time.perf_counter()
        result = action(*arguments)
        times[what].append(1000 * (time.perf_counter() - start))
        return result

    document = {"uri": URI, "languageId": "plumb", "version": 0, "text": text}
    found = timed("open", client.open, document)
    assert not [each for each in found if each["severity"] == 1], found
    starts = [opening.end() for opening in re.finditer(re.escape(OPENING), text)]
    for at in starts[0], starts[len(starts) // 2], starts[-1]:
        line = text.count("\n", 0, at)
        for count in range(len(TYPED) + 1):
            timed("diagnostics", client.change, f"{text[:at]}{TYPED[:count]}\n  {text[at:]}")
            if TYPED[:count].endswith((".", "(", ";")):
                for what, column in ("completion", 2 + count), ("hover", 3):
                    place = {"line": line, "character": column}
                    params = {"textDocument": {"uri": URI}, "position": place}
                    assert timed(what, client.ask, f"textDocument/{what}", params) is not None
        client.change(text)
    print(f"{name}: {text.count(chr(10)):,} lines, {len(text) // 1000} kB")
    high = {what: sorted(each)[len(each) * 95 // 100] for what, each in times.items()}
    for what, each in times.items():
        figures = (
            f"median {statistics.median(each):4.0f}   95% {high[what]:4.0f}   most {max(each):4.0f}"
        )
        print(f"  {what:12} {figures} ms   ({len(each)} times)")
    return high["diagnostics"] <= TARGET


def is_quick(name: str) -> bool:
    command = [sys.executable, "-m", "frontend", "lsp"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        client = Client(server)
        client.ask("initialize", {"capabilities": {}})
        return measure(name, client)


if __name__ == "__main__":
    missed = [name for name in sys.argv[1:] or FILES if not is_quick(name)]
    sys.exit(f"missed: {', '.join(missed)}" if missed else 0)
