"""The flags that several commands share."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import reduce, wraps
from typing import Any, TypeAlias

import attrs
import click

from kernel._types import LOCAL

from .._compiler import Choices, Files, Written

_Command: TypeAlias = Callable[..., None]
_Decorator: TypeAlias = Callable[[_Command], _Command]

COUNT, AMOUNT = click.IntRange(min=1), click.IntRange(min=0)
_FOLDER = click.Path(exists=True)


def flag(usage: str, help: str, type: Any = None, **more: Any) -> _Decorator:
    """An option, as its usage reads: `--text`, `--jobs N`, `--format a|b` or `--set TEXT...`."""
    name, _, value = usage.removesuffix("...").partition(" ")
    if "|" in value:
        return click.option(name, help=help, type=click.Choice(value.split("|")), **more)
    more |= {"metavar": value, "multiple": usage.endswith("...")} if value else {"is_flag": True}
    return click.option(name, help=help, type=type, **more)


def _together(*flags: _Decorator) -> _Decorator:
    return lambda command: reduce(lambda inner, add: add(inner), reversed(flags), command)


loop_option = flag(
    "--loop asyncio|trio", "What async stages and tools are written for. Default: asyncio."
)
jobs_option = flag("--jobs N", "Inputs at once, each in its own graph. Default: 8.", COUNT)
trace_option = flag("--trace FILE", "Write events to a file, as JSON Lines.")
temporal_options = _together(
    flag("--namespace NAME", "With --temporal. Default: default."),
    flag("--task-queue NAME", "With --temporal. Default: plumb."),
)
model_options = _together(
    flag("--cache FILE", "Answer model calls that were made before."),
    flag("--provider NAME", "The provider for agents that name none."),
    flag("--model NAME", "The model for agents that name none."),
    flag("--endpoint URL", "The server for agents that name none."),
    flag("--script FILE", "Take every agent's replies from a JSON file."),
    flag("--max-calls N", "The most model calls in all. Default: 100 for each input.", AMOUNT),
    flag("--max-tokens N", "The most tokens, in and out.", AMOUNT),
    flag("--max-cost USD", "The most to spend.", click.FloatRange(min=0)),
    flag("--prices FILE", "Your own prices for models, as JSON."),
    flag("--max-in-flight N", "At once, to one endpoint. Default: 16, or --jobs if more.", COUNT),
    loop_option,
)


def choice_options(command: _Command) -> _Command:
    """`--main` and `--set`. The command gets them as `files`, to compile its program from."""

    @flag("--main NAME", "The process to run.", default="main")
    @flag("--set NAME=VALUE...", "A value for a constant. Repeatable.")
    @wraps(command)
    def with_files(main: str, set: tuple[str, ...], **rest: Any) -> None:
        command(files=Files(choices=Choices(main, dict(assignments("--set", set)))), **rest)

    return with_files


def assignments(flag: str, texts: Iterable[str]) -> list[tuple[str, Written]]:
    parts = [text.partition("=") for text in texts]
    for name, sign, _ in parts:
        if not sign:
            raise click.UsageError(f"{flag} takes NAME=VALUE, not {name!r}")
    return [(name.strip(), Written(value)) for name, _, value in parts]


def reading_options(command: _Command) -> _Command:
    """`--encoding` and `--allow-path`. The command gets them as `opener`, for its readers."""

    @flag("--encoding NAME", "Of inputs that are not UTF-8, UTF-16 or Windows-1252.")
    @flag("--allow-path DIR...", "Another folder whose files inputs may name. Repeatable.", _FOLDER)
    @wraps(command)
    def with_opener(encoding: str | None, allow_path: tuple[str, ...], **rest: Any) -> None:
        try:
            b"text".decode("utf-8" if encoding is None else encoding, "replace")
        except (LookupError, ValueError):
            hint = "such as cp1250, mac-roman, shift-jis or utf-16-le"
            raise click.UsageError(f"--encoding takes a name {hint}, not {encoding!r}") from None
        command(opener=attrs.evolve(LOCAL, allowed=allow_path, encoding=encoding), **rest)

    return with_opener
