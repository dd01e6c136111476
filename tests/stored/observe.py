"""What a user sees of a stored file. The recording and the tests make the same observations."""

import gzip
import json
import re
import sys
from itertools import count
from pathlib import Path

import frontend
from tests.frontend.cli.harness import plumb
from tests.stored.cases import MOCK, QUESTION, STORE
from tests.support.server import Say, Server

DATA = Path(__file__).resolve().with_name("data")
PARTS = {"": ".gz", "-wal": ".wal.gz"}  # a kill leaves part of a store in its log


def write(files):
    for name, content in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(content.encode() if isinstance(content, str) else content)


def unpack(name):
    """Put a copy of the store in the current folder."""
    for part, suffix in PARTS.items():
        if (packed := DATA / f"{name}{suffix}").exists():
            Path(STORE + part).write_bytes(gzip.decompress(packed.read_bytes()))


def noted(name):
    return json.loads((DATA / f"{name}.json").read_text())


def model_server():
    """A model that thinks, uses a tool when it is told to, and never gives one answer twice."""
    serials = count(1)

    def respond(request):
        serial = next(serials)
        if told := re.search(r"Use (\w+)\.", json.dumps(request.body["messages"][-1])):
            return Say(calls=[(told[1], {"order": serial})], thinking=f"plan {serial}")
        if request.schema:
            return json.dumps({"score": serial, "note": None, "tags": ["é"]})
        return Say(f"reply {serial}", thinking=f"thought {serial}")

    return Server(respond=respond)


def read():
    """What each way of reading the store gives."""
    replayed = plumb("replay", STORE)
    outputs = range(1, len(replayed.values) + 1)
    shown = plumb("show", STORE)
    journal = frontend.Journal(STORE)
    return {
        "replay": [replayed.code, replayed.values],
        "show": [shown.code, *(" ".join(row.split()[:4]) for row in shown.out.splitlines()[1:])],
        "why": [plumb("show", STORE, "--why", n).out.splitlines() for n in outputs],
        "questions": plumb("answer", STORE).values,
        "questions in Python": journal.questions(),
    }


def _taken(name):
    """The lines of a log, which is then removed."""
    path = Path(name)
    lines = path.read_text().splitlines() if path.exists() else []
    path.unlink(missing_ok=True)
    return lines


def _call(event):
    fields = "path", "input", "message", "history", "effort", "tool_results"
    return {field: event[field] for field in fields if event.get(field) is not None}


def take(step, url, *flags):
    """Run a step. Return how it ended, and the model calls and effects that it made."""
    write(step.files)
    args = [url if arg == MOCK else arg for arg in step.args]
    if QUESTION in args:
        [question] = plumb("answer", STORE).values
        return {"exit": plumb(*(question["id"] if a == QUESTION else a for a in args)).code}
    try:
        result = plumb(*args, *flags, "--trace", "trace", stdin=step.stdin)
    finally:
        sys.modules.pop("stored_shop", None)
    print(result.err)  # for a failing test to show
    events = map(json.loads, _taken("trace"))
    # A racer may lose before it has made its call.
    calls = [e for e in events if e["event"] == "call" and e["agent"] != "loser"]
    calls.sort(key=lambda call: call["path"])
    return {
        "exit": result.code,
        "outputs": result.values,
        "calls": [*map(_call, calls)],
        "other models": [call["model"] for call in calls if call["model"] == "other"],
        "effects": sorted(_taken("effects")),
    }


def go_on(case):
    """What the next steps do and send to a model, and what the store then replays."""
    with model_server() as server:
        steps = [take(step, server.url) for step in case.then]
    replayed = plumb("replay", STORE)
    return {
        "steps": steps,
        "sent": [request.body["messages"] for request in server.requests],
        "refused": server.refusals,
        "replay": [replayed.code, replayed.values],
    }
