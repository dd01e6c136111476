"""The peak memory of `plumb run --each`, for 5,000 and 50,000 inputs.

`python benchmarks/batch_memory.py` exits with 1 if the two differ by more than 20%.
"""

from __future__ import annotations

import os
import subprocess
import sys
import tempfile
from pathlib import Path

SIZES = 5_000, 50_000


def measure(count: int, flags: list[str]) -> float:
    """In MiB, for a scripted agent that echoes 100 bytes."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (folder / "p.plumb").write_text("let main : !string -> !string = agent { ... }")
        (folder / "script.json").write_text('{"main": ["$echo"]}')
        with (folder / "in").open("w+") as inputs, (folder / "out").open("w") as outputs:
            inputs.writelines(f'"{number:0100}"\n' for number in range(count))
            inputs.seek(0)
            command = "-m frontend run p.plumb --each --script script.json"
            argv = [sys.executable, *command.split(), *flags]
            with subprocess.Popen(argv, stdin=inputs, stdout=outputs, cwd=folder) as process:
                _, status, usage = os.wait4(process.pid, 0)
        with (folder / "in").open() as inputs, (folder / "out").open() as outputs:
            if status or any(a != b for a, b in zip(inputs, outputs, strict=True)):
                sys.exit("the run gave a wrong result")
    return usage.ru_maxrss / (1 << 20 if sys.platform == "darwin" else 1 << 10)


def main() -> int:
    worst = 0.0
    print("| Flags | 5,000 inputs | 50,000 inputs | Growth |\n|---|---|---|---|")
    for flags in [], ["--journal", "j"]:
        few, many = (measure(count, flags) for count in SIZES)
        label = " ".join(["--each", *flags[:1]])
        print(f"| `{label}` | {few:.1f} MiB | {many:.1f} MiB | {many / few - 1:.0%} |", flush=True)
        worst = max(worst, many / few - 1)
    return int(worst > 0.2)


if __name__ == "__main__":
    sys.exit(main())
