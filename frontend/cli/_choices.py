"""`--main` and `--set`, which every command that compiles a program takes, and `--loop`."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any

import click

from .._compiler import Choices, Files, Written

loop_option = click.option(
    "--loop",
    type=click.Choice(["asyncio", "trio"]),
    help="What async stages and tools are written for. Default: asyncio.",
)


def choice_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets them as `files`, to compile its program from."""

    @click.option("--main", metavar="NAME", default="main", help="The process to run.")
    @click.option(
        "--set", metavar="NAME=VALUE", multiple=True, help="A value for a constant. Repeatable."
    )
    @wraps(command)
    def with_files(main: str, set: tuple[str, ...], **rest: Any) -> None:
        command(files=Files(choices=Choices(main, dict(assignments("--set", set)))), **rest)

    return with_files


def flags_of(choices: Choices) -> list[str]:
    """The flags again, as they were written."""
    words = [] if choices.main == "main" else ["--main", choices.main]
    return words + [w for name, text in choices.set.items() for w in ("--set", f"{name}={text}")]


def assignments(flag: str, texts: Iterable[str]) -> list[tuple[str, Written]]:
    parts = [text.partition("=") for text in texts]
    for name, sign, _ in parts:
        if not sign:
            raise click.UsageError(f"{flag} takes NAME=VALUE, not {name!r}")
    return [(name.strip(), Written(value)) for name, _, value in parts]
