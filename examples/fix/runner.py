"""Runs each test in a process of its own, so that a crash or an endless loop fails only that."""

import subprocess
import sys
from typing import Any


def run_tests(task: dict[str, Any]) -> dict[str, Any]:
    faults = {test: _fault(f"{task['code']}\n{test}") for test in task["tests"]}
    return task | {"failures": [f"{test}: {fault}" for test, fault in faults.items() if fault]}


def _fault(source: str) -> str | None:
    command = [sys.executable, "-I", "-S", "-"]
    try:
        result = subprocess.run(command, input=source, capture_output=True, text=True, timeout=10)
    except subprocess.TimeoutExpired:
        return "no end within 10 s"
    if result.returncode == 0:
        return None
    return result.stderr.strip().rpartition("\n")[2] or f"exit {result.returncode}"
