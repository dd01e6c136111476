"""What the finder of values says of itself, and what it does with an operation that it lacks."""

from random import Random

import pytest

from frontend._compiler.expressions import Context, compile_filter
from frontend._compiler.values import search
from frontend._compiler.values.solve import Solver
from frontend._compiler.values.terms import Constant, Origin, Slot, operation
from kernel._types import STRING
from tests.kernel.types.notation import E, T, resolve

ROW = "{n: int, m?: int, s: string, xs: [int], a: {n: int}, b: {n: int}}"


@pytest.mark.parametrize(
    ("condition", "is_exact"),
    [
        ('n < 17 * 5 or not "a" = s', True),
        ("if (m ?? 0) > 3 then a.n is int else xs[1] = sum([x for x in [1, 2]])", True),
        pytest.param(f's = "{"x" * 20_000}"', True, id="a long constant"),
        ("length(s) > 3", False),
        ("n < a.n", False),
        ('to_json(n) = "1"', False),
        ("xs[n] = 1", False),
        ("[x for x in xs if x > 5][0] = 1", False),
        ('split(s, ",")[1] = "a"', False),
        ("(if n > 0 then a else b).n = 1", False),
    ],
)
def test_only_comparisons_of_places_with_constants_are_exact(condition, is_exact):
    typed = compile_filter(E(condition), T(ROW), Context(resolve))
    assert search.Test(typed.expression, (typed.function,)).is_exact == is_exact


@pytest.mark.parametrize("rng", [None, Random(0)])
@pytest.mark.parametrize("operands", [(), (Constant("a"),)])
def test_an_unknown_operation_is_left_to_chance(operands, rng):
    term = operation("unheard_of", Slot(Origin("input", "", STRING)), *operands)
    assert Solver(rng).solve(term, True) == Solver(rng).solve(term, False) == [{}]
