"""`plumb run`: one run or a batch, a chat on the terminal, or a session's turns."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager, nullcontext, suppress
from functools import partial
from typing import Any, Unpack

import attrs
import click
import trio

from kernel._doors import read_typed, refuse_to_replace
from kernel._events import Audience
from kernel._types import Opener
from kernel._util import open_plain_nursery
from kernel.door import Door, subscribe
from kernel.errors import InputError, OperatorNeeded, RunError, SettingsError, Suspended
from kernel.net import Run, controls_of

from .. import _runtime as runtime
from .._api import open_program
from .._compiler import Files, carries_values
from .._runtime import Compiled, InputReader, Options, Receiver, RunSettings
from . import _options
from ._live import LongMemory, cache_with_summary, open_view
from ._options import flag
from ._process import Stdout, interruptible, read_stdin, say, say_warnings
from ._sinks import Printer, Table, Typist


@click.command()
@click.argument("path", metavar="PROGRAM")
@flag("--input VALUE...", "One input: as it is for !string or !file, else JSON.")
@flag("--input-file FILE...", "The same, from a file.")
@flag("--inputs PATH...", "JSON Lines, a JSON array, CSV or TSV; for !file, files or a folder.")
@flag("--text", "Plain lines in and out; on a terminal, a chat.")
@flag("--events", "Print text, thinking and tool calls as they come.")
@flag("--agents NAMES", "With --events: more agents to hear, with commas between, or `all`.")
@flag("--overlap", "Let inputs into a cyclic graph without waiting.")
@flag("--each/--no-each", "A fresh graph for each input, as with --inputs; or not.", default=None)
@_options.jobs_option
@flag("--records", "With --each: a line for each input, and its cost.")
@flag("--format json|csv", "Of outputs or records: JSON Lines, or a table written at the end.")
@flag("--journal FILE", "A durable run. The same command resumes it.")
@flag("--session STORE", "A file or postgresql:// URL: each input is a turn.")
@flag("--id NAME", "With --session: which conversation of the store.")
@_options.model_options
@_options.trace_option
@flag("--seed N", "Run in the simulator, in virtual time.", int)
@flag("--temporal ADDRESS", "With --each: run on `plumb worker`s.")
@_options.temporal_options
@flag("--batch NAME", "With --temporal. A new name starts afresh.")
@_options.reading_options
@_options.choice_options
def run(
    path: str,
    files: Files,
    opener: Opener,
    input: tuple[str, ...],
    input_file: tuple[str, ...],
    inputs: tuple[str, ...],
    text: bool,
    events: bool,
    agents: str | None,
    records: bool,
    format: str | None,
    session: str | None,
    id: str | None,
    **options: Unpack[Options],
) -> None:
    """Run a program on JSON Lines from standard input."""
    if input and input_file:
        raise click.UsageError("give --input or --input-file, not both")
    if len(input + input_file) + bool(inputs) > 1:  # click would keep only the last of a flag
        raise click.UsageError("give --inputs for many inputs, or --input or --input-file for one")
    if agents is not None and not events:
        raise click.UsageError("--agents needs --events")
    if id is not None and session is None:
        raise click.UsageError("--id needs --session")
    if events and (records or format == "csv"):
        other = "--records" if records else "--format csv"
        raise click.UsageError(f"give {other} or --events, not both")
    stdout = Stdout.claim()
    recorded = None
    if (journal := options.get("journal")) is not None:
        recorded = trio.run(runtime.Header.at, journal)  # its program may not compile today
    program = Compiled.load(path, files.as_recorded(recorded.files) if recorded else files)
    say_warnings(program.warnings)
    is_unsaid = options.get("each") is None
    if inputs and is_unsaid and session is None:
        options["each"] = recorded.each if recorded else _is_batch(program)
    settings = attrs.evolve(RunSettings.of(options), records=records)
    if is_unsaid and settings.each and settings.replies and settings.replies.has_sequences:
        say(
            "warning: each input starts the script again, from its first reply. Give --each if "
            "that is meant, or --no-each for the inputs to take its replies in turn"
        )
    if (target := settings.temporal_target) is None:
        program.prepare(settings)  # imports the user's modules, which may not expect an event loop

    more = [name.strip() for name in agents.split(",")] if agents else []
    speakers = runtime.Speakers.of(program, settings, "all" if more == ["all"] else more)

    reader: InputReader
    read_files: list[str | int] = [*input_file] or [0]
    type, typed, total = program.graph.input_type, False, None
    shows_bar = settings.each and os.isatty(2)
    if inputs:
        reader = runtime.Inputs(inputs, type, text=text, opener=opener)
        read_files += reader.paths
        total = reader.count() if shows_bar else None
    elif input:
        reader = runtime.Single.of_argument(input[0], type, opener)
    elif input_file:
        reader = runtime.Single.of_file(input_file[0], type, opener)
    else:
        typed = os.isatty(0)
        singly = settings.seed is not None
        read = read_typed if typed and not singly else read_stdin
        reader = runtime.Lines(read, type, text=text, opener=opener, singly=singly)
        total = runtime.count_stdin(opener.encoding) if shows_bar else None
    refuse_to_replace(settings.trace, "trace", read_files)
    stdout.refuse_to_be_read(read_files)
    if typed and not text:
        say("Type one JSON value on each line, and Ctrl-D to end. For plain text, use --text.")

    is_chat = typed and text and not settings.each and format != "csv"

    async def main() -> None:
        write = view.writer(stdout)
        sink: Receiver = table or runtime.Sink(write, text and not records)
        audience: Audience | None = None
        if events:
            sink = printer = Printer(write)
            audience = speakers.heard_by(printer)
        elif is_chat and os.isatty(stdout.descriptor):
            sink = audience = Typist(write, program.graph)
        if records:
            sink = runtime.RecordLines(sink, reader.place)
        with interruptible():
            if session is None:
                progress = partial(view.progress, total=total)
                async with open_program(program, settings, watch, progress, audience) as running:
                    first = None
                    if is_chat and isinstance(running, Run):
                        first = partial(_chat, running, reader, sink)
                    await runtime.pump(running, reader, sink, first)
            else:
                from kernel.journal import Address

                address = Address(session, id)
                async with runtime.open_conversation(program, settings, address, view.watch) as it:
                    await _take_turns(it, reader, sink, audience, is_chat=is_chat)

    def watch(door: Door) -> Door:
        if is_unsaid and not (typed or settings.each or program.prepare(settings).plan.cyclic):
            subscribe(LongMemory(program.graph), door)
        return view.watch(door)

    with (
        Table(stdout, of_records=records) if format == "csv" else nullcontext() as table,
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


def _simulate(run: Callable[[], Awaitable[None]], seed: int) -> None:
    from kernel.sim import Deadlock, SimulationError, simulate

    try:
        simulate(run, seed, slack=0)  # a script's delays are exact
    except SimulationError as error:
        raise SettingsError(f"--seed: {error}") from None
    except Deadlock as error:  # among the tasks of a Python stage
        raise RunError(f"deadlock: {error}") from None


async def _chat(run: Run, reader: InputReader, sink: Receiver) -> None:
    """Take turns until the input ends. A prompt appears only once the run is quiet."""

    async def answer() -> None:
        while await controls_of(run).wait_for_news():
            await sink.send(await run.outlet.receive_batch())

    async def repeat() -> None:
        while True:
            values = await run.outlet.receive_batch()
            with trio.CancelScope(shield=True):
                await sink.send(values)

    say("Ctrl-D ends the chat.")
    if isinstance(sink, Typist):
        sink.is_on = False
    async with open_plain_nursery() as nursery:  # first show the journal's earlier turns
        nursery.start_soon(repeat)
        await controls_of(run).send_recorded()
        nursery.cancel_scope.cancel()
    await answer()
    if isinstance(sink, Typist):
        sink.is_on = True
    while True:
        say("> ", end="")
        if (chunk := await reader.receive()) is None:
            say("")
            return
        for value in chunk.values:
            with suppress(RunError):
                await run.inlet.send(value)
            await answer()


async def _take_turns(
    conversation: runtime.Conversation,
    reader: InputReader,
    sink: Receiver,
    audience: Audience | None,
    *,
    is_chat: bool,
) -> None:
    """A failed turn ends the command, except in a chat. With no input, finish a waiting turn."""

    async def show(turn: AbstractAsyncContextManager[list[Any]]) -> None:
        try:
            async with turn as outputs:
                await sink.send(outputs)
        except RunError as error:
            await sink.send([] if isinstance(error, Suspended) else error.outputs)
            if not is_chat or isinstance(error, Suspended):
                raise
            say(f"error: {error}")

    if is_chat:
        say("Ctrl-D ends the chat.")
        await show(conversation.finish(audience))
    has_sent = False
    while True:
        say("> " * is_chat, end="")
        try:
            chunk = await reader.receive()
        except InputError as bad_line:
            await conversation.stop_at(bad_line)
            raise
        if chunk is None:
            break
        for value in chunk.values:
            has_sent = True
            await show(conversation.send(value, audience))
    if is_chat:
        say("")
    elif not has_sent:
        await show(conversation.finish(audience))
