"""The flags that several commands share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import wraps
from typing import Any, TypeAlias

import attrs
import click

from kernel._types import LOCAL

from .._compiler import Choices, Files, Written

_Command: TypeAlias = Callable[..., None]

loop_option = click.option(
    "--loop",
    type=click.Choice(["asyncio", "trio"]),
    help="What async stages and tools are written for. Default: asyncio.",
)


def choice_options(command: _Command) -> _Command:
    """`--main` and `--set`. The command gets them as `files`, to compile its program from."""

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


def reading_options(command: _Command) -> _Command:
    """`--encoding` and `--allow-path`. The command gets them as `opener`, for its readers."""

    @click.option(
        "--encoding", metavar="NAME", help="Of inputs that are not UTF-8, UTF-16 or Windows-1252."
    )
    @click.option(
        "--allow-path",
        metavar="DIR",
        multiple=True,
        type=click.Path(exists=True),
        help="Another folder in which inputs may name files. Repeatable.",
    )
    @wraps(command)
    def with_opener(encoding: str | None, allow_path: tuple[str, ...], **rest: Any) -> None:
        try:
            b"text".decode("utf-8" if encoding is None else encoding, "replace")
        except (LookupError, ValueError):
            hint = "such as cp1250, mac-roman, shift-jis or utf-16-le"
            raise click.UsageError(f"--encoding takes a name {hint}, not {encoding!r}") from None
        command(opener=attrs.evolve(LOCAL, allowed=allow_path, encoding=encoding), **rest)

    return with_opener


def temporal_options(command: _Command) -> _Command:
    queue = click.option("--task-queue", metavar="NAME", help="With --temporal. Default: plumb.")
    namespace = click.option(
        "--namespace", metavar="NAME", help="With --temporal. Default: default."
    )
    return namespace(queue(command))
