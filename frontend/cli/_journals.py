"""The commands that take a journal."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial, wraps
from io import BufferedWriter
from itertools import zip_longest
from typing import Any

import click
import msgspec
import trio

from kernel._doors import open_output
from kernel._providers import total_cost
from kernel._types import preview
from kernel._util import inert
from kernel.errors import InputError, SettingsError
from kernel.journal import Address

from .._api import Journal, Sessions
from .._runtime import Single, Sink, TemporalTarget, open_recording, pump
from .._tools.tables import aligned, dollars
from ._options import flag, temporal_options
from ._process import Stdout, interruptible, say
from ._sinks import Table

_ASSUMED = (
    "The usage above was reported. The usage below is assumed: the most that could be billed."
)


def _takes_a_journal(*names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Give a command its `journal`, as an argument or as `plumb run` takes it, and then `names`."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        usage = " ".join(["JOURNAL", *(f"[{name.upper()}]" for name in names)])

        @click.argument("words", nargs=-1, metavar=usage)
        @flag("--session STORE", "In place of JOURNAL.")
        @click.option("--id", "chat", metavar="NAME", help="Which conversation of the store.")
        @wraps(command)
        def run(words: tuple[str, ...], session: str | None, chat: str | None, **rest: Any) -> None:
            words = words if session is None else (session, *words)
            if not 0 < len(words) <= 1 + len(names):
                raise click.UsageError(f"give {usage}, and no other argument")
            command(Journal(words[0], id=chat), **dict(zip_longest(names, words[1:])), **rest)

        return run

    return decorate


@click.command()
@_takes_a_journal()
@flag("--text", "Write strings as plain text.")
@flag("--format json|csv", "JSON Lines, or a table.")
def replay(journal: Journal, text: bool, format: str | None) -> None:
    """Print a journal's outputs again, with no model, tool or network."""

    async def print_outputs() -> None:
        with interruptible():
            opening = open_recording(journal.path, "read", journal.id)
            async with opening as recording, recording.open() as run:
                await pump(run, Single(None), table or Sink(Stdout().write, text))

    with Table(Stdout()) if format == "csv" else nullcontext() as table:
        trio.run(print_outputs)


@click.command(context_settings={"ignore_unknown_options": True})  # "-5" is a value
@_takes_a_journal("id", "value")
@flag("--temporal", "JOURNAL is the address of a Temporal server.")
@temporal_options
def answer(
    journal: Journal,
    id: str | None,
    value: str | None,
    temporal: bool,
    namespace: str | None,
    task_queue: str | None,
) -> None:
    """List a journal's open questions as JSON Lines, or answer one.

    VALUE is taken as it is if a string is wanted, and else as JSON, or yes or no.
    """
    questions, put = journal.questions, journal._answer_text
    if temporal:
        from .._servers.temporal import answer_remote_question, list_remote_questions

        target = TemporalTarget(str(journal.path), namespace, task_queue)
        questions = partial(trio.run, list_remote_questions, target)

        def put(id: str, text: str) -> None:
            trio.run(answer_remote_question, target, id, text)

    elif namespace is not None or task_queue is not None:
        raise click.UsageError("--namespace and --task-queue go with --temporal")
    if id is None:
        Stdout().write_blocking(msgspec.json.Encoder().encode_lines(questions()))
    elif value is None:
        raise click.UsageError("give the answer after the question's ID")
    else:
        put(click.format_filename(id), click.format_filename(value))
        say(f"Question {id} is answered. Repeat the `plumb run` command to go on.")


@click.command()
@_takes_a_journal()
@flag("--why N", "What led to output N, counted from 1.", int)
@flag("--html FILE", "Write the whole run as one self-contained page.")
@flag("--prices FILE", "Prices to use in place of the run's, as JSON.")
def show(journal: Journal, why: int | None, html: str | None, prices: str | None) -> None:
    """Print a journal's calls, tokens and cost, by agent."""
    if html is not None and why is not None:
        raise click.UsageError("give --why or --html, not both: the page has every ancestry")
    if html is not None:
        return _write_page(journal, html, prices)
    if why is not None:
        steps = [[inert(step["path"]), preview(step["value"])] for step in journal.why(why)]
        return Stdout().write_blocking(aligned(steps, left=2).encode())
    agents, stop = journal._summary(prices)
    text = _table(agents, "calls")
    if assumed := {name: row["assumed"] for name, row in agents.items() if "assumed" in row}:
        text += f"\n{_ASSUMED}\n\n{_table(assumed, 'requests')}"
    if hits := sum(row.get("from_cache", 0) for row in agents.values()):
        text += f"\nAnd {hits} call{'s' * (hits > 1)} from the cache, at no cost.\n"
    if stop:
        text += f"\n{inert(stop)}\n"
    return Stdout().write_blocking(text.encode())


@click.command()
@click.argument("store")
@flag("--delete NAME", "Delete this conversation, once its turn has ended.")
def sessions(store: str, delete: str | None) -> None:
    """List the ids of a store's conversations, or delete one."""
    if not Address(store).may_exist():
        raise SettingsError(f"there is no session {store}")
    if delete is None:
        ids = Sessions(store).ids_sync()
        Stdout().write_blocking("".join(f"{inert(id)}\n" for id in ids).encode())
    elif not Sessions(store).delete_sync(delete):
        raise InputError(f"there is no conversation {Address(store, delete)}")


def _write_page(journal: Journal, file: str, prices: str | None) -> None:
    page = journal.html(prices).encode()
    try:
        with BufferedWriter(open_output(file, "page")) as opened:
            opened.write(page)
    except OSError as error:
        raise SettingsError(f"cannot write the page {file}: {error.strerror}") from None


def _table(agents: dict[str, dict[str, Any]], unit: str) -> str:
    counts = unit, "input_tokens", "output_tokens"
    total: dict[str, Any] = {key: sum(row[key] for row in agents.values()) for key in counts}
    total["cost"] = total_cost([row["cost"] for row in agents.values()])
    rows = [
        [name, *(str(row[key]) for key in counts), dollars(row["cost"])]
        for name, row in [*agents.items(), ("total", total)]
    ]
    return aligned([["agent", unit, "tokens in", "tokens out", "cost"], *rows])
