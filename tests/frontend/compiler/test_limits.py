import pytest

from tests.frontend.compiler.support import failure, graph, main


def doubling(levels, use="p{}"):
    return "let p0 : !int -> !int = id\n" + "".join(
        f"let l{n} : !int -> !int = plumb(i, o) {{ i ; {use.format(n)} ; o }}\n"
        f"let p{n + 1} : !int -> !int = plumb(i, o) {{ i ; l{n} ; {use.format(n)} ; o }}\n"
        for n in range(levels)
    )


def wrapping(levels, use="p{}"):
    lets = "let p0 : !int -> !int = id\n" + "".join(
        f"let p{n + 1} : !int -> !int = plumb(i, o) {{ i ; {use.format(n)} ; o }}\n"
        for n in range(levels)
    )
    return main(f"input ; p{levels} ; output", lets=lets)


def aliases(levels, shape):
    lets = "".join(f"type T{n} = {shape.format(f'T{n + 1}')}\n" for n in range(levels))
    return main("input ; output", "!T0 -> !T0", f"{lets} type T{levels} = int")


def mapping(expression):
    return f"let main : !int -> !json = map({expression})"


NESTINGS = {
    "parentheses": lambda n: mapping("(" * n + "1" + ")" * n),
    "records": lambda n: mapping("{a: " * n + "1" + "}" * n),
    "signs": lambda n: mapping("-" * n + "1"),
    "conditions": lambda n: mapping("if true then 1 else " * n + "1"),
    "differences": lambda n: mapping("1" + " - 1" * n),
    "tensors": lambda n: main(
        "input ; " + "(id ⊗ id ; " * n + "id" + ") ; merge" * n + " ; output"
    ),
    "written types": lambda n: main(
        "input ; output", "!" + "[" * n + "int" + "]" * n + " -> !json"
    ),
    "named types": lambda n: aliases(n, "({0}, {0})"),
    "inferred types": lambda n: main("input ; " + "map([.]) ; " * n + "output", "!int -> !json"),
    "instances": wrapping,
    "private instances": lambda n: wrapping(n, "race(p{})"),
}


@pytest.mark.parametrize("nested", NESTINGS.values(), ids=NESTINGS)
def test_nesting_is_refused_only_past_its_limit(nested):
    assert graph(nested(98)).name == "main"
    for levels in (102, 1100):
        assert "nesting limit of 100" in str(failure(nested(levels)))


def test_source_past_its_limit_is_refused_by_its_size_in_bytes():
    assert "4 MiB" in str(failure("#" + "é" * 2**21))


@pytest.mark.parametrize("use", ["p{}", "race(p{})"])
def test_a_program_that_doubles_is_refused_without_being_expanded(use):
    source = main("input ; p45 ; output", lets=doubling(45, use))
    assert "100,000 nodes" in str(failure(source))


def test_length_is_not_nesting():
    assert len(graph(main("input ; " + "id ; " * 3000 + "output")).nodes) == 3004
    assert graph(aliases(2000, "{0}")).input_type.name == "int"
    for operator in (" + 1", " ?? 1"):
        assert graph(mapping("." + operator * 1100)).name == "main"
    assert graph(mapping("true" + " or . = 1" * 1100)).name == "main"
