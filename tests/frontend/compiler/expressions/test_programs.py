"""Random acyclic programs, compiled and run, against what their parts mean one value at a time."""

import attrs
import msgspec
from hypothesis import given, settings

import frontend
from kernel._types.model import NEVER, Tuple, union
from kernel._types.notation import show
from tests.frontend.compiler.expressions.generate import expressions
from tests.frontend.compiler.expressions.naive import Failure, evaluate
from tests.kernel.types.samples import randoms, some_type, some_value, text


@attrs.frozen
class Stream:
    """A chain, with the type and the values that it should give for each input."""

    source: str
    type: object
    batches: list


def stage(rng, stream, may_filter):
    for source, expr, typed in reversed(list(expressions(rng, stream.type, tries=12))):
        try:
            if source.startswith("map"):
                batches = [[evaluate(expr, value) for value in batch] for batch in stream.batches]
            elif may_filter:
                batches = [[v for v in batch if evaluate(expr, v)] for batch in stream.batches]
            else:
                continue
        except Failure:
            continue
        if typed.type is not NEVER:
            return Stream(source, typed.type, batches)
    return attrs.evolve(stream, source="id")


def chain(rng, stream, depth, one_to_one=False):
    """Only branches that answer each value exactly once may meet at a barrier."""
    joint = rng.choice(["barrier", "then"] + ["merge"] * (not one_to_one)) if depth else None
    if joint is None:
        return stage(rng, stream, may_filter=not one_to_one)
    one_to_one |= joint == "barrier"
    a = chain(rng, stream, rng.randrange(depth), one_to_one)
    b = chain(rng, a if joint == "then" else stream, depth - 1, one_to_one)
    if joint == "then":
        return attrs.evolve(b, source=f"{a.source} ; {b.source}")
    source = f"copy ; ({a.source} ⊗ {b.source}) ; {joint}"
    sides = list(zip(a.batches, b.batches, strict=True))
    if joint == "merge":
        return Stream(source, union([a.type, b.type]), [left + right for left, right in sides])
    pairs = [[list(pair) for pair in zip(*side, strict=True)] for side in sides]
    return Stream(source, Tuple((a.type, b.type)), pairs)


@settings(max_examples=60)
@given(randoms)
def test_a_random_program_agrees_with_the_interpreter(rng):
    while "..." in show(input := some_type(rng, rich=True)):
        pass
    values = [some_value(rng, input) for _ in range(3)]
    stream = chain(rng, Stream("", input, [[value] for value in values]), depth=3)
    source = f"let main : !({show(input)}) -> !json = plumb(i, o) {{ i ; {stream.source} ; o }}"
    program = frontend.compile(f"const limit = 2 {source}")
    for value, expected in zip(values, stream.batches, strict=True):
        printed = msgspec.to_builtins(expected)  # an output has a file's fields, and no content
        assert sorted(map(text, program.call_sync(value))) == sorted(map(text, printed)), source
