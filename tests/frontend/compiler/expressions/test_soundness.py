import pytest
from hypothesis import given

from kernel._types.check import checker
from kernel._types.fit import fits, projection
from kernel.errors import Failed
from tests.frontend.compiler.expressions.generate import expressions
from tests.frontend.compiler.expressions.naive import Failure, evaluate
from tests.kernel.types.samples import randoms, similar_type, some_type, some_value, text


@given(randoms)
def test_an_accepted_expression_keeps_to_its_type_and_agrees_with_the_interpreter(rng):
    rich = rng.random() < 0.5
    input = some_type(rng, rich=rich)
    values = [some_value(rng, input) for _ in range(6)]
    for source, expr, typed in expressions(rng, input, tries=50):
        port = similar_type(rng, typed.type, rich)
        for value in values:
            try:
                expected = evaluate(expr, value)
            except Failure:
                with pytest.raises((ZeroDivisionError, Failed)):
                    typed.function(value)
                continue
            assert text(typed.function(value)) == text(expected), source
            if source.startswith("filter") and not expected:
                continue
            output = value if source.startswith("filter") else expected
            checker(typed.type)(output)
            if fits(typed.type, port):
                project = projection(typed.type, port) or (lambda value: value)
                assert text(project(output)) == text(checker(port)(output)), source
