import frontend
from tests.frontend.compiler.support import main, wires

AGENT = "let a : !int -> !int = agent { ... }"


def test_each_spawn_is_a_node_apart_from_the_named_one():
    source = main("spawn a(input, a)  spawn a(a, output)", lets=AGENT)
    assert set(wires(source)) == {"input > a#1", "a#1 > a", "a > a#2", "a#2 > output"}
    assert frontend.compile(source).call_sync(0, script={"a": [1], "a#2": [2]}) == [2]


def test_spawn_takes_ports_and_fields_with_inputs_first():
    lets = """let minus : (!int, !int) -> !int = plumb(l, r, o) {
            (l ⊗ r) ; barrier ; map(.[0] - .[1]) ; o }
        let two : !int -> (!int, !int) = copy"""
    chains = "input.a ; two  spawn minus(two@out1, input.b, output)"
    program = frontend.compile(main(chains, "!{a: int, b: int} -> !int", lets))
    assert program.call_sync({"a": 5, "b": 3}) == [2]


def test_a_spawned_agent_may_take_the_control_that_it_declares():
    lets = """let a : (!int, !{pause: bool}) -> !int = agent { ... }
        let go : !int -> !{pause: bool} = map({pause: false})"""
    assert "go > a#1@ctrl_in" in wires(main("input ; go  spawn a(input, go, output)", lets=lets))
    assert "input > a#1" in wires(main("spawn a(input, output)", lets=lets))
