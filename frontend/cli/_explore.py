"""`plumb explore`."""

from __future__ import annotations

import json
import shlex
import sys
from typing import TYPE_CHECKING

import click

from kernel._types import Json, to_url, with_files

from .._compiler import Files
from .._runtime import Compiled
from ._options import choice_options, flags_of
from ._report import Exit, say_warnings
from ._stdio import say

if TYPE_CHECKING:
    from .._tools.explore import Result

_SCRIPT_FILE = "explored.json"


@click.command()
@click.argument("path", metavar="PROGRAM")
@click.option(
    "--runs",
    metavar="N",
    type=click.IntRange(min=1),
    default=200,
    help="How many runs to make, or more if its constants need more. Default: 200.",
)
@click.option("--seed", metavar="N", type=int, default=0, help="Make other choices. Default: 0.")
@choice_options
def explore(path: str, files: Files, runs: int, seed: int) -> None:
    """Look for stuck values and failures, with made-up inputs and replies."""
    from .._tools.explore import explore as find_faults

    program = Compiled.load(path, files)
    say_warnings(program)
    name = f"./{path}" if path.startswith("-") else path
    command = shlex.join(["plumb", "run", name, *flags_of(files.choices)])
    found = find_faults(program, runs, seed)
    if found.fault is not None:
        say(f"error: {found.fault.message}\n{_evidence(found.fault, command)}")
        sys.exit(Exit.FAILED)
    for result in found.warnings:
        say(f"warning: {_complaint(result)}\n{_evidence(result, command)}", end="\n\n")
    say(f"No fault in {found.runs} runs.")


def _complaint(result: Result) -> str:
    lost = "" if result.outputs else "an input gives no output, as "
    if result.ending == "budget":
        return f"{lost}a loop uses up the budget: {result.message}"
    if result.ending == "runaway":
        return f"{lost}a loop was stopped after {result.steps} steps, and may never end"
    if (inputs := len(result.trial.inputs)) == 1:
        return "an input gives no output"
    return f"an input gives no output: {inputs} went in, and {result.outputs} came out"


def _evidence(result: Result, command: str) -> str:
    trial = result.trial
    inputs, script = [*map(_as_json, trial.inputs)], _as_json(trial.script())
    lines = [f"seed:   {trial.seed}", *(f"input:  {i}" for i in inputs), f"script: {script}"]
    if results := trial.script(of_python=True):
        lines += [
            f"python: {_as_json(results)}",
            "These results of Python stages are made up. The real ones may not show it.",
        ]
    lines += [
        "To see it again:",
        f"  {_print([script])} > {_SCRIPT_FILE}",
        f"  {_print(inputs)} | {command} --seed {trial.seed} --script {_SCRIPT_FILE}",
    ]
    return "\n".join(f"  {line}" for line in lines)


def _print(lines: list[str]) -> str:
    return shlex.join(["printf", r"%s\n", *lines])  # some shells' `echo` would read backslashes


def _as_json(value: Json) -> str:
    return json.dumps(with_files(value, to_url), ensure_ascii=False)
