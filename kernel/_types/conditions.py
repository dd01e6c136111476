"""Types with a condition, and constants, whose values can be put to one."""

from __future__ import annotations

from collections.abc import Iterator

from .model import (
    Condition,
    Known,
    Type,
    Where,
    memoised,
    narrowed,
    options,
    rebuilt,
    union,
    unwrapped,
)


def where(base: Type, condition: Condition) -> Type:
    """`base where condition`. The condition goes on each alternative, so sums stay flat."""
    return union(narrowed(Where(o, condition, unwrapped(o)), o) for o in options(base))


def layers(type: Type) -> Iterator[Where]:
    """Each condition on the type itself, the last written first."""
    while isinstance(type, Where):
        yield type
        type = type.base


@memoised
def unconditioned(type: Type) -> Type:
    """The type with no condition at any depth."""
    if isinstance(type, Where | Known):
        return unconditioned(type.base)
    return rebuilt(type, unconditioned)


@memoised
def widened(type: Type) -> Type:
    """The type with the values of its constants forgotten."""
    return widened(type.base) if isinstance(type, Known) else rebuilt(type, widened)
