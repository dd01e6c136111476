"""`plumb answer`."""

from __future__ import annotations

import click
import msgspec

from .._journal.journal import Journal
from ._stdio import Stdout
from ._terminal import say


@click.command("answer", context_settings={"ignore_unknown_options": True})  # "-5" is a value
@click.argument("journal")
@click.argument("id", required=False)
@click.argument("value", required=False)
def command(journal: str, id: str | None, value: str | None) -> None:
    """List a journal's open questions as JSON Lines, or answer one.

    VALUE is taken as it is if a string is wanted, and else as JSON, or yes or no.
    """
    if id is None:
        Stdout().write_blocking(msgspec.json.Encoder().encode_lines(Journal(journal).questions()))
    elif value is None:
        raise click.UsageError("give the answer after the question's ID")
    else:
        Journal(journal)._answer_text(click.format_filename(id), click.format_filename(value))
        say(f"Question {id} is answered. Repeat the `plumb run` command to go on.")
