"""Kill `plumb run --journal` with SIGKILL at random points, under a budget, and resume it.

`python -m benchmarks.crashes [KILLS]` exits with 1 unless every run ends with a correct result
that keeps what had been printed, asks the loopback server for no recorded call again, is never
billed past its budget, and repeats no effect unless an earlier resume has said that it would.
"""

from __future__ import annotations

import json
import multiprocessing
import os
import random
import re
import shutil
import sqlite3
import sys
import tempfile
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any

import attrs

import frontend
from frontend.cli import main as plumb
from tests.support.server import Request, Say, Server

from .crash_programs import INPUTS, PROGRAMS, Program, identify, respond

TOKENS = 65  # what the server bills for any request, even if its client has gone
KILLS_PER_RUN = 3
KILLED, FAILED, AT_A_LIMIT, WAITING = -9, 3, 4, 5
FAULTS = "wrong", "repeated", "overspent", "twice"
INTERRUPTED = re.compile(r"^warning: .*(may have run|keyed: repeating)", re.MULTILINE)
NAMED = re.compile(r'on "(.*)" was interrupted, and may have run; the next resume repeats it')
COLUMNS = {
    "kills": "Kills",
    "wrong": "Wrong results",
    "recorded": "Calls recorded",
    "repeated": "Of those, repeated",
    "stops": "Stops at a budget",
    "overspent": "Budgets passed",
    "interrupted": "Effects interrupted",
    "twice": "Effects repeated",
}

# Forked from a process that has done the slow imports, so that the time goes on the runs.
_processes = multiprocessing.get_context("forkserver")
_processes.set_forkserver_preload(
    [
        "benchmarks.crash_programs",
        "frontend.cli._run",
        "frontend._runtime.assembly",
        "frontend._runtime.journal.replay",
        "openai.resources.chat",
        "trio.testing",
    ]
)
# `start` polls every child. If two threads read one exit code at once, one of them gets 255.
_reaping = threading.Lock()


def run_in(folder: Path, flags: str, *, answers: bool) -> None:
    os.setsid()  # with no terminal, a question ends the run
    os.chdir(folder)
    os.environ["OPENAI_API_KEY"] = "dummy"
    for descriptor, name in enumerate(["in", "out", "err"]):
        os.dup2(os.open(name, os.O_RDWR), descriptor)
    if answers:
        for question in (journal := frontend.Journal("j")).questions():
            journal.answer(question["id"], f"{question['value']} yes")
    plumb(f"run p.plumb --journal j --provider openai --model m {flags}".split())


def recorded(folder: Path) -> set[tuple[str, str, int]]:
    """Read from a copy, so that it is the resumed run that recovers the file."""
    with tempfile.TemporaryDirectory(dir=folder) as copy:
        for file in folder.glob("j*"):
            shutil.copy(file, copy)
        with closing(sqlite3.connect(Path(copy, "j"))) as journal:
            if not journal.execute("SELECT * FROM sqlite_master").fetchall():
                return set()
            sql = "SELECT name, request FROM calls WHERE status = 'done' AND kind = 'model'"
            requests = [(name, json.loads(request)) for name, request in journal.execute(sql)]
    return {(name, request["input"], request.get("step", 0)) for name, request in requests}


class Trial:
    """One journal, and the processes that it takes to finish its run."""

    def __init__(self, program: Program, folder: Path, chance: random.Random) -> None:
        self.program, self.folder, self.chance = program, folder, chance
        self.server = Server(respond=self._respond)  # type: ignore[no-untyped-call]
        self.totals: Counter[str] = Counter()
        self._fatal = -1  # the number of the request after which the process is killed
        self._alarm, self._ring = multiprocessing.Pipe(duplex=False)
        (folder / "p.plumb").write_text(program.source)
        (folder / "effects").touch()
        (folder / "in").write_text("".join(f'"{text}"\n' for text in INPUTS))

    def _respond(self, request: Request) -> Say:
        if 0 <= self._fatal <= len(self.server.requests):
            self._ring.send(None)
        return respond(request)

    def _live(self, flags: str, *, dies: bool, answers: bool) -> int | None:
        """Run one process, and return its exit code, or `None` if it hangs."""
        for name in "out", "err":
            (self.folder / name).write_text("")
        while self._alarm.poll():
            self._alarm.recv()
        count = self.chance.randint(0, self.program.requests * 2 // 3)
        self._fatal = len(self.server.requests) + count if dies else -1
        flags += f" --endpoint {self.server.url}" + " --each --jobs 3" * self.program.each
        process = _processes.Process(
            target=run_in, args=(self.folder, flags), kwargs={"answers": answers}, daemon=True
        )
        with _reaping:
            process.start()
        ends: list[Any] = [process.sentinel, *[self._alarm] * dies]
        has_hung = not (dies and count == 0) and not wait(ends, 60)
        if dies:
            wait([process.sentinel], self.chance.uniform(0, 0.02 if count else 0.1))
        with _reaping:
            if process.is_alive():
                process.kill()
            process.join()
        return None if has_hung else process.exitcode

    def run(self, kills: int) -> Counter[str]:
        """Go on to the end. The budget is tight until it stops the run, and is then raised."""
        totals, requests = self.totals, self.server.requests
        flag, price = self.chance.choice([("--max-calls", 1), ("--max-tokens", TOKENS)])
        limit = price * self.chance.randint(self.program.requests // 2, self.program.requests * 2)
        lives: list[Life] = []
        has_asked = False
        named: Counter[str] = Counter()
        with self.server, self._alarm, self._ring:
            while len(lives) < 30:
                dies = totals["kills"] < kills
                code = self._live(f"{flag} {limit}", dies=dies, answers=has_asked)
                printed = (self.folder / "out").read_text().split("\n")[:-1]
                done = recorded(self.folder)
                lives.append(Life([*map(json.loads, printed)], done, len(requests)))
                totals["overspent"] |= len(requests) * price > limit
                said = (self.folder / "err").read_text()
                named.update(NAMED.findall(said))
                totals["interrupted"] += len(INTERRUPTED.findall(said))
                if code == KILLED:
                    totals.update(kills=1, recorded=len(done))
                elif code == AT_A_LIMIT:
                    totals["stops"] += 1
                    limit *= 1000
                elif code == WAITING:
                    has_asked = True
                elif not (code == FAILED and NAMED.search(said)):
                    break
            self._fatal = -1
        for life in lives:
            totals["repeated"] += len(life.done & {*map(identify, requests[life.requests :])})
        effects = Counter((self.folder / "effects").read_text().splitlines())
        totals["twice"] = (effects - Counter(set(effects)) - named).total()
        outputs = lives[-1].printed
        is_good = code == 0 and self.program.is_correct(outputs) and not self.server.refusals
        totals["wrong"] = not (is_good and all(self._keeps(outputs, life) for life in lives))
        if any(totals[fault] for fault in FAULTS):
            story = self.program.wiring, code, flag, totals, [life.printed for life in lives]
            print(*story, (self.folder / "err").read_text(), file=sys.stderr)
        return totals

    def _keeps(self, outputs: list[Any], life: Life) -> bool:
        if self.program.each:  # an input that was held up prints later, in its own place
            return [output for output in outputs if output in life.printed] == life.printed
        return outputs[: len(life.printed)] == life.printed


@attrs.frozen
class Life:
    """How things stood when one process had ended."""

    printed: list[Any]
    done: set[tuple[str, str, int]]
    requests: int


def crash(name: str, kills: int) -> Counter[str]:
    chance = random.Random(name)
    totals: Counter[str] = Counter()
    while (left := kills - totals["kills"]) > 0:
        with tempfile.TemporaryDirectory() as folder:
            trial = Trial(PROGRAMS[name], Path(folder), chance)
            totals.update(trial.run(min(left, chance.randint(1, KILLS_PER_RUN))))
    return totals


def main(kills: int) -> int:
    print("|", " | ".join(["Program", *COLUMNS.values()]), "|")
    print("|---" * (len(COLUMNS) + 1) + "|")
    shares = [len(range(place, kills, len(PROGRAMS))) for place in range(len(PROGRAMS))]
    faults = 0
    with ThreadPoolExecutor(2) as pool:
        for name, totals in zip(PROGRAMS, pool.map(crash, PROGRAMS, shares), strict=True):
            columns = (str(int(totals[key])) for key in COLUMNS)
            print("|", " | ".join([name, *columns]), "|", flush=True)
            faults += sum(totals[fault] for fault in FAULTS)
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main(int(sys.argv[1]) if sys.argv[1:] else 2000))
