"""`--encoding` and `--allow-path`, which every command that reads inputs takes."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import attrs
import click

from kernel._types import LOCAL


def reading_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets them as `opener`, for its readers."""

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
