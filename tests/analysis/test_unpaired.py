"""Which plain barriers are warned of, when their sides come from one fork."""

import pytest

from tests.analysis.support import codes, diagnostics
from tests.compiler.support import main

LETS = """
let a : !int -> !int = agent { ... }
let b : !int -> !int = agent { ... }
let c : !int -> !int = agent { ... }
let few : !int -> !int = agent { max_messages: 3 }
let also_few : !int -> !int = agent { max_messages: 3 }
let x : !int -> !int = id
let y : !int -> !int = id
let positive : !int -> !int = filter(. > 0)
let twice : !int -> !int = plumb(i, o) { i ; copy ; merge ; o }
let guarded : !int -> (!int, !{input: int}) = try(a)
let routed : !int -> !int = plumb(i, o) { i ; (positive ; a * filter(. <= 0) ; b) ; merge ; o }
"""
SUM = "BARRIER ; map(.[0] + .[1])"


def beside(side, other="id"):
    return f"input ; ({other} * {side}) ; {SUM} ; output"


UNEVEN = [
    beside("routed"),
    beside("routed", "c"),
    beside("(a * b) ; merge"),
    beside("twice"),
    beside("(positive ; a * filter(. <= 0)) ; merge"),
    beside("try(a) ; (id * map(0)) ; merge ; positive"),
    beside("try(positive) ; (id * map(0)) ; merge"),
    beside("race(positive, twice)"),
    beside("few"),
    beside("buffer(newest: 2) ; a"),
    beside("a ; buffer(swap)"),
    beside("(id * positive) ; barrier(matched) ; map(.[0])"),
    f"input ; guarded  (input * guarded@out) ; {SUM} ; output",
    f"input ; guarded  (input * guarded@failed.input) ; {SUM} ; output",
    f"input ; a ; positive ; a  a ; filter(. <= 0) ; x  (input * x) ; {SUM} ; output",
    f"input ; a ; x  input ; b ; x  input ; c ; y  b ; y  (x * y) ; {SUM} ; output",
    f"input ; c  (c * c ; routed) ; {SUM} ; output",
    "input ; (id * a * routed) ; BARRIER ; map(.[2]) ; output",
]

EVEN = [
    beside("a ; b", "c"),
    beside("buffer(bounded: 2) ; a"),
    beside("few", "also_few"),
    beside("routed ; buffer(latest: 0)"),
    beside("initial(0)"),
    beside("(id * a) ; barrier(matched) ; map(.[0])"),
    f"input ; routed ; (c * id) ; {SUM} ; output",
    f"input ; few ; (a * b) ; {SUM} ; output",
    f"input ; a ; x  input ; b ; x  a ; y  b ; y  (x * y ; c) ; {SUM} ; output",
]


def program(chains, barrier):
    return main(chains.replace("BARRIER", barrier), lets=LETS)


@pytest.mark.parametrize("chains", UNEVEN)
def test_a_side_that_can_lose_gain_or_reorder_values_is_warned_of(chains):
    (warning,) = diagnostics(program(chains, "barrier"))
    assert (warning.code, warning.severity) == ("unpaired", "warning")
    assert "`barrier(matched)`" in warning.hint.splitlines()[-1]


@pytest.mark.parametrize("chains", UNEVEN)
def test_following_the_hint_ends_the_warning(chains):
    assert codes(program(chains, "barrier(matched)")) == []


@pytest.mark.parametrize("chains", EVEN)
def test_sides_that_keep_pace_raise_no_alarm(chains):
    assert codes(program(chains, "barrier")) == []
