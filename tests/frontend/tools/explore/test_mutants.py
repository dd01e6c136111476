from benchmarks.mutants import EXAMPLES, judge


def test_the_benchmark_tells_a_caught_slip_from_one_that_escapes(tmp_path):
    path = tmp_path / "p.plumb"
    path.write_text("#   plumb run p.plumb < in\nlet main : !int -> !bool = map(. < 5)")
    (tmp_path / "in").write_text("4\n")
    assert [(slip.text, verdict) for slip, verdict in judge(path)] == [
        (">=", "escapes"),
        (">", "escapes"),
    ]
    assert {verdict for _, verdict in judge(EXAMPLES / "triage/triage.plumb")} == {"check error"}
