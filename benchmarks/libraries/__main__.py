"""Prints the table of real bugs in docs/performance.md.

python -m benchmarks.libraries [LIBRARY ...]
"""

import json
import math
import os
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .cases import CASES, Case
from .sample import Finding

ROOT = Path(__file__).parents[2]
RELEASES = ROOT / ".venv-libraries"
SEEDS = 3
RUNS = 200
HEADINGS = ["Old, fixed", "Bug", "Simulator", "trio", "Paused trio", "Simulator, on the fix"]


def install(requirement: str) -> Path:
    """One release in a folder of its own, without dependencies, so that trio stays ours."""
    folder = RELEASES / requirement.replace("==", "-")
    if not folder.exists():
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "--no-deps", "--target", folder, requirement], check=True)
    return folder


def search(case: Case, version: str, way: str) -> list[Finding]:
    folders = [install(release) for release in (f"{case.library}=={version}", *case.needs)]
    sample = [sys.executable, "-m", "benchmarks.libraries.sample", case.driver]
    log = RELEASES / f"{case.library}-{version}-{way}.log"
    with log.open("w") as reports:
        done = subprocess.run(
            [*sample, way, str(SEEDS), str(RUNS)],
            cwd=ROOT,
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(str, folders))},
            stdout=subprocess.PIPE,
            stderr=reports,
        )
    if done.returncode:
        sys.exit(f"{case.driver} could not be measured: see {log}")
    findings: list[Finding] = json.loads(done.stdout)
    return findings


def cell(findings: list[Finding]) -> str:
    errors = ", ".join(sorted({error for _, error in findings if error}))
    found = sum(runs is not None for runs, _ in findings)
    if not found:
        return errors or "none"
    median = statistics.median(runs or math.inf for runs, _ in findings)
    share = f", {found} of {len(findings)}" if found < len(findings) else ""
    return f"{median if median <= RUNS else f'over {RUNS}'}{share} (`{errors}`)"


def row(case: Case) -> str:
    cells = [
        f"{case.library} {case.old}, {case.fixed}",
        f"[{case.bug}](https://github.com/{case.source})",
        *(cell(search(case, case.old, way)) for way in ("simulated", "plain", "paused")),
        cell(search(case, case.fixed, "simulated")),
    ]
    return f"| {' | '.join(cells)} |"


def main(libraries: list[str]) -> None:
    known = {case.library for case in CASES}
    if unknown := set(libraries) - known:
        sys.exit(
            f"no case for {', '.join(sorted(unknown))}: choose from {', '.join(sorted(known))}"
        )
    cases = [case for case in CASES if case.library in (libraries or known)]
    for case in cases:
        for release in (
            f"{case.library}=={case.old}",
            f"{case.library}=={case.fixed}",
            *case.needs,
        ):
            install(release)
    print(f"| {' | '.join(HEADINGS)} |\n{'|---' * len(HEADINGS)}|")
    with ThreadPoolExecutor(4) as pool:  # real runs mostly sleep
        for line in pool.map(row, cases):
            print(line, flush=True)


if __name__ == "__main__":
    main(sys.argv[1:])
