"""Which programs carry values from one input to the next."""

import pytest

from frontend._compiler import carries_values
from frontend._runtime import Compiled

PARTS = """
let ask : !int -> !int = agent { prompt: "p" }
let total : !int -> !int = id
let delay : !int -> !json = plumb(i, o) { i ; (id * initial(0)) ; barrier ; o }
let echo : !int -> !int = id
type A = { a: int }
type B = { b: int }
type C = { c: int }
protocol Twice = send A . recv B . send C . loop
let peer : !(A | C) -> !B = plumb(i, o) { i ; filter(. is A) ; map({ b: a }) ; o }
"""
TWICE = "Twice ; peer ; Twice  i ; map({ a: . }) ; Twice@A  Twice@B ; o"


@pytest.mark.parametrize(
    ("body", "carrier"),
    [
        ("i ; ask ; o", None),
        ("i ; (id * ask) ; barrier ; o", None),
        ("i ; (id * ask) ; barrier(matched) ; o", None),
        ("i ; (id * ask) ; barrier(arrival) ; o", "barrier"),
        ("i ; (id * buffer(latest: 0)) ; barrier(matched) ; o", "barrier"),
        ("i ; (id * initial(0) ; map(. + 1) ; ask) ; barrier ; o", "barrier"),
        ("(i * total ; initial(0)) ; barrier ; map(.[0] + .[1]) ; total ; o", "barrier"),
        ("i ; try(delay) ; (id * id) ; merge ; o", "barrier"),
        ("i ; race(delay, echo) ; o", "barrier"),
        ("i ; map([.]) ; each(delay) ; o", None),
        ("i ; initial(0) ; ask ; o", "initial"),
        (
            "i ; filter(false) ; map({ set_temp: 1 }) ; initial({ set_temp: 0 }) ; ask@ctrl_in"
            "  i ; (id * ask) ; barrier ; o",
            None,
        ),
        (TWICE + "  Twice@B ; map({ c: b }) ; Twice@C", None),
        (TWICE + "  i ; map({ c: . }) ; Twice@C", "Twice"),
    ],
)
def test_a_program_carries_values_by_a_barrier_a_seed_or_a_protocol(body, carrier, tmp_path):
    path = tmp_path / "p.plumb"
    path.write_text(f"{PARTS}let main : !int -> !json = plumb(i, o) {{ {body} }}")
    node = carries_values(Compiled.load(str(path)).graph)
    assert (node and node.name) == carrier
