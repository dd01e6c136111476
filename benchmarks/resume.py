"""The time that it takes to resume and to read the journal of a finished batch.

`python benchmarks/resume.py [INPUTS [CHECKOUT]]` gives processor seconds, start-up included, for a
quarter of the inputs and for all. With CHECKOUT it also measures the code in that folder.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

PROGRAM = """
let a : !string -> !string = agent { ... }
let b : !string -> !string = agent { ... }
let main : !string -> !string = plumb(i, o) { i ; a ; b ; o }
"""
RUN = "run p.plumb --each --script script.json --journal j"


def seconds(command: str, folder: Path, checkout: Path) -> float:
    argv = [sys.executable, "-m", "frontend", *command.split()]
    env = os.environ | {"PYTHONPATH": str(checkout)}
    with (
        (folder / "in").open() as inputs,
        (folder / "out").open("w") as outputs,
        subprocess.Popen(argv, stdin=inputs, stdout=outputs, cwd=folder, env=env) as process,
    ):
        _, status, usage = os.wait4(process.pid, 0)
    is_right = command.startswith("show") or (
        (folder / "out").read_bytes() == (folder / "in").read_bytes()
    )
    if status or not is_right:
        sys.exit(f"`plumb {command}` gave a wrong result")
    return usage.ru_utime + usage.ru_stime


def measure(count: int, checkout: Path) -> dict[str, float]:
    commands = {
        "the first run": RUN,
        "its resume": RUN,
        "the same with `--max-tokens`": f"{RUN} --max-tokens {10**12}",
        "`replay`": "replay j",
        "`show`": "show j",
        "`show --why`, the last output": f"show j --why {count}",
        "`show --html`": "show j --html page.html",
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "p.plumb").write_text(PROGRAM)
        (folder / "script.json").write_text('{"a": ["$echo"], "b": ["$echo"]}')
        (folder / "in").write_text("".join(f'"{number:0100}"\n' for number in range(count)))
        return {label: seconds(command, folder, checkout) for label, command in commands.items()}


def main(count: int, other: Path | None) -> None:
    here = Path(__file__).resolve().parents[1]
    columns = {f"{size:,} inputs": measure(size, here) for size in (count // 4, count)}
    if other is not None:
        columns[f"{count:,}, in {other.name}"] = measure(count, other)
    print("|", " | ".join(["Command", *columns]), "|")
    print("|---" * (len(columns) + 1) + "|")
    for label in next(iter(columns.values())):
        print("|", " | ".join([label, *(f"{c[label]:.2f} s" for c in columns.values())]), "|")


if __name__ == "__main__":
    given = sys.argv[1:]
    main(int(given[0]) if given else 10_000, Path(given[1]).resolve() if given[1:] else None)
