"""Endings that a replay cannot work out: a bad line of input, and a batch's spent budget."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from kernel.errors import BudgetSpent, InputError, RunError, Stuck, Suspended
from kernel.journal._facade import ENDING, Store, Unfinished, from_json
from kernel.net._batch import Batch

from ..inputs import BadLine
from ..running import Running


@contextmanager
def record_ending(store: Store, running: Running) -> Iterator[None]:
    """Store how the block ends. A refusal or an interruption leaves the earlier ending."""

    def record_limit() -> None:
        ends = running.ends
        stop = ends.outlet._batch.stop.value if isinstance(ends, Batch) else None
        is_spent = isinstance(stop, BudgetSpent)
        store.set_meta(ENDING, {"reason": "limit", "message": str(stop)} if is_spent else None)

    try:
        yield
    except BadLine as error:
        record_bad_line(store, error)
        raise
    except RunError:
        record_limit()
        raise
    record_limit()


def record_bad_line(store: Store, error: InputError) -> None:
    store.set_meta(ENDING, {"reason": "input", "message": str(error)})


def early_stop(store: Store) -> BadLine | BudgetSpent | None:
    """The bad line or the budget that stopped the last process, if either did."""
    if ending := _stored_ending(store):
        return ending
    sql = "SELECT message FROM stops JOIN runs USING (run) WHERE line = 0"
    return next((BudgetSpent(message) for (message,) in store.query(sql)), None)


def _stored_ending(store: Store) -> BadLine | BudgetSpent | None:
    if not (ending := from_json(store.meta.get(ENDING, "{}"), dict[str, str])):
        return None
    return (BadLine if ending.get("reason") == "input" else BudgetSpent)(ending.get("message", ""))


@contextmanager
def repeat_ending(store: Store) -> Iterator[None]:
    """End a replay with the stored ending, if there is one."""
    ending = _stored_ending(store)
    try:
        yield
    except RunError as error:
        if isinstance(ending, BadLine) and not isinstance(error, Suspended):
            logging.getLogger("plumb").error("%s", error)
        elif not isinstance(ending, BudgetSpent) or isinstance(error, Unfinished | Stuck):
            raise
        ending.outputs = error.outputs
    if ending is not None:
        raise ending
