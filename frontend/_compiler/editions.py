"""Migrates a stored program, so that it means what it did when it was recorded."""

from __future__ import annotations

from typing import Any

import attrs

from .syntax import tree

EDITION = 2


def migrated(part: Any) -> Any:
    """A syntax tree of edition 1, in today's language.

    There, a plain `barrier` pairs in order of arrival, and `matches` is Python's `re`.
    """
    match part:
        case tree.Stage(span=span, word="barrier", arguments=()):
            arrival = tree.Argument(span, None, tree.Variable(span, "arrival"))
            return attrs.evolve(part, arguments=(arrival,))
        case tree.Call(function=tree.Name(span=span, text="matches"), arguments=(_, _)):
            part = attrs.evolve(part, function=tree.Name(span, "matches (re)"))
        case tuple():
            return tuple(map(migrated, part))
    if not isinstance(part, tree.Syntax):
        return part
    fields = attrs.asdict(part, recurse=False)
    return attrs.evolve(part, **{name: migrated(each) for name, each in fields.items()})
