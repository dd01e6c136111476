"""What a user decides about a program from outside its source."""

from __future__ import annotations

from collections.abc import Mapping

import attrs

from kernel._types import Json


class Written(str):
    """A value from a command line: the type of its constant says how to read it."""

    __slots__ = ()


@attrs.frozen
class Choices:
    main: str = "main"
    set: Mapping[str, Json] = attrs.Factory(dict)  # values for constants
