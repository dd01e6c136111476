"""`plumb eval`."""

from __future__ import annotations

import math
from typing import Unpack

import attrs
import click
import msgspec
import trio

from kernel._doors import refuse_to_replace
from kernel._types import Opener
from kernel.errors import RunError, SettingsError

from .._compiler import Files, Written, all_graphs, ir
from .._runtime import Compiled, Options, RunSettings
from .._tools.evaluate import NO_SCORE, Cases, Evaluation, Variant, as_json, as_table
from . import _options
from ._live import cache_with_summary, open_view
from ._options import assignments, flag
from ._process import Stdout, interruptible, say_warnings
from ._sinks import Table


@click.command()
@click.argument("paths", metavar="PROGRAM...", nargs=-1, required=True)
@flag("--cases FILE...", "Rows of {input, expected}, as --inputs reads them.", required=True)
@flag("--expected FIELD", "The field of a case that holds its answer.")
@flag("--score NAME", "A process from {input, expected, outputs} to a score.")
@flag("--vary NAME=VALUE...", "The first program with another constant or `model`. Repeatable.")
@flag("--format text|json|csv", "Of the results. Default: text.")
@click.option("--min", "least", metavar="X", type=float, help="Exit 3 if a mean is under X.")
@_options.jobs_option
@_options.model_options
@_options.trace_option
@_options.reading_options
@_options.choice_options
def eval(
    paths: tuple[str, ...],
    files: Files,
    opener: Opener,
    cases: tuple[str, ...],
    expected: str | None,
    score: str | None,
    vary: tuple[str, ...],
    format: str | None,
    least: float | None,
    **options: Unpack[Options],
) -> None:
    """Score programs, and variants of one, on the same cases."""
    if least is not None and math.isnan(least):
        raise click.UsageError("--min takes a number")
    if expected in ("", "input"):
        raise click.UsageError("--expected takes the name of a field other than `input`")
    stdout = Stdout.claim()
    programs = [_load(path, files, is_alone=len(paths) == 1) for path in paths]
    say_warnings(warning for program in programs for warning in program.warnings)
    settings = RunSettings.of({**options, "each": True})
    settings = attrs.evolve(settings, records=True, script=settings.replies)

    with cache_with_summary(settings) as settings:
        variants = [Variant(program.name, program, settings) for program in programs]
        variants += (_varied(variants[0], *pair) for pair in assignments("--vary", vary))
        judge = None if score is None else Variant(score, _judge(programs[0], score), settings)
        for variant in filter(None, [*variants, judge]):
            variant.program.prepare(variant.settings)  # the user's modules may expect no event loop
        refuse_to_replace(settings.trace, "trace", cases)
        evaluation = Evaluation(variants, judge, Cases(cases, opener, expected))

        async def run() -> None:
            with interruptible():
                await evaluation.run(view.watch, view.progress)

        try:
            with open_view(settings) as view:
                trio.run(run)
        finally:
            if (results := evaluation.results) and format == "json":
                stdout.write_blocking(msgspec.json.encode(as_json(results)) + b"\n")
            elif results and format == "csv":
                with Table(stdout, of_records=True) as table:
                    for each in as_json(results)["variants"]:
                        table.add({"variant": each["name"], **case} for case in each["cases"])
            elif results:
                stdout.write_blocking(as_table(results).encode())
    means = {} if least is None else {r: _shortfall(r.mean, least) for r in results}
    if low := [f"{result.name} has {mean}" for result, mean in means.items() if mean]:
        raise RunError(f"a mean is under --min {least:g}: {', '.join(low)}")


def _shortfall(mean: float, least: float) -> str:
    """The mean in words, if too low. That of three scores of 0.7 is a rounding error under 0.7."""
    if mean == NO_SCORE:
        return "none, as a case failed"
    return f"{mean:.10g}" if mean < least and not math.isclose(mean, least) else ""


def _load(path: str, files: Files, *, is_alone: bool) -> Compiled:
    try:
        return Compiled.load(path, Files(choices=files.choices))
    except SettingsError as error:
        if is_alone or path in str(error):
            raise
        raise SettingsError(f"{path}: {error}") from None


def _varied(base: Variant, name: str, value: Written) -> Variant:
    program, label = base.program, f"{name}={value}"
    if name != "model" or name in program.graph.constants:
        return Variant(label, program.with_constants({name: value}), base.settings)
    stages = (node.stage for graph in all_graphs(program.graph) for node in graph.nodes)
    agents = (stage.settings for stage in stages if isinstance(stage, ir.Agent))
    provider = base.settings.provider
    if all(
        "model" in own or provider not in (None, own.get("provider", provider)) for own in agents
    ):
        raise SettingsError(
            f"--vary {label} would change nothing, as every agent names its model or another "
            "provider: name the model with a constant, and vary that"
        )
    # A program keeps only its last network, so each variant has a program of its own.
    return Variant(label, attrs.evolve(program), attrs.evolve(base.settings, model=str(value)))


def _judge(program: Compiled, name: str) -> Compiled:
    """One judge, from the first program, measures every variant."""
    choices = attrs.evolve(program.files.choices, main=name)
    return Compiled.load(program.name, attrs.evolve(program.files, choices=choices))
