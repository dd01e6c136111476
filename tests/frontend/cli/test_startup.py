"""Start-up time is mostly imports, so each command is held to the modules that it needs."""

import subprocess
import sys
from pathlib import Path

import pytest

import frontend
import kernel.agents.llm
import kernel.net

REVIEW = Path(__file__).parents[3] / "examples" / "review"
SCRIPTED = "--text", "--input-file", "input.txt", "--script", "script.json"

LIBRARIES = {"anthropic", "genai_prices", "mcp", "openai", "rich", "sqlite3"}
FEATURES = {"frontend._tools.explore", "frontend._tools.picture", "kernel.journal", "kernel.sim"}
LISTING = """
import atexit, sys
atexit.register(lambda: print(*sys.modules, file=sys.stderr))
from frontend.cli import main
main()
"""


def imported_by(*args):
    command = sys.executable, "-c", LISTING, *args
    done = subprocess.run(command, cwd=REVIEW, capture_output=True, text=True, check=True)
    modules = set(done.stderr.split())
    assert "frontend._compiler.syntax.parser" in modules
    return modules


def test_a_check_imports_nothing_that_runs_a_program():
    unneeded = LIBRARIES | FEATURES | {"kernel.agents", "kernel.door", "kernel.net"}
    assert not unneeded & imported_by("check", "review.plumb")


def test_a_scripted_run_imports_no_protocol_and_no_other_feature():
    protocols = {f"kernel._providers.{name}" for name in ("endpoint", "encoding")}
    unused = {"kernel.agents._meeting", "kernel.agents._seat", "kernel.net._nested"}
    unneeded = LIBRARIES | FEATURES | protocols | unused
    assert not unneeded & imported_by("run", "review.plumb", *SCRIPTED)


@pytest.mark.parametrize("package", [frontend, kernel.agents, kernel.agents.llm, kernel.net])
def test_names_that_are_imported_late_behave_like_any_other(package):
    assert set(package.__all__) <= set(dir(package))
    assert [getattr(package, name).__name__ for name in package.__all__] == package.__all__
    assert not hasattr(package, "misspelled")
