"""`plumb run --each` with one scripted agent: microseconds of CPU for each input, less start-up.

With the argument 1, a function measures the commit that the targets are set against.
"""

from __future__ import annotations

import resource
import subprocess
import sys
from collections.abc import Callable
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

from . import work
from .processes import HERE, timed

BASELINE = "913a5b0"
INPUTS = 2000
RUN = "run", "programs/chat.plumb", "--each", "--script", "programs/echo.json"
# Runs the code in the folder that is its first argument.
MAIN = "import sys; sys.path.insert(0, sys.argv.pop(1)); from frontend.cli import main; main()"


@cache
def baseline() -> TemporaryDirectory[str]:
    folder = TemporaryDirectory()
    archive = subprocess.check_output(["git", "archive", BASELINE], cwd=HERE.parent.parent)
    subprocess.run(["tar", "-x", "-C", folder.name], input=archive, check=True)
    return folder


def cpu_seconds(is_baseline: int, arguments: tuple[str, ...], count: int) -> float:
    code = baseline().name if is_baseline else str(HERE.parent.parent)
    lines = "".join(f'"{message}"\n' for message in work.messages(count)).encode()
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    timed([sys.executable, "-c", MAIN, code, *arguments], lines, lines)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def per_input(is_baseline: int, commands: Callable[[str], list[tuple[str, ...]]]) -> float:
    """Measure the last of the commands, which are given the name of a new journal."""

    def seconds(count: int) -> float:
        with TemporaryDirectory(dir=work.DISK) as folder:
            journal = str(Path(folder, "journal"))
            return [cpu_seconds(is_baseline, each, count) for each in commands(journal)][-1]

    start_up = min(seconds(1), seconds(1))  # the first may have to compile the modules
    return (seconds(INPUTS + 1) - start_up) / INPUTS * 1e6


def scripted(is_baseline: int = 0) -> float:
    return per_input(is_baseline, lambda journal: [RUN])


def journalled(is_baseline: int = 0) -> float:
    return per_input(is_baseline, lambda journal: [(*RUN, "--journal", journal)])


def replayed(is_baseline: int = 0) -> float:
    return per_input(is_baseline, lambda name: [(*RUN, "--journal", name), ("replay", name)])
