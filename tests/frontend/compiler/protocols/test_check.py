import pytest

from tests.frontend.compiler.analysis.support import diagnostics

LETS = """
type A = { a: int }
type B = { b: int }
let peer : !A -> !B = agent { ... }
let other : !A -> !B = agent { ... }
let wrapped : !A -> !B = plumb(i, o) { i ; peer ; filter(b > 0) ; o }
let choosy : !A -> !B = plumb(i, o) { i ; filter(a > 0) ; map({ b: a }) ; o }
let before : !A -> !A = plumb(i, o) { i ; filter(a > 0) ; o }
let after : !B -> !B = plumb(i, o) { i ; copy ; merge ; o }
let harmless : !B -> !B = plumb(i, o) { i ; map({ b: b + 1 }) ; o }
let safe : !A -> !B = plumb(i, o) { i ; try(peer) ; (id * map({ b: 0 })) ; merge ; o }
protocol Server = recv A . send B . loop
"""
ASK = "send A . recv B . loop"
SERVED = "P ; Server ; P   Server@A ; map({ b: a }) ; Server@B"


def said(steps, chains):
    main = f"plumb(input, output) {{ input ; P@A   P@B ; output   {chains} }}"
    found = diagnostics(f"{LETS} protocol P = {steps}  let main : !A -> !B = {main}")
    return [f"{d.severity}[{d.code}]: {d.message}".partition(", on the way")[0] for d in found]


@pytest.mark.parametrize(
    "chains",
    ["P ; wrapped ; P", "P ; choosy ; P", "P ; safe ; P", "P ; peer ; harmless ; P", SERVED],
)
def test_a_sound_peer_is_accepted(chains):
    assert said(ASK, chains) == []


@pytest.mark.parametrize(
    ("chains", "message"),
    [
        ("P ; before ; peer ; P", "this filters values"),
        ("P ; peer ; after ; harmless ; P", "this merges streams"),
        ("P ; peer ; copy ; (P * discard)", "this copies values"),
        ("P ; wrapped ; P   input ; wrapped", "`wrapped@i` has two writers"),
        ("P ; peer ; discard", "`P` is not wired to a peer: no wire leads to `P`"),
        ("input ; peer ; P", "`P` is not wired to a peer: no wire leaves `P`"),
        (
            "P ; peer ; discard  input ; other ; P",
            "`P` sends to `peer`, but is answered by `other`",
        ),
    ],
)
def test_a_fault_on_the_way_is_named(chains, message):
    assert said(ASK, chains) == [f"error[protocol]: {message}"]


def test_a_protocol_cannot_send_what_the_one_that_faces_it_never_receives():
    steps = "send A . recv B . send string . recv B as last . loop"
    assert said(steps, SERVED + ' input ; map("x") ; P@string') == [
        "error[protocol]: the peer of `P` cannot take `send string`"
    ]


def test_a_dead_step_is_only_a_warning_if_another_branch_can_finish():
    steps = """send A . { good: recv (B where b > 0) as good . loop,
                          bad: recv B as bad . send A as again . recv B . loop }"""
    assert said(steps, "P ; peer ; P   P@B ; map({ a: b }) ; P@again") == [
        "warning[deadlock]: the step `P@again` waits for a value that only a later step can give"
    ]


def test_two_protocols_that_both_listen_first_are_a_deadlock():
    (message,) = said("recv B . send A . loop", SERVED)
    assert message.startswith("error[deadlock]")
    assert "waits for an answer" in message


@pytest.mark.parametrize(
    ("chains", "kinds"), [("", ["error[protocol]"] * 2), ("input ; P@x", ["warning[unused]"])]
)
def test_a_choice_needs_one_branch_that_can_be_taken(chains, kinds):
    found = said("send A . recv B . { x: loop, y: end }", f"P ; peer ; P  {chains}")
    assert [message.partition(":")[0] for message in found] == kinds


def test_a_branch_behind_a_wider_one_is_never_taken():
    wide, narrow = "x: recv B . loop", "y: recv (B where b > 1) as big . loop"
    assert said(f"send A . {{ {narrow}, {wide} }}", "P ; peer ; P") == []
    assert said(f"send A . {{ {wide}, {narrow} }}", "P ; peer ; P") == [
        "warning[unused]: an earlier branch takes every answer that fits `recv big`"
    ]


@pytest.mark.parametrize(
    ("peer", "ending", "errors"),
    [("peer", "end", 1), ("map({ b: a })", "loop", 1), ("map({ b: a })", "end", 0)],
)
def test_a_last_message_may_go_unanswered_unless_the_peer_is_an_agent(peer, ending, errors):
    found = said(f"send A . recv B . send A as bye . {ending}", f"P ; {peer} ; P  input ; P@bye")
    assert found == ["error[protocol]: this round ends before each message has its answer"] * errors


@pytest.mark.parametrize("type", ["A | B", "A where a > 0"])
def test_a_type_that_needs_parentheses_is_told_so(type):
    (error,) = diagnostics(f"protocol P = send {type} as x . loop")
    assert "in parentheses" in error.hint


def test_a_message_that_is_no_control_cannot_go_to_the_control_port():
    assert said(ASK, "input ; peer ; output   P ; peer@ctrl_in   peer@ctrl_out ; P") == [
        "error[protocol]: the peer of `P` cannot take `send A`: `ctrl_in` has no field `a`"
    ]
