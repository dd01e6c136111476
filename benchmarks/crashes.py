"""Kill `plumb run --journal` with SIGKILL at random points, and resume it.

`python -m benchmarks.crashes [KILLS]` exits with 1 unless every resumed run gives a correct result
that starts with what had been printed, and asks the loopback server for no recorded call again.
"""

from __future__ import annotations

import json
import multiprocessing
import os
import random
import shutil
import sqlite3
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from frontend.cli import main as plumb
from tests.support.server import Request, Say, Server

INPUTS = [f"v{number}" for number in range(5)]
AGENTS = """
let a : !string -> !string = agent { prompt: "a" }
let b : !string -> !string = agent { prompt: "b" }
let slow : !string -> !string = agent { prompt: "slow" }
let ask : {text: string} -> string = tool { process: helper, description: "Asks." }
let helper : !{text: string} -> !string = plumb(i, o) { i ; map(text) ; a ; o }
let user : !string -> !string = agent { prompt: "user", tools: [ask] }
"""

# By name: the wiring, the fewest requests that it makes, and a test of its outputs.
PROGRAMS: dict[str, tuple[str, int, Callable[[list[Any]], bool]]] = {
    "parallel branches": (
        "(a * b * slow) ; merge",
        15,
        lambda out: sorted(out) == [f"{v} {name}" for v in INPUTS for name in ("a", "b", "slow")],
    ),
    "a half-full barrier": (
        "(a * slow) ; barrier",
        10,
        lambda out: out == [[f"{v} a", f"{v} slow"] for v in INPUTS],
    ),
    "tools": ("user", 20, lambda out: out == [f"{v}.0 a, {v}.1 a" for v in INPUTS]),
    "a race": ("race(a, b) ; slow", 10, lambda out: [text.split()[0] for text in out] == INPUTS),
    "a lossy buffer": (
        "a ; buffer(newest: 1) ; slow",
        6,
        lambda out: out == sorted(set(out)) and out[-1] == "v4 a slow",
    ),
}

# Forked from a process that has done the slow imports, so that the time goes on the runs.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(["frontend.cli._run", "openai.resources.chat"])


def identify(request: Request) -> tuple[str, str, int]:
    """The agent, its input, and the step of its turn."""
    system, *messages = request.body["messages"]
    text = next(m["content"] for m in reversed(messages) if m["role"] == "user")
    return system["content"].split()[0], text, int(messages[-1]["role"] == "tool")


def respond(request: Request) -> Say:
    agent, text, step = identify(request)
    time.sleep(random.uniform(0, 0.06 if agent == "slow" else 0.015))
    if step:
        return Say(", ".join(message["content"] for message in request.body["messages"][-2:]))
    if agent == "user":
        return Say(calls=tuple(("ask", {"text": f"{text}.{n}"}) for n in range(2)))
    return Say(f"{text} {agent}")


def run_in(folder: Path, url: str) -> None:
    os.chdir(folder)
    os.environ["OPENAI_API_KEY"] = "dummy"
    for descriptor, name in enumerate(["in", "out", "err"]):
        os.dup2(
            os.open(name, os.O_RDWR | os.O_CREAT | (os.O_TRUNC if descriptor else 0)), descriptor
        )
    plumb(f"run p.plumb --journal j --provider openai --model m --endpoint {url}".split())


def start(folder: Path, server: Server) -> BaseProcess:
    process = _processes.Process(target=run_in, args=(folder, server.url), daemon=True)
    process.start()
    return process


def printed(folder: Path) -> list[Any]:
    return [json.loads(line) for line in (folder / "out").read_text().split("\n")[:-1]]


def recorded(folder: Path) -> set[tuple[str, str, int]]:
    """Read from a copy, so that it is the resumed run that recovers the file."""
    for file in folder.glob("j*"):
        shutil.copy(file, folder / f"copy-{file.name}")
    with closing(sqlite3.connect(folder / "copy-j")) as journal:
        if not journal.execute("SELECT * FROM sqlite_master").fetchall():
            return set()
        rows = journal.execute("SELECT name, request FROM calls WHERE status = 'done'").fetchall()
    requests = [(name, json.loads(request)) for name, request in rows]
    return {(name, request["input"], request.get("step", 0)) for name, request in requests}


def crash(name: str, folder: Path, chance: random.Random) -> Counter[str]:
    wiring, requests, is_correct = PROGRAMS[name]
    main = f"let main : !string -> !json = plumb(i, o) {{ i ; {wiring} ; o }}"
    (folder / "p.plumb").write_text(AGENTS + main)
    (folder / "in").write_text("".join(f'"{text}"\n' for text in INPUTS))
    (folder / "out").touch()
    with Server(respond=respond) as server:  # type: ignore[no-untyped-call]
        process, count = start(folder, server), chance.randint(0, requests)
        server.wait_until(lambda: len(server.requests) >= count)
        process.join(chance.uniform(0, 0.02 if count else 0.1))
        process.kill()
        process.join()
    if process.exitcode == 0:
        return Counter()
    shown, done = printed(folder), recorded(folder)
    with Server(respond=respond) as server:  # type: ignore[no-untyped-call]
        resumed = start(folder, server)
        resumed.join(60)
        resumed.kill()
    outputs = printed(folder)
    is_good = resumed.exitcode == 0 and is_correct(outputs) and outputs[: len(shown)] == shown
    if not is_good:
        print(name, shown, outputs, (folder / "err").read_text(), file=sys.stderr)
    return Counter(
        kills=1,
        wrong=not is_good or bool(server.refusals),
        recorded=len(done),
        repeated=len(done.intersection(map(identify, server.requests))),
    )


def main(kills: int) -> int:
    chance, faults = random.Random(0), 0
    print("| Program | Kills | Wrong results | Calls recorded | Of those, repeated |")
    print("|---|---|---|---|---|")
    for name in PROGRAMS:
        totals: Counter[str] = Counter()
        while totals["kills"] < kills / len(PROGRAMS):  # a run that ended first does not count
            with tempfile.TemporaryDirectory() as folder:
                totals.update(crash(name, Path(folder), chance))
        columns = (int(totals[key]) for key in ("kills", "wrong", "recorded", "repeated"))
        print("|", " | ".join([name, *map(str, columns)]), "|", flush=True)
        faults += totals["wrong"] + totals["repeated"]
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 200))
