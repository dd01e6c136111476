"""Which plain barriers are warned of, when their sides come from one fork."""

import pytest

from tests.frontend.compiler.analysis.support import codes, diagnostics
from tests.frontend.compiler.support import main

LETS = """
let a : !int -> !int = agent { ... }
let positive : !int -> !int = filter(. > 0)
"""
SUM = "BARRIER ; map(.[0] + .[1])"


def beside(side, other="id"):
    return f"input ; ({other} * {side}) ; {SUM} ; output"


UNEVEN = [
    beside("positive"),
    beside("a ; positive", "filter(. > 0)"),
    "input ; (id * a * positive) ; BARRIER ; map(.[2]) ; output",
]

EVEN = [
    beside("a"),
    beside("positive ; a", "filter(. >= 1)"),
    beside("positive ; buffer(latest: 0)"),
    beside("initial(0)"),
    beside("(positive ; a * filter(. <= 0)) ; merge"),
]


def program(chains, barrier):
    return main(chains.replace("BARRIER", barrier), lets=LETS)


@pytest.mark.parametrize("chains", UNEVEN)
def test_a_side_with_filters_of_its_own_is_warned_of(chains):
    (warning,) = diagnostics(program(chains, "barrier"))
    assert (warning.code, warning.severity) == ("unpaired", "warning")
    assert "`barrier(matched)`" in warning.hint.splitlines()[-1]


@pytest.mark.parametrize("chains", UNEVEN)
@pytest.mark.parametrize("barrier", ["barrier(matched)", "barrier(arrival)"])
def test_following_the_hint_ends_the_warning(chains, barrier):
    assert "unpaired" not in codes(program(chains, barrier))


@pytest.mark.parametrize("chains", EVEN)
def test_sides_that_keep_pace_raise_no_alarm(chains):
    assert "unpaired" not in codes(program(chains, "barrier"))
