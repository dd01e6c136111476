"""Whole processes, from start to exit, in milliseconds."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from tempfile import TemporaryFile

from .work import expect

HERE = Path(__file__).parent
PLUMB = str(Path(sys.executable).with_name("plumb"))
LINES = 1_000_000
JQ = "select(.ok) | {id, service, over: (.ms - 250)} | select(.over > 0)"
# Every side runs as it does by default: with buffered output, and cached bytecode.
UNSET = "PYTHONUNBUFFERED", "PYTHONDONTWRITEBYTECODE"


def timed(command: list[str], given: bytes, wanted: bytes | None) -> float:
    """Input and output are files, so that this process takes no time from the one it measures."""
    environment = {name: value for name, value in os.environ.items() if name not in UNSET}
    with TemporaryFile() as stdin, TemporaryFile() as stdout, TemporaryFile() as stderr:
        stdin.write(given)
        stdin.seek(0)
        start = time.perf_counter()
        code = subprocess.call(
            command, stdin=stdin, stdout=stdout, stderr=stderr, cwd=HERE, env=environment
        )
        seconds = time.perf_counter() - start
        stdout.seek(0)
        stderr.seek(0)
        if code:
            raise RuntimeError(f"{command} exits with {code}: {stderr.read().decode()}")
        if wanted is not None:
            expect(stdout.read(), wanted)
    return seconds * 1e3


@cache
def events() -> tuple[bytes, bytes]:
    """The input, and the output: each filter passes about three lines in four."""
    given, wanted = [], []
    for n in range(LINES):
        head, ok, ms = f'{{"id":{n},"service":"api-{n % 17}",', n % 4 != 0, n * 7919 % 1000
        given.append(f'{head}"ok":{"true" if ok else "false"},"ms":{ms}}}\n')
        if ok and ms > 250:
            wanted.append(f'{head}"over":{ms - 250}}}\n')
    return "".join(given).encode(), "".join(wanted).encode()


def lines() -> float:
    return timed([PLUMB, "run", "programs/lines.plumb"], *events())


def jq() -> float:
    return timed(["jq", "-c", JQ], *events())


def json_loop() -> float:
    return timed([sys.executable, "json_loop.py"], *events())


def start_up(command: list[str], given: bytes = b"", wanted: bytes | None = None) -> float:
    return statistics.median(timed(command, given, wanted) for _ in range(3))


def import_trio() -> float:
    return start_up([sys.executable, "-c", "import trio"])


def check() -> float:
    return start_up([PLUMB, "check", "programs/review.plumb"])


def scripted() -> float:
    command = [PLUMB, "run", "programs/review.plumb", "--script", "programs/review.json"]
    return start_up(command, b'"a brief"\n', b'"third"\n')
