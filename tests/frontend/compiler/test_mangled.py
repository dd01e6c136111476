import re

from hypothesis import given, settings
from hypothesis import strategies as st

from frontend._compiler.diagnostics import CompileError
from tests.frontend.compiler.support import graph

PROGRAM = '''
type Row = { n: int, tag?: "a" | "b", xs: [(int, string)] }
let f : !int -> !int = map(if . > 0 and not . is int then -. else . % 2)  # a note
let t : int -> int = tool { process: f, description: """raw""" }
let a : (!string, !{set_temp: number}) -> !Row = agent { tools: [t], max_retries: 1 }
let h : !{n: int} -> !bool = human { prompt: "?" }
let py : !int -> !int = python { call: "m:f" }
let m : !int ⊗ !int -> !int = merge
let sub : !int -> (!int, !int) = plumb(i, l, r) {
  let c : !int -> !int * !int = copy  i ; c ; (l ⊗ r) }
let main : !int -> !json = plumb(input, output) {
  input ; map({n: .}) ; a ; with(ok: h) ; filter(ok).xs ; map([x[0] for x in . if true]) ; each(f)
  (input ⊗ a.n ; buffer(latest: 0)) ; barrier ; output
  input ; initial(1) ; sub ; m ; race(f, py) ; try(f) ; (output ⊗ discard)
  a@telemetry ; copy ; merge ; map({set_temp: seconds}) ; buffer(newest: 2) ; a@ctrl_in
}'''
PIECES = re.findall(r'\s*(?:\w+|->|"+[^"]*"+|.)', PROGRAM)
PLACES = st.integers(0, len(PIECES) - 1)
WORDS = [place for place, piece in enumerate(PIECES) if piece.strip().isalnum()]

# Most random edits stop at the parser; one word for another often reaches the checker.
EDITS = st.one_of(
    st.tuples(PLACES, st.text(max_size=3) | st.sampled_from(PIECES)),
    st.tuples(st.sampled_from(WORDS), st.sampled_from(WORDS).map(lambda at: " " + PIECES[at])),
)


def test_the_program_compiles_before_it_is_mangled():
    assert graph("".join(PIECES)).name == "main"


@settings(max_examples=200)
@given(st.lists(EDITS, min_size=1, max_size=2))
def test_mangled_source_compiles_or_gives_a_diagnostic(edits):
    changed = dict(edits)
    source = "".join(changed.get(place, piece) for place, piece in enumerate(PIECES))
    try:
        paths = [node.path for node in graph(source).nodes]
    except CompileError as error:
        assert re.match(r"p\.plumb:\d+:\d+: error\[[a-z-]+\]: ", str(error))
    else:
        assert len(set(paths)) == len(paths)
