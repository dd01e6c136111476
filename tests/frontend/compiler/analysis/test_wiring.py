import gc

import pytest

from tests.frontend.compiler.analysis.support import codes
from tests.frontend.compiler.support import main

LETS = """
let a : !int -> !int = agent { ... }
let b : !int -> !int = agent { ... }
let few : !int -> !int = agent { max_messages: 3 }
let told : !int -> (!int, !{ok: bool}) = agent { ... }
let x : !int -> !int = id
let y : !int -> !int = id
let last : !int -> !int = buffer(latest: 0)
let positive : !int -> !int = filter(. > 0)
let retry : !int -> (!int, !{input: int}) = try(a)
let add : (!int, !int) -> !int = plumb(l, r, o) { (l * r) ; barrier ; map(.[0] + .[1]) ; o }
let stuck : !int -> !int = plumb(i, o) { (i * x) ; add ; x ; o }
let again : !int -> !int = plumb(i, o) { i ; stuck ; o }
let call : int -> int = tool { process: stuck }
let user : !int -> !int = agent { tools: [call] }
let signs : !int -> !int = plumb(i, o) { i ; (filter(. < 0) * filter(. > 0)) ; merge ; o }
"""
SUM = "barrier ; map(.[0] + .[1])"

FAULTS = {
    "input ; stuck ; again ; output": ["deadlock"],
    "input ; race(stuck, a) ; output": ["deadlock"],
    "input ; map([.]) ; each(again) ; map(0) ; output": ["deadlock"],
    "input ; user ; output": ["deadlock"],
    "input ; output  x ; positive ; x": ["deadlock"],
    f"(input * x) ; {SUM} ; x  (x * y) ; {SUM} ; y ; output": ["deadlock"] * 2,
    f"(input ; last * x) ; {SUM} ; x ; output": ["deadlock"],
    "input ; a  a@ctrl_out ; map(0) ; output": ["deadlock"],
    "input ; a ; b ; a ; output": ["endless"],
    "input ; x ; race(a, positive) ; x ; output": ["endless"],
    "input ; a ; buffer(single) ; positive ; b ; buffer(bounded: 2) ; a ; output": ["may-block"],
    "input ; x ; positive ; buffer(single) ; x ; output": ["may-block"],
    f"(input * x ; initial(0) ; buffer(single)) ; {SUM} ; x ; output": ["may-block"],
    "input ; (buffer(single) * buffer(swap)) ; merge ; a ; output": [],
    "input ; output  input ; a": ["unused"],
    "input ; output  input ; told": ["unused"],
    "input ; (positive * a) ; add ; output": ["unpaired"],
    f"input ; (a ; filter(. > 0) * b ; filter(. > 0)) ; {SUM} ; output": ["unpaired"],
    f"input ; (id * id * positive) ; {SUM} ; output": ["unpaired"],
    f"input ; ((id * a) ; {SUM} ; positive * b) ; {SUM} ; output": ["unpaired"],
    "input ; signs ; race(signs) ; output": ["gap"],
    "input ; copy ; (id ; positive * filter(. < 0)) ; merge ; output": ["gap"],
    "input ; positive ; output  input ; filter(. < 0) ; output  input ; a ; discard": ["gap"],
    "input ; filter(. >= 0) ; (positive * filter(. > 5)) ; merge ; output": ["gap"],
    "input ; (id * signs) ; add ; output": ["gap"],
}

SOUND = [
    "(input * x ; initial(0)) ; add ; x ; output",
    f"(input * x ; last) ; {SUM} ; x ; output",
    "input ; a ; output  a@ctrl_out ; discard",
    "input ; a ; map({pause: false}) ; a@ctrl_in  a@telemetry.input_tokens ; output",
    "input ; a ; few ; a ; output",
    "input ; a ; positive ; a ; output",
    "input ; x ; race(positive) ; x ; output",
    "input ; retry  retry@out ; output  retry@failed.input ; retry",
    "input ; a ; buffer(single) ; positive ; b ; a ; output",
    "input ; a ; positive ; buffer(swap) ; a ; output",
    "input ; (buffer(single) * buffer(single)) ; merge ; a ; output",
    "input ; output  input ; a ; discard",
    "input ; positive ; (a * b) ; add ; output",
    f"input ; (filter(. > 0) ; a * filter(.>0) ; b) ; {SUM} ; output",
    f"input ; (filter(. > 0) * filter(1 <= .)) ; {SUM} ; output",
    f"input ; (id * positive ; last) ; {SUM} ; output",
    "input ; (id * (positive * filter(. <= 0)) ; merge) ; add ; output",
    "input ; signs ; output  input ; filter(. = 0) ; discard",
    "input ; signs ; output  input ; a ; output",
    "input ; filter(. != 0) ; signs ; output",
    "input ; filter(. * . > 0) ; signs ; output",
]


@pytest.mark.parametrize("chains", FAULTS)
def test_a_fault_is_reported_once(chains):
    assert codes(main(chains, lets=LETS)) == FAULTS[chains]


@pytest.mark.parametrize("chains", SOUND)
def test_sound_wiring_raises_no_alarm(chains):
    assert codes(main(chains, lets=LETS)) == []


def test_a_loop_may_be_longer_than_the_stack():
    assert codes(main(f"input ; x ; {'id ; ' * 2000} x ; output", lets=LETS)) == ["endless"]


@pytest.mark.parametrize("chains", ["input ; output", "input ; stuck ; output"])
def test_checking_leaves_the_garbage_collector_running(chains):
    codes(main(chains, lets=LETS))
    assert gc.isenabled()
