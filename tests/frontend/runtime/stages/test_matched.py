"""`barrier(matched)` and `barrier(arrival)`, from their spelling to their run."""

import pytest

from frontend._tools.picture import FORMATS, draw
from tests.frontend.compiler.analysis.support import codes, diagnostics
from tests.frontend.compiler.support import graph
from tests.frontend.runtime.stages.playing import play


def joined(barrier, lets=""):
    return f"""{lets}
let main : !int -> !(int, int) = plumb(input, output) {{
  input ; (filter(. % 2 = 0) * map(-.)) ; {barrier} ; output
}}"""


@pytest.mark.parametrize(
    "source",
    [
        joined("barrier(matched)"),
        joined("barrier ( matched, )"),
        joined("barrier (* by input *)\n(matched)"),
        joined("both", "let both : (!int, !int) -> !(int, int) = barrier(matched)"),
        joined("matched", "let matched : (!int, !int) -> !(int, int) = barrier(matched)"),
        joined("barrier(matched)", "let p : !int -> !int = plumb(matched, o) { matched ; o }"),
    ],
)
def test_it_pairs_the_values_of_one_input_and_counts_the_rest(source, caplog):
    assert codes(source) == []
    assert play(source, [1, 2, 3, 5, 4], seeds=1).values == [[2, -2], [4, -4]]
    (said,) = caplog.messages
    assert "dropped" in said
    assert said.endswith("3")


@pytest.mark.parametrize("barrier", ["barrier(arrival)", "barrier\n( arrival )"])
def test_arrival_pairs_across_inputs_with_no_warning(barrier):
    assert codes(joined(barrier)) == []
    assert play(joined(barrier), [1, 2]).outputs == [[2, -1]]


@pytest.mark.parametrize("arguments", ["()", "(matches)", "(matched: true)", "(matched, 2)", "(1)"])
def test_other_arguments_are_refused_with_the_usage(arguments):
    (error,) = diagnostics(joined(f"barrier{arguments}"))
    assert error.severity == "error"
    assert "barrier(matched)" in error.render()


@pytest.mark.parametrize("gap", ["", " ", "\n"])
def test_a_process_named_matched_does_not_hide_that_kind_of_barrier(gap):
    source = f"""
    let main : !int -> !int = plumb(input, output) {{
      input ; (matched * id) ; barrier{gap}(matched) ; map(.[0] + .[1]) ; output
      let matched : !int -> !int = map(. + 1)
    }}"""
    assert play(source, [1]).values == [3]


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("kind", ["matched", "arrival"])
def test_a_picture_tells_it_from_a_plain_barrier(format, kind):
    assert kind in draw(graph(joined(f"barrier({kind})")), format)
    assert kind not in draw(graph(joined("barrier")), format)
