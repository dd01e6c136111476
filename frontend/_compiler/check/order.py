"""Puts declarations after those that they use."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import TypeVar

from ..diagnostics import Span
from .report import Report

T = TypeVar("T")


def dependency_order(
    uses: Mapping[T, Iterable[tuple[T, Span]]],
    name: Callable[[T], str],
    report: Report,
    hint: str,
    verb: str = "contains",
) -> list[T]:
    """Reports each cycle at the use that closes it. Long rows of uses need no Python stack."""
    done: dict[T, None] = {}
    for root in uses:
        path = [] if root in done else [(root, iter(uses[root]))]
        entered = {root}
        while path:
            user, rest = path[-1]
            for used, span in rest:
                if used in done:
                    continue
                if used not in entered:
                    entered.add(used)
                    path.append((used, iter(uses[used])))
                    break
                through = "" if used == user else f", through `{name(user)}`"
                report.error("recursion", f"`{name(used)}` {verb} itself{through}", span, hint)
            else:
                done[user] = None
                path.pop()
    return list(done)
