"""The type `date`: a string that names a day of the calendar, such as "2030-02-28"."""

from __future__ import annotations

from datetime import date
from random import Random

from .model import STRING, Condition, Pins, Where


def _is_date(text: str) -> bool:
    try:
        return date.fromisoformat(text).isoformat() == text  # it reads other forms too
    except ValueError:
        return False


def _guess(rng: Random) -> Pins:
    return {(): date(rng.randint(1990, 2040), rng.randint(1, 12), rng.randint(1, 28)).isoformat()}


_LEGEND = "date = a day of the calendar, as YYYY-MM-DD"
DATE = Where(STRING, Condition("date", ". is date", _LEGEND, 1, _is_date, _guess, None), STRING)
