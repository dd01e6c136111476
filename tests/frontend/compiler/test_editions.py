import pytest

from frontend._compiler import Files, compile_graph

MODULE = "let p : !int -> !int = id  let g(n: int) : !int -> !int = map(. + n)"
LETS = """use "m.plumb"
let a : !int -> !int = id
let g(n: int) : !int -> !int = map(. + n)
let hidden(n: int) : !int -> !int = id
let main : !int -> !json = plumb(i, o) {
  %s
  let hidden : !int -> !int = id
}"""


def shape(chains, edition):
    bundle = {
        "texts": {"p": LETS % chains, "m": MODULE},
        "uses": {"p": {'"m.plumb"': "m"}},
        "edition": edition,
    }
    graph, _ = compile_graph(Files.from_bundle(bundle, "."), "p")
    return [(node.path, type(node.stage), len(node.inputs)) for node in graph.nodes]


@pytest.mark.parametrize(
    ("stored", "today"),
    [
        ("i ; a(a) ; o", "i ; a  a ; o"),
        ("i ; o(i * i) ; merge ; o", "i ; o  (i * i) ; merge ; o"),
        ("i ; hidden(hidden) ; g(1) ; m.g(2) ; o", "i ; hidden  hidden ; g(1) ; m.g(2) ; o"),
        ("i ; m.p(m.p ; o)", "i ; m.p  m.p ; o"),
        ("spawn a(i, o)(i) ; o", "spawn a(i, o)  i ; o"),
        ("spawn g(1)(i, o)", "spawn g(1)(i, o)"),
        ("(i * i) ; barrier(i * i) ; merge ; o", "(i * i) ; barrier  (i * i) ; merge ; o"),
        ("(i * i) ; barrier(matched) ; o", "(i * i) ; barrier(matched) ; o"),
        (
            "i ; matched  (i * i) ; barrier (matched) ; o  let matched : !int -> !int = id",
            "i ; matched  (i * i) ; barrier  matched ; o  let matched : !int -> !int = id",
        ),
    ],
)
def test_a_bracket_that_started_a_chain_in_a_stored_program_still_does(stored, today):
    assert shape(stored, 2) == shape(today, 3)
