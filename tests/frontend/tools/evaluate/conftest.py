import json
from pathlib import Path

import pytest

from tests.frontend.cli.harness import plumb
from tests.support.server import Server


def said(request):
    """The system prompt, and the user's last message."""
    system, *_, last = request.body["messages"]
    return system["content"], last["content"]


class Model:
    """A loopback server, and `plumb` pointed at it."""

    def __init__(self, server):
        self.server = server
        self.options = {"provider": "openai", "model": "m", "endpoint": server.url}
        self.options["prices"] = "prices.json"
        Path("prices.json").write_text(json.dumps({"m": {"input": 1000, "output": 1000}}))
        self.answer = lambda prompt, text: f"{prompt}({text})"
        server.respond = lambda request: self.answer(*said(request))

    def plumb(self, *args, stdin=""):
        """The result, and what the server was asked for it."""
        before = len(self.server.requests)
        flags = [word for key, value in self.options.items() for word in (f"--{key}", value)]
        result = plumb(args[0], *flags, *args[1:], stdin=stdin)
        return result, [*map(said, self.server.requests[before:])]

    def run(self, source, values, *flags):
        Path("p.plumb").write_text(source)
        lines = "".join(f"{json.dumps(value)}\n" for value in values)
        return self.plumb("run", "p.plumb", *flags, stdin=lines)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def model(folder):
    with Server() as server:
        yield Model(server)
