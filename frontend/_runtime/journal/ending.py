"""Endings that a replay cannot work out: bad input, and a batch's spent budget."""

from __future__ import annotations

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import attrs

from kernel.errors import BudgetSpent, RunError, Stuck, Suspended
from kernel.journal import JournalError, Store, Unfinished
from kernel.net import Batch

from ..inputs import BadLine, Places
from ..running import Running


@attrs.frozen
class Ending:
    """Stored as JSON, under the names of these fields."""

    reason: str = ""  # "input" or "limit", or empty if the last process did not end early
    message: str = ""
    bad_inputs: list[tuple[int, int, str]] = attrs.Factory(list)  # as a `Batch` has them

    @classmethod
    def read(cls, store: Store) -> Ending:
        return store.get("ending", cls) or cls()

    def error(self) -> BadLine | BudgetSpent | None:
        if not self.reason:
            return None
        return (BadLine if self.reason == "input" else BudgetSpent)(self.message)


@contextmanager
def record_ending(store: Store, running: Running) -> Iterator[None]:
    """Store how the block ends. A refusal or an interruption leaves the earlier ending."""
    bad_inputs = running.bad_inputs if isinstance(running, Batch) else []  # it grows in place

    def record_limit() -> None:
        stop = running.stopped_by if isinstance(running, Batch) else None
        is_spent = isinstance(stop, BudgetSpent)
        store.set("ending", Ending("limit", str(stop), bad_inputs) if is_spent else None)

    try:
        yield
    except BadLine as error:
        store.set("ending", Ending("input", str(error), bad_inputs))
        raise
    except RunError:
        record_limit()
        raise
    finally:
        if not isinstance(sys.exception(), JournalError):
            _record_places(store, running)
    record_limit()


def places_of(store: Store) -> Places:
    """The files that a batch's lines were read from."""
    return store.get("places", Places) or Places()


def _record_places(store: Store, running: Running) -> None:
    """A resume can only add files, as the inputs that have finished keep their lines."""
    places = running.inlet.batch.place if isinstance(running, Batch) else None
    known = places_of(store).starts
    if isinstance(places, Places) and places.starts and places.starts[: len(known)] == known:
        store.set("places", places)


def early_stop(store: Store) -> BadLine | BudgetSpent | None:
    """The bad input or the budget that the last process ended with, if either."""
    ending = Ending.read(store)
    if ending.reason == "input" and ending.bad_inputs:
        return BadLine("\n".join(message for *_, message in ending.bad_inputs))
    return ending.error() or (BudgetSpent(stop) if (stop := store.stop()) else None)


@contextmanager
def repeat_ending(store: Store) -> Iterator[None]:
    """End a replay with the stored ending, if there is one."""
    ending = Ending.read(store).error()
    try:
        yield
    except RunError as error:
        if isinstance(ending, BadLine) and not isinstance(error, Suspended):
            if str(error) != str(ending):
                logging.getLogger("plumb").error("%s", error)
        elif not isinstance(ending, BudgetSpent) or isinstance(error, Unfinished | Stuck):
            raise
        ending.outputs = error.outputs
    if ending is not None:
        raise ending
