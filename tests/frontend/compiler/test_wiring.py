import json

import pytest

from kernel._types.notation import show
from tests.frontend.compiler.support import codes, graph, main, nodes, wires

F = "let f : !int -> !int = map(. + 1)\n"
A = "let a : !string -> !string = agent { ... }\n"
RECORD = "!{x: int, y: int}"


def test_every_mention_of_a_name_is_one_node_and_a_repeated_wire_is_one_wire():
    source = main("input ; f ; output  input ; f  f ; f", lets=F)
    assert [wire.source.node.path for wire in graph(source).wires].count("input") == 1
    assert wires(source).keys() == {"input > f", "f > output", "f > f"}


def test_each_stage_in_place_is_a_node_of_its_own():
    assert wires(main("input ; id ; id ; output")).keys() == {
        "input > id",
        "id > id#2",
        "id#2 > output",
    }


def test_each_instance_of_a_plumb_has_its_own_nodes():
    sub = "let sub : !string -> !string = plumb(i, o) { i ; a ; o }"
    found = nodes(main("input ; a ; sub ; output", "!string -> !string", A + sub))
    assert [path for path, node in found.items() if node.name == "a"] == ["a", "sub/a"]


def test_a_local_let_hides_an_outer_one_and_is_not_seen_outside():
    source = main("input ; f ; output  let f : !int -> !int = agent {}", lets=F)
    assert "ctrl_in" in nodes(source)["f"].inputs
    other = "let g : !int -> !int = plumb(i, o) { let h : !int -> !int = id  i ; h ; o }"
    assert codes(main("input ; h ; output", lets=other)) == ["unknown-name"]


def test_a_semicolon_binds_tighter_than_a_tensor():
    found = wires(main("input ; (f ; id ⊗ map(1)) ; merge ; output", lets=F))
    assert {"input > f", "f > id", "input > map", "id > merge", "map > merge"} < found.keys()


@pytest.mark.parametrize(
    ("middle", "type"),
    [
        ('(id ⊗ map("s"))', '(int, "s")'),
        ('(id ⊗ map("s")) ; (map(true) ⊗ id)', '(bool, "s")'),
        ("copy", "(int, int)"),
        ("copy ; (id ⊗ id ⊗ id)", "(int, int, int)"),
        ("(copy ⊗ map(true)) ; (id ⊗ id ⊗ id ⊗ id)", "(int, int, int, bool)"),
        ("(id ; copy) ; ((id ⊗ id) ⊗ id)", "(int, int, int)"),
        ("(id ⊗ id ⊗ id ⊗ map(true)) ; (barrier ⊗ id)", "((int, int, int), bool)"),
        ("(id ⊗ map(true) ⊗ id ⊗ id) ; (merge ⊗ barrier)", "(int | bool, (int, int))"),
        ("(id ⊗ id ⊗ id ⊗ map(true)) ; (id ⊗ discard ⊗ id)", "(int, bool)"),
        ("(map(true) ⊗ input)", "(bool, int)"),
    ],
)
def test_stages_in_place_take_their_widths_and_types_from_their_neighbours(middle, type):
    source = main(f"input ; {middle} ; barrier ; map(.) ; output", "!int -> !json")
    *_, last = (node for node in graph(source).nodes if node.name == "map")
    assert show(last.inputs["in"]) == type


@pytest.mark.parametrize(
    "middle",
    [
        "(id ⊗ id)",
        "(id ⊗ id) ; (id ⊗ id ⊗ id) ; merge",
        "discard",
        "input",
        "barrier ; map(1)",
        "(id ⊗ id ⊗ id ⊗ id ⊗ id) ; (merge ⊗ merge) ; merge",
    ],
)
def test_any_other_meeting_of_streams_is_one_width_error(middle):
    assert codes(main(f"input ; {middle} ; output")) == ["width"]


def test_a_merge_of_two_copies_keeps_both():
    found = wires(main("input ; copy ; merge ; output"))
    assert {"copy > merge", "copy > merge#2", "merge#2 > merge"} < found.keys()


def test_ports_are_named_by_parameters_or_by_number():
    lets = """
    let sub : (!int, !int) -> !int = plumb(left, right, sum) { left ; sum  right ; sum }
    let pair : !int ⊗ !int -> !(int, int) = barrier
    let two : !int -> !int * !int = copy"""
    chains = """input ; two  two@out1 ; sub@left  two@out0 ; (sub@right ⊗ pair@in1)
                sub@sum ; pair@in0  pair@out0 ; map(.[0]) ; output"""
    expected = {"two/out1 > sub/left", "two/out0 > pair@in1", "sub/sum > pair@in0", "pair > map"}
    assert expected < wires(main(chains, lets=lets)).keys()


def test_a_source_may_be_named_twice_in_a_tensor_but_an_input_may_not():
    assert "barrier" in nodes(main("input ; f  (f ⊗ f) ; barrier  f ; output", lets=F))
    assert codes(main("input ; (f ⊗ f ⊗ f) ; merge ; output", lets=F)) == ["shared"]
    assert codes(main("input ; (id ; f ⊗ id ; f) ; merge ; output", lets=F)) == ["shared"]


def test_a_declared_port_drops_the_fields_that_it_does_not_name():
    lets = (
        f"let m : !{{x: int}} ⊗ !{{y: int}} -> !json = merge  let n : {RECORD} -> !{{x: int}} = id"
    )
    found = wires(main("input ; m ; output  input ; n", f"{RECORD} -> !json", lets))
    value = {"x": 1, "y": 2}
    assert found["input > m/in0"].via(value) == found["n > n/out"].via(value) == {"x": 1}
    assert found["input > m/in1"].via(value) == {"y": 2}
    assert found["input > n"].via is None


def test_a_private_instance_sees_only_its_declared_fields():
    lets = "let p : !{x: int} -> !bool = agent {}"
    found = nodes(main("input ; with(y: p) ; output", f"{RECORD} -> !json", lets))
    assert show(found["with"].outputs["out"]) == "{x: int, y: bool}"
    assert found["with"].stage.process.wires[0].via({"x": 1, "y": 2}) == {"x": 1}


def test_a_record_written_out_reaches_a_string_agent_as_text():
    found = wires(main("input ; map({n: .}) ; a ; output", "!string -> !string", A))
    assert json.loads(found["map > a"].via({"n": "é"})) == {"n": "é"}


@pytest.mark.parametrize("middle", ["map({n: .}) ; id ; a", "map({n: .})", "m ; a", "map([.]) ; a"])
def test_nothing_else_becomes_text(middle):
    lets = A + "let m : !string -> !{n: string} = map({n: .})"
    source = main(f"input ; {middle} ; output", "!string -> !string", lets)
    assert codes(source) == ["type-mismatch"]


def test_a_declared_control_port_drops_fields_that_an_undeclared_one_refuses():
    chains = "input ; a ; output  input ; map({set_temp: 1, why: .}) ; a@ctrl_in"
    declared = "let a : (!string, !{set_temp: number}) -> !string = agent {}"
    via = wires(main(chains, "!string -> !string", declared))["map > a@ctrl_in"].via
    assert via({"set_temp": 1, "why": ""}) == {"set_temp": 1}
    assert codes(main(chains, "!string -> !string", A)) == ["type-mismatch"]


def test_a_private_graph_is_shared_between_its_uses():
    chains = "input ; race(f, f) ; try(f) ; (map([.]) ; each(f) ; output ⊗ discard)"
    found = nodes(main(chains, "!int -> ![int]", F))
    assert found["each"].stage.process is found["try"].stage.process
    assert found["each"].stage.jobs == 8
    assert found["try"].outputs.keys() == {"out", "failed"}


def test_an_agent_holds_its_settings_and_tools():
    source = f"""{F} let t : int -> number = tool {{ process: f, description: "Add one." }}
    let main : !int -> !int = agent {{ tools: [t], max_tokens: 1e3, mcp: [{{url: "u"}}] }}"""
    agent = nodes(source)["main"].stage
    assert json.dumps(agent.settings) == '{"max_tokens": 1000, "mcp": [{"url": "u"}]}'
    assert [(tool.name, tool.process.name) for tool in agent.tools] == [("t", "f")]


def test_an_error_is_reported_once_however_many_instances_it_has_and_even_with_none():
    lets = """let bad : !int -> !int = map(nope)  let unused : !int -> !Nope = id
              let sub : !int -> !int = plumb(i, o) { i ; bad ; o }"""
    assert codes(main("input ; bad ; sub ; output", lets=lets)) == ["unknown-name"] * 2


@pytest.mark.parametrize(
    "source",
    [
        main("input ; nope ; (id ⊗ id) ; barrier ; map(.[0]) ; output"),
        main("input ; f ; outptu", lets=F),
        main("input ; f ; output", lets="type T = [Nope]  let f : !T -> !T = map(.)"),
        main("input ; map(x) ; initial(1) ; map(y) ; output"),
    ],
)
def test_one_slip_gives_one_error(source):
    assert len(codes(source)) == 1
