"""The programs that `benchmarks.crashes` kills, and the model that answers them."""

from __future__ import annotations

import os
import random
import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import attrs

import frontend
from tests.support.server import Request, Say

INPUTS = [f"v{number}" for number in range(5)]
_DECLARATIONS = "".join(
    f'let {name} : !string -> !string = agent {{ prompt: "{name}", max_tokens: 50 }}\n'
    for name in ("a", "b", "slow", "picky")
)
_DECLARATIONS += """
let ask : {text: string} -> string = tool { process: helper, description: "Asks." }
let helper : !{text: string} -> !string = plumb(i, o) { i ; map(text) ; a ; o }
let user : !string -> !string = agent { prompt: "user", max_tokens: 50, tools: [ask] }
let person : !string -> !string = human { prompt: "Well?" }

let risky : !string -> !string = plumb(i, o) { i ; race(a, b) ; picky ; o }
let guarded : !string -> !string = plumb(i, o) { i ; try(risky) ; (id * map(reason)) ; merge ; o }
let twice : !string -> ![string] = plumb(i, o) { i ; map([. + ".0", . + ".1"]) ; each(guarded) ; o }

let all_a : !string -> ![string] = plumb(i, o) { i ; map([. + ".0", . + ".1"]) ; each(a) ; o }
let all_b : !string -> ![string] = plumb(i, o) { i ; map([. + ".0", . + ".1"]) ; each(b) ; o }
let either : !string -> ![string] = race(all_a, all_b)

let payer : !string -> !string = agent {
  prompt: "user", max_tokens: 50, tools: ["benchmarks.crash_programs:ask"] }
let pay : !string -> !string = python { call: "benchmarks.crash_programs:ask" }
let keyed : !string -> !string = python { call: "benchmarks.crash_programs:pay_once" }
let tried : !string -> !string = plumb(i, o) { i ; try(pay) ; (id * map(input)) ; merge ; o }
"""


def ask(text: str) -> str:
    """Have an effect, and then take long enough for a kill to come."""
    with open("effects", "a") as effects:
        print(text, file=effects)
    time.sleep(random.uniform(0, 0.03))
    return text


def pay_once(text: str, call: frontend.Call) -> str:
    with suppress(FileExistsError):
        os.mkdir(f"key-{call.key}")
        ask(text)
    return text


@attrs.frozen
class Program:
    wiring: str
    requests: int  # the fewest that it makes
    is_correct: Callable[[list[Any]], bool]
    each: bool = False

    @property
    def source(self) -> str:
        return f"{_DECLARATIONS}let main : !string -> !json = plumb(i, o) {{ {self.wiring} }}"


def _each_is_one_of(choices: Callable[[str], list[Any]]) -> Callable[[list[Any]], bool]:
    return lambda out: (
        len(out) == len(INPUTS) and all(o in choices(v) for v, o in zip(INPUTS, out, strict=True))
    )


_guarded = _each_is_one_of(lambda v: [[f"{v}.0 {name} picky", "refused"] for name in "ab"])
_answered = _each_is_one_of(lambda v: [f"{v} a yes b"])
_paid = _each_is_one_of(lambda v: [f"{v} a b"])
_PAIR = 'i ; a ; map([. + ".0", . + ".1"]) ; each({}) ; o'
_paid_twice = _each_is_one_of(lambda v: [[f"{v} a.0", f"{v} a.1"]])


def _told(outputs: list[Any]) -> bool:
    """Each tool gave its result, or a failure that quotes its argument."""
    return [re.findall(r"v\d\.\d", said) for said in outputs] == [
        [f"{v}.0", f"{v}.1"] for v in INPUTS
    ]


PROGRAMS = {
    "parallel branches": Program(
        "i ; (a * b * slow) ; merge ; o",
        15,
        lambda out: sorted(out) == [f"{v} {name}" for v in INPUTS for name in ("a", "b", "slow")],
    ),
    "a half-full barrier": Program(
        "i ; (a * slow) ; barrier ; o", 10, _each_is_one_of(lambda v: [[f"{v} a", f"{v} slow"]])
    ),
    "tools": Program("i ; user ; o", 20, _each_is_one_of(lambda v: [f"{v}.0 a, {v}.1 a"])),
    "a lossy buffer": Program(
        "i ; a ; buffer(newest: 1) ; slow ; o",
        6,
        lambda out: out == sorted(set(out)) and out[-1] == "v4 a slow",
    ),
    "`race` in `try` in `each`": Program("i ; twice ; o", 20, _guarded),
    "`each` in `race` in `try`": Program(
        "i ; try(either) ; (id * map(reason)) ; merge ; o",
        10,
        _each_is_one_of(lambda v: [[f"{v}.0 {name}", f"{v}.1 {name}"] for name in "ab"]),
    ),
    "control": Program(
        "i ; a ; b   a ; map({set_model: .}) ; b@ctrl_in   b ; o",
        10,
        _each_is_one_of(lambda v: [f"{v} a b as {v} a"]),
    ),
    "questions": Program("i ; a ; person ; b ; o", 10, _answered),
    "a batch of `race` in `try` in `each`": Program("i ; twice ; o", 20, _guarded, each=True),
    "a batch with questions": Program("i ; a ; person ; b ; o", 10, _answered, each=True),
    "Python tools": Program("i ; payer ; o", 10, _told),
    "a Python stage": Program("i ; a ; pay ; b ; o", 10, _paid),
    "a Python stage with a key": Program("i ; a ; keyed ; b ; o", 10, _paid),
    "a Python stage in `try` in `each`": Program(_PAIR.format("tried"), 5, _paid_twice),
    "a batch of Python stages in `each`": Program(_PAIR.format("pay"), 5, _paid_twice, each=True),
}


def identify(request: Request) -> tuple[str, str, int]:
    """The agent, its input, and the step of its turn."""
    system, *messages = request.body["messages"]
    text = next(m["content"] for m in reversed(messages) if m["role"] == "user")
    return system["content"].split()[0], text, int(messages[-1]["role"] == "tool")


def respond(request: Request) -> Say:
    agent, text, step = identify(request)
    time.sleep(random.uniform(0, 0.06 if agent == "slow" else 0.015))
    if step:
        return Say(", ".join(message["content"] for message in request.body["messages"][-2:]))
    if agent == "user":
        return Say(calls=tuple(("ask", {"text": f"{text}.{n}"}) for n in range(2)))
    if agent == "picky" and ".1" in text:
        return Say(stop="refused")
    model = request.body["model"]
    return Say(f"{text} {agent}" + f" as {model}" * (model != "m"))
