import re
from itertools import combinations, pairwise
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given
from hypothesis import strategies as st

import frontend
from frontend._tools.picture import FORMATS, draw
from frontend._tools.picture.layout import lay_out
from frontend._tools.picture.sketch import sketch
from tests.frontend.cli.harness import plumb
from tests.frontend.compiler.support import graph, main

ROOT = Path(__file__).parents[4]
NESTED = """
type Row = {n: int}
let f : !int -> !int = map(. * 2)
let t : int -> int = tool { process: f }
let a : !int -> !Row = agent { tools: [t] }
let sub : !int -> !int = plumb(i, o) { i ; a.n ; o  a@telemetry ; discard }
let m : (!int, !int) -> !int = merge
let main : ![int] -> !int = plumb(input, output) {
  input ; each(sub) ; map(sum(.)) ; m ; sub ; output }"""


def elements(source):
    return list(ElementTree.fromstring(draw(graph(source), "svg")).iter())


def tangle(pairs):
    names = sorted({f"p{i}" for pair in pairs for i in pair})
    lets = "".join(f"let {name} : !int -> !int = id " for name in names)
    chains = [f"input ; {name}" for name in names] + [f"p{a} ; p{b}" for a, b in pairs]
    return main(" ".join(chains) + " input ; output", lets=lets)


def test_the_picture_in_the_readme_is_of_the_program_above_it():
    source = (ROOT / "README.md").read_text("utf-8").split("```plumb\n")[1].partition("```")[0]
    assert draw(graph(source), "svg") == (ROOT / "docs/review.svg").read_text("utf-8")


def test_the_picture_of_the_debate_is_current():
    drawn = plumb("graph", ROOT / "examples/debate/debate.plumb", "--format", "svg")
    assert drawn.out == (ROOT / "docs/debate.svg").read_text("utf-8")


def test_a_program_that_does_not_compile_has_no_picture(tmp_path):
    (tmp_path / "p.plumb").write_text("let")
    result = plumb("graph", tmp_path / "p.plumb")
    assert (result.code, result.out) == (1, "")
    assert "error[syntax]" in result.err


@pytest.mark.parametrize(
    ("format", "box", "dashed"),
    [
        ("mermaid", "subgraph ", "-.->"),
        ("dot", "subgraph cluster", "style=dashed"),
        ("svg", 'class="box"', 'stroke-dasharray="6 4"'),
    ],
)
def test_instances_are_boxed_and_control_is_dashed_and_types_are_shown(format, box, dashed):
    picture = draw(graph(NESTED), format)
    assert (picture.count(box), picture.count(dashed)) == (4, 2)
    assert "[int]" in picture
    assert "Row = {n: int}" in picture


def test_a_node_has_the_path_that_a_trace_gives_it(tmp_path):
    trace = tmp_path / "trace.jsonl"
    frontend.compile(NESTED).call_sync([1], script={"a": [{"$repeat": {"n": 1}}]}, trace=trace)
    traced = set(re.findall(r'"path": ?"(.*?)"', re.sub(r"\[\d+\]", "", trace.read_text())))
    drawn = {e.get("data-path") for e in elements(NESTED) if e.get("class") == "node agent"}
    assert drawn == traced == {"sub/a", "each/sub/a"}


def test_a_loop_on_one_node_is_drawn_and_the_compilers_own_wires_are_not():
    source = main(
        "input ; m@in0  m ; m@in1  m ; output", lets="let m : !int * !int -> !int = merge"
    )
    arrows = [(a.source.path, a.target.path) for a in sketch(graph(source)).arrows]
    assert sorted(arrows) == [("input", "m"), ("m", "m"), ("m", "output")]


def test_agents_in_parallel_in_a_loop_stand_side_by_side():
    debate = frontend.load(ROOT / "examples/debate/debate.plumb")._compiled.graph
    tops = {part.path: frame.y for part, frame in lay_out(sketch(debate)).frames.items()}
    assert tops["proposer"] == tops["opposer"] < tops["chair"]


def test_text_stays_text():
    source = 'let main : !int -> !string = map("""<b>&lt;"]\\N`%%{\x1b""")'
    assert 'map("""<b>&lt;"]\\N`%%{\\x1b""")' in [e.text for e in elements(source)]
    assert r"<b>&amp;lt;\"]\\N`%%{\\x1b" in draw(graph(source), "dot")
    escaped = "#60;b#62;#38;lt#59;#34;]#92;N#96;#37;#37;{#92;x1b"
    assert escaped in draw(graph(source), "mermaid")


@pytest.mark.parametrize("format", FORMATS)
def test_the_deepest_program_is_drawn(format):
    lets = "let p0 : !int -> !int = id " + "".join(
        f"let p{i + 1} : !int -> !int = race(p{i}) " for i in range(99)
    )
    assert "p0" in draw(graph(main("input ; p99 ; output", lets=lets)), format)


@given(st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), max_size=9))
def test_no_shape_touches_another_and_no_arrow_passes_through_one(pairs):
    layout = lay_out(sketch(graph(tangle(pairs))))
    boxes = [(f.x, f.y, f.x + f.width, f.y + f.height) for f in layout.frames.values()]
    steps = [
        (min(a.x, b.x), min(a.y, b.y), max(a.x, b.x), max(a.y, b.y))
        for route in layout.routes
        for a, b in pairwise(route.points)
    ]
    for a, b in [*combinations(boxes, 2), *((box, step) for box in boxes for step in steps)]:
        assert max(a[0] - b[2], b[0] - a[2], a[1] - b[3], b[1] - a[3]) > -0.01
    assert all(0 <= x0 <= x1 <= layout.width for x0, _, x1, _ in boxes + steps)


def test_many_long_wires_do_not_make_the_picture_quadratic():
    routes = lay_out(sketch(graph(tangle([*pairwise(range(400))])))).routes
    assert sum(len(route.points) for route in routes) < 25 * len(routes)
