"""Measure every row, or those named. A full run rewrites the figures in docs/performance.md."""

from __future__ import annotations

import argparse
import json
import os
import platform
import re
import shutil
import sqlite3
import subprocess
import sys
from contextlib import ExitStack
from importlib.metadata import distributions, version
from pathlib import Path

from . import report
from .report import Samples
from .rows import ROWS, Row, is_ours

HERE = Path(__file__).parent
ROOT = HERE.parent.parent
PEERS = ROOT / ".venv-bench"


def start(side: str) -> subprocess.Popen[str]:
    """Each side has its own process, so none pays to collect another's objects."""
    python = PEERS / "bin/python" if side.startswith("peers.") else sys.executable
    command = [python, "-m", "benchmarks.speed.sample"]
    pipe = subprocess.PIPE
    return subprocess.Popen(command, stdin=pipe, stdout=pipe, text=True, cwd=ROOT)


def ask(worker: subprocess.Popen[str], side: str) -> float:
    assert worker.stdin and worker.stdout
    print(side, file=worker.stdin, flush=True)
    return float(worker.stdout.readline() or sys.exit(f"{side} failed"))


def measure(row: Row, sides: list[str], repeats: int) -> Samples:
    """The sides take turns, in an order that reverses from one repeat to the next."""
    samples: Samples = {side: [] for side in sides}
    workers: dict[str, subprocess.Popen[str]] = {}
    with ExitStack() as stack:
        for repeat in range(repeats):
            for side in reversed(sides) if repeat % 2 else sides:
                if row.fresh or side not in workers:
                    workers[side] = stack.enter_context(start(row.sides[side]))
                samples[side].append(ask(workers[side], row.sides[side]))
    return samples


def hardware() -> str:
    info = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.*)", info.read_text()) if info.exists() else None
    processor = model[1] if model else platform.machine()
    return f"{processor}, {os.cpu_count()} cores, {platform.system()}"


def versions() -> dict[str, str]:
    wanted = re.findall(r"^[\w-]+", (HERE / "peers/requirements.txt").read_text(), re.MULTILINE)
    folders = [str(folder) for folder in PEERS.glob("lib/*/site-packages")]
    peers = {name: next(iter(distributions(name=name, path=folders))).version for name in wanted}
    if peers["trio"] != version("trio"):
        sys.exit(f"the two sides need one trio: {PEERS}/bin/pip install trio=={version('trio')}")
    return {
        "Python": platform.python_version(),
        "SQLite": sqlite3.sqlite_version,
        "jq": subprocess.check_output(["jq", "--version"], text=True).strip().removeprefix("jq-"),
        **{name: version(name) for name in ("plumb-kernel", "anyio", "anthropic", "openai")},
        **peers,
    }


def publish(results: dict[str, Samples], software: dict[str, str]) -> None:
    record = {"hardware": hardware(), "versions": software, "samples": results}
    (HERE / "results.json").write_text(json.dumps(record, indent=1) + "\n")
    (ROOT / "docs/performance.svg").write_text(report.chart(results), "utf-8")
    listed = ", ".join(f"{name} {number}" for name, number in software.items())
    section = f"{report.table(results)}\n\nHardware: {hardware()}. Versions: {listed}."
    page, opening, closing = ROOT / "docs/performance.md", "<!-- results -->", "<!-- /results -->"
    text = page.read_text("utf-8")
    before, after = text[: text.index(opening)], text[text.index(closing) :]
    page.write_text(f"{before}{opening}\n\n{section}\n\n{after}", "utf-8")


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.speed", description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help=", ".join(ROWS))
    parser.add_argument("--ours", action="store_true", help="leave out the peers")
    parser.add_argument("--repeats", type=int, metavar="N", help="samples of each side")
    args = parser.parse_args()
    if unknown := set(args.rows) - ROWS.keys():
        parser.error(f"there is no row {min(unknown)!r}; the rows are {', '.join(ROWS)}")
    if args.repeats is not None and args.repeats < 1:
        parser.error("--repeats must be 1 or more")
    plan = {
        name: [side for side in ROWS[name].sides if not args.ours or is_ours(ROWS[name], side)]
        for name in args.rows or ROWS
    }
    needed = [ROWS[name].sides[side] for name, sides in plan.items() for side in sides]
    if any(side.startswith("peers.") for side in needed) and not PEERS.exists():
        parser.error("the peers are not installed: run `make bench`, or add --ours")
    if "processes.jq" in needed and not shutil.which("jq"):
        parser.error("the row `lines` needs jq: install it, or name other rows")
    software = None if args.rows or args.ours else versions()

    results = {}
    for name, sides in plan.items():
        results[name] = measure(ROWS[name], sides, args.repeats or ROWS[name].repeats)
        print(f"{name:10}{report.medians(name, results[name])}", flush=True)
    print(f"\n{report.table(results)}")
    if software is not None:
        publish(results, software)


if __name__ == "__main__":
    main()
