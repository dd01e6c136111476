"""`plumb run`."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from functools import partial
from typing import Unpack

import attrs
import click
import trio

from kernel._doors import read_typed, refuse_to_replace
from kernel._events import Audience
from kernel._types import Opener
from kernel.door import Door, subscribe
from kernel.errors import OperatorNeeded, RunError, SettingsError
from kernel.net import Run

from .._api import open_program
from .._compiler import Files, carries_values
from .._runtime import (
    Compiled,
    InputReader,
    Inputs,
    Lines,
    Options,
    Receiver,
    RecordLines,
    RunSettings,
    Single,
    Sink,
    Speakers,
    count_lines,
    pump,
)
from ._advice import LongMemory, cache_with_summary
from ._chat import chat, take_turns
from ._csv import open_table
from ._events import Printer, Typist
from ._live import open_view
from ._options import choice_options, loop_option, reading_options, temporal_options
from ._report import interruptible, say_warnings
from ._stdio import Stdout, read_stdin, say


@click.command()
@click.argument("path", metavar="PROGRAM")
@click.option(
    "--input", metavar="VALUE", help="One input: as it is for !string or !file, else JSON."
)
@click.option("--input-file", metavar="FILE", help="The same, from a file.")
@click.option(
    "--inputs",
    metavar="PATH",
    multiple=True,
    help="Inputs from JSON Lines, a JSON array, CSV or TSV; for !file, files or a folder.",
)
@click.option("--text", is_flag=True, help="Plain lines in and out; on a terminal, a chat.")
@click.option("--events", is_flag=True, help="Print text, thinking and tool calls as they come.")
@click.option("--agents", metavar="NAME,...", help="With --events: more agents to hear, or `all`.")
@click.option("--overlap", is_flag=True, help="Let inputs into a cyclic graph without waiting.")
@click.option(
    "--each/--no-each",
    default=None,
    help="A fresh graph for each input, as is the default with --inputs; or one for all.",
)
@click.option("--jobs", metavar="N", type=click.IntRange(min=1), help="With --each. Default: 8.")
@click.option("--records", is_flag=True, help="With --each: a line for each input, and its cost.")
@click.option(
    "--format",
    type=click.Choice(["json", "csv"]),
    default="json",
    help="Of outputs or records: JSON Lines, or a table that is written at the end.",
)
@click.option("--cache", metavar="FILE", help="Answer model calls that were made before.")
@click.option("--journal", metavar="FILE", help="A durable run. The same command resumes it.")
@click.option(
    "--session", metavar="STORE", help="A file or postgresql:// URL: each input is a turn."
)
@click.option("--id", metavar="NAME", help="With --session: which conversation of the store.")
@click.option("--provider", metavar="NAME", help="The provider for agents that name none.")
@click.option("--model", metavar="NAME", help="The model for agents that name none.")
@click.option("--endpoint", metavar="URL", help="The server for agents that name none.")
@click.option("--script", metavar="FILE", help="Take every agent's replies from a JSON file.")
@click.option("--trace", metavar="FILE", help="Write events to a file, as JSON Lines.")
@click.option(
    "--max-calls",
    metavar="N",
    type=click.IntRange(min=0),
    help="The most model calls in the whole run. Default: 100 for each input.",
)
@click.option(
    "--max-tokens", metavar="N", type=click.IntRange(min=0), help="The most tokens, in and out."
)
@click.option("--max-cost", metavar="USD", type=click.FloatRange(min=0), help="The most to spend.")
@click.option("--prices", metavar="FILE", help="Your own prices for models, as JSON.")
@click.option(
    "--max-in-flight",
    metavar="N",
    type=click.IntRange(min=1),
    help="The most requests open at one endpoint. Default: 16, or --jobs if that is more.",
)
@loop_option
@click.option("--seed", metavar="N", type=int, help="Run in the simulator, in virtual time.")
@click.option("--temporal", metavar="ADDRESS", help="With --each: run on `plumb worker`s.")
@temporal_options
@click.option("--batch", metavar="NAME", help="With --temporal. A new name starts afresh.")
@reading_options
@choice_options
def run(
    path: str,
    files: Files,
    opener: Opener,
    input: str | None,
    input_file: str | None,
    inputs: tuple[str, ...],
    text: bool,
    events: bool,
    agents: str | None,
    records: bool,
    format: str,
    session: str | None,
    id: str | None,
    **options: Unpack[Options],
) -> None:
    """Run a program on JSON Lines from standard input."""
    if input is not None and input_file is not None:
        raise click.UsageError("give --input or --input-file, not both")
    if inputs and (input is not None or input_file is not None):
        raise click.UsageError("give --inputs for many inputs, or --input or --input-file for one")
    if agents is not None and not events:
        raise click.UsageError("--agents needs --events")
    if id is not None and session is None:
        raise click.UsageError("--id needs --session")
    if events and format == "csv":
        raise click.UsageError("give --format csv or --events, not both")
    stdout = Stdout.claim()
    recorded = None
    if (journal := options.get("journal")) is not None:
        from .._runtime import Header

        if recorded := trio.run(Header.at, journal):  # its program may not compile today
            files = files.as_recorded(recorded.files)
    program = Compiled.load(path, files)
    say_warnings(program)
    is_unsaid = options.get("each") is None
    if inputs and is_unsaid and session is None:
        options["each"] = recorded.each if recorded else _is_batch(program)
    settings = attrs.evolve(RunSettings.of(options), records=records)
    if records and events:
        raise click.UsageError("give --records or --events, not both")
    if (target := settings.temporal_target) is None:
        program.prepare(settings)  # imports the user's modules, which may not expect an event loop

    more = [name.strip() for name in agents.split(",")] if agents else []
    speakers = Speakers.of(program, settings, "all" if more == ["all"] else more)

    reader: InputReader
    read_files: list[str | int] = [input_file or 0]
    type, typed, total = program.graph.input_type, False, None
    shows_bar = settings.each and os.isatty(2)
    if inputs:
        reader = Inputs(inputs, type, text=text, opener=opener)
        read_files += reader.paths
        total = reader.count() if shows_bar else None
    elif input is not None:
        reader = Single.of_argument(input, type, opener)
    elif input_file is not None:
        reader = Single.of_file(input_file, type, opener)
    else:
        typed = os.isatty(0)
        read = read_typed if typed and settings.seed is None else read_stdin
        reader = Lines(read, type, text=text, opener=opener, singly=settings.seed is not None)
        total = _count_stdin(opener.encoding) if shows_bar else None
    refuse_to_replace(settings.trace, "trace", read_files)
    if typed and not text:
        say("Type one JSON value on each line, and Ctrl-D to end. For plain text, use --text.")

    is_chat = typed and text and not settings.each and format != "csv"

    async def main() -> None:
        write = view.writer(stdout)
        sink: Receiver = table or Sink(write, text and not records)
        audience: Audience | None = None
        if events:
            sink = printer = Printer(write)
            audience = speakers.heard_by(printer)
        elif is_chat and os.isatty(stdout.descriptor):
            sink = audience = Typist(write, program.graph)
        if records:
            sink = RecordLines(sink, reader.place)
        with interruptible():
            await (run_once if session is None else partial(converse, session))(sink, audience)

    def watch(door: Door) -> Door:
        is_piped = not (typed or settings.each or program.prepare(settings).plan.cyclic)
        if is_piped and is_unsaid:
            subscribe(LongMemory(program.graph), door)
        return view.watch(door)

    async def run_once(sink: Receiver, audience: Audience | None) -> None:
        progress = partial(view.progress, total=total)
        async with open_program(program, settings, watch, progress, audience) as running:
            first = None
            if is_chat and isinstance(running, Run):
                first = partial(chat, running, reader, sink)
            await pump(running, reader, sink, first)

    async def converse(file: str, sink: Receiver, audience: Audience | None) -> None:
        from kernel.journal import Address

        from .._runtime import open_conversation

        async with open_conversation(
            program, settings, Address(file, id), view.watch
        ) as conversation:
            await take_turns(conversation, reader, sink, audience, is_chat=is_chat)

    with (
        open_table(stdout, of_records=records) if format == "csv" else nullcontext() as table,
        cache_with_summary(settings) as settings,
        open_view(settings, typed=typed) as view,
    ):
        try:
            if settings.seed is None:
                trio.run(main)
            else:
                _simulate(main, settings.seed)
        except OperatorNeeded as waiting:
            file = session or settings.journal
            if target is None and file is None:
                raise RunError(str(waiting)) from None  # no answer can ever come
            from kernel.journal import Address

            where = Address(file or "", id).arguments if target is None else target.flags
            hint = f"see `plumb answer {where}`, and then repeat this command"
            if session is not None:
                hint += " with the last input, or with none"
            raise OperatorNeeded(f"{waiting}\nhint: {hint}") from None


def _is_batch(program: Compiled) -> bool:
    """What `--inputs` means, with neither `--each` nor `--no-each`."""
    if node := carries_values(program.graph):
        raise SettingsError(
            f"{node.name} ({node.span.where}) carries values from one input to the next, so say "
            "how --inputs runs: --no-each for one stream, or --each to start afresh at each input"
        )
    return True


def _count_stdin(encoding: str | None) -> int | None:
    """How many inputs are still to come, if standard input is a file."""
    if not os.path.isfile(0):
        return None
    with suppress(OSError), open(0, "rb", closefd=False) as file:  # reading it reports errors
        start = file.tell()
        count = count_lines(file, encoding)
        os.lseek(0, start, os.SEEK_SET)
        return count
    return None


def _simulate(run: Callable[[], Awaitable[None]], seed: int) -> None:
    from kernel.sim import Deadlock, SimulationError, simulate

    try:
        simulate(run, seed, slack=0)  # a script's delays are exact
    except SimulationError as error:
        raise SettingsError(f"--seed: {error}") from None
    except Deadlock as error:  # among the tasks of a Python stage
        raise RunError(f"deadlock: {error}") from None
