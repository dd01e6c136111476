"""`plumb answer`."""

from __future__ import annotations

from functools import partial

import click
import msgspec
import trio

from .._api import Journal
from .._runtime import TemporalTarget
from ._stdio import Stdout
from ._temporal_flags import temporal_options
from ._terminal import say


@click.command("answer", context_settings={"ignore_unknown_options": True})  # "-5" is a value
@click.argument("journal")
@click.argument("id", required=False)
@click.argument("value", required=False)
@click.option("--temporal", is_flag=True, help="JOURNAL is the address of a Temporal server.")
@temporal_options
def command(
    journal: str,
    id: str | None,
    value: str | None,
    temporal: bool,
    namespace: str | None,
    task_queue: str | None,
) -> None:
    """List a journal's open questions as JSON Lines, or answer one.

    VALUE is taken as it is if a string is wanted, and else as JSON, or yes or no.
    """
    questions, answer = Journal(journal).questions, Journal(journal)._answer_text
    if temporal:
        from .._servers.temporal import answer_remote_question, list_remote_questions

        target = TemporalTarget(journal, namespace, task_queue)
        questions = partial(trio.run, list_remote_questions, target)

        def answer(id: str, text: str) -> None:
            trio.run(answer_remote_question, target, id, text)

    elif namespace is not None or task_queue is not None:
        raise click.UsageError("--namespace and --task-queue go with --temporal")
    if id is None:
        Stdout().write_blocking(msgspec.json.Encoder().encode_lines(questions()))
    elif value is None:
        raise click.UsageError("give the answer after the question's ID")
    else:
        answer(click.format_filename(id), click.format_filename(value))
        say(f"Question {id} is answered. Repeat the `plumb run` command to go on.")
