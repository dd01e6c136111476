"""The flags that go with `--temporal`, in each command that has it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeVar

import click

F = TypeVar("F", bound=Callable[..., None])


def temporal_options(command: F) -> F:
    queue = click.option("--task-queue", metavar="NAME", help="With --temporal. Default: plumb.")
    namespace = click.option(
        "--namespace", metavar="NAME", help="With --temporal. Default: default."
    )
    return namespace(queue(command))
