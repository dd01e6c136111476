"""The programs and scripts behind the journals in this folder. A journal refuses any other text."""

import json
from dataclasses import dataclass
from pathlib import Path

FOREVER = 1000  # seconds
NEVER = {"$repeat": {"$after": FOREVER, "reply": "$echo"}}


@dataclass(frozen=True)
class Case:
    source: str
    inputs: list
    # By script key. A reply is `(ticks, reply)`, or just the ticks before an echo, or `NEVER`.
    replies: dict
    # By script key: the call, from 0, that is under way when the process is killed.
    killed_at: dict
    flags: tuple = ()
    stopped_by: tuple = ()  # flags that end a run early, for a third journal

    def command(self, tick, hangs=None):
        """Write the program and its script to the current folder, and return the arguments."""
        script = {key: [_timed(r, tick) for r in rs] for key, rs in self.replies.items()}
        for key, index in (hangs or {}).items():
            script[key][index] = NEVER
        Path("p.plumb").write_text(self.source)
        Path("script").write_text(json.dumps(script))
        return "run", "p.plumb", "--script", "script", "--journal", "j", *self.flags

    @property
    def stdin(self):
        return "".join(json.dumps(value) + "\n" for value in self.inputs)


def _timed(reply, tick):
    if reply is NEVER:
        return reply
    ticks, reply = reply if isinstance(reply, tuple) else (reply, "$echo")
    return {"$after": ticks * tick, "reply": reply}


def _tools(*uses):
    return {"$tools": [{"name": name, "input": input} for name, input in uses]}


REFUSED = {"$fail": "refused"}
AGENTS = "".join(f"let {name} : !int -> !int = agent {{ ... }}\n" for name in "abc")

LOOPS = """
let count : !int -> !int = plumb(i, o) {
  let n : !int -> !int = id
  i ; n ; filter(. % 10 != 0) ; map(. - 1) ; n
  n ; o
}
let main : !int -> !int = plumb(i, o) {
  let n : !int -> !int = id
  i ; count ; a ; o
  i ; b ; n ; filter(. < 200) ; map(. + 100) ; n
  n ; filter(. > 100) ; o
}
"""
LOOP_REPLIES = {"a": [2, 2, 2, 2, 2, 2, 2, 2, 2], "b": [3.1, 4.3, 4.7]}

CASES = {
    "cut": Case(AGENTS + LOOPS, [12, 21, 33], LOOP_REPLIES, {"a": 3}, (), ("--max-calls", "6")),
    "cut-overlap": Case(
        AGENTS + LOOPS, [12, 21, 33], LOOP_REPLIES, {"a": 4, "b": 2}, ("--overlap",)
    ),
    "each": Case(
        AGENTS
        + """
let one : !int -> !int = plumb(i, o) {
  let n : !int -> !int = id
  i ; a ; n ; filter(. < 10) ; map(. + 10) ; n
  n ; o
}
let many : ![int] -> ![int] = each(one, jobs: 2)
let main : ![int] -> !json = plumb(i, o) {
  i ; try(many) ; (id * map(reason)) ; merge ; o
  i ; map(sum(.)) ; b ; o
}
""",
        [[1, 2, 3], [4, 5, 6], [7, 8, 9], [0]],
        {
            "a": [2],
            "try/many[0]/one/a": [5],
            "try/many[3]/one/a": [NEVER],
            "try/many[4]/one/a": [(2, REFUSED)],
            "try/many[7]/one/a": [3],
            "b": [1.1, 5, 4.4, 3],
        },
        {"try/many[7]/one/a": 0, "b": 3},
    ),
    "race": Case(
        AGENTS
        + """
let left : !int -> !int = plumb(i, o) { i ; a ; map(. + 10) ; o }
let right : !int -> !int = plumb(i, o) { i ; b ; map(. + 20) ; b2 ; o
  let b2 : !int -> !int = agent { ... } }
let main : !int -> !int = plumb(i, o) { i ; (race(left, right) * c) ; merge ; o }
""",
        [1, 2, 3, 4, 5],
        {
            "a": [3, 9, (1, REFUSED), NEVER],
            "b": [1, 1, 2, 1, 1],
            "b2": [9, 2, 2, 2, 2],
            "c": [4.5, 3.1, 1, 4, 4],
        },
        {"b2": 3, "c": 3},
    ),
    "try": Case(
        AGENTS
        + """
let risky : !int -> !int = plumb(i, o) { i ; a ; o   a ; map(round(60 / .)) ; b ; o }
let field : !{n: int} -> !int = plumb(i, o) { i ; map(n) ; c ; o }
let main : !int -> !json = plumb(i, o) {
  i ; try(risky) ; (id * map({input, reason})) ; merge ; o
  i ; map({n: .}) ; with(m: field) ; o
}
""",
        [1, 0, 2, 3, 4],
        {"a": [1, 2, 1, 1, 1], "b": [1, (2, REFUSED), 2, 2], "c": [3.1, 2, 1, 4, 4]},
        {"b": 2, "c": 3},
    ),
    "tools": Case(
        AGENTS
        + """
let ask : int -> int = tool { process: a, description: "Asks." }
let wired : int -> int = tool { description: "Served by the wiring." }
let user : !int -> !int = agent { tools: [ask, wired], operator: true }
let main : !int -> !json = plumb(i, o) {
  i ; user ; o
  user@tool_out ; map({id, content: 1}) ; user@tool_in
  user@tool_out ; map(input) ; o
  i ; map(. + 100) ; b ; o
}
""",
        [1, 2, 3],
        {
            "user": [
                (1, _tools(("ask", 7), ("wired", 8), ("ask", 9))),
                (1, _tools(("ask_operator", {"question": "Well?"}))),
                (1, 10),
                (1, _tools(("ask", 4), ("ask", 5), ("wired", 6))),
                (1, 20),
                (1, _tools(("wired", 3), ("ask", 2))),
                (1, 30),
            ],
            "a": [1],
            "user/ask[0]/a": [3],
            "user/ask[2]/a": [2],
            "ask_operator": [(1, "yes")],
            "b": [2.5, 5.1, 5],
        },
        {"user/ask[2]/a": 0, "b": 2},
    ),
    "control": Case(
        AGENTS
        + """
let main : !int -> !json = plumb(i, o) {
  i ; b ; o
  i ; filter(. = 2) ; map({set_model: "other"}) ; b@ctrl_in
  i ; a ; map({pause: . = 2, get_memory: . < 4}) ; b@ctrl_in
  b@ctrl_out ; map([length(memory ?? [])]) ; o
  b@telemetry ; map(last) ; o
}
""",
        [1, 2, 3, 4],
        {"a": [1, 2.1, 4, 4], "b": [2, 2, 2, 2]},
        {"a": 2},
    ),
    "bounded": Case(
        AGENTS
        + """
let main : !int -> !int = plumb(i, o) {
  let slot : !int -> !int = buffer(bounded: 1)
  i ; buffer(bounded: 2) ; a ; slot ; c ; o
  a ; map(-.) ; o
  i ; filter(. = 2) ; b ; map(. * 100) ; o
}
""",
        [1, 2, 3, 4, 5, 6, 7, 8],
        {"a": [1] * 8, "b": [5.5], "c": [3.1] * 8},
        {"c": 2},
        (),
        ("--max-calls", "8"),
    ),
    "lossy": Case(
        AGENTS + "let main : !int -> !int = plumb(i, o) { i ; a ; buffer(newest: 2) ; b ; o }\n",
        [1, 2, 3, 4, 5, 6, 7, 8],
        {"a": [1, 1, 1, 1, 3, 1, 1, 1], "b": [4.5, 9, 1, 1]},
        {"b": 1},
    ),
    "barrier": Case(
        AGENTS
        + """
let main : !int -> !json = plumb(i, o) {
  let either : !int -> !int = id
  i ; a ; either
  i ; b ; map(-.) ; either
  (either * i ; (id * id) ; merge ; c) ; barrier ; o
}
""",
        [1, 2, 3],
        {"a": [3, 1, 5], "b": [1, 5, 1], "c": [2] * 6},
        {"c": 2},
    ),
    "question": Case(
        AGENTS
        + """
let boss : !int -> !bool = human { prompt: "Pay?" }
let main : !int -> !json = plumb(i, o) { i ; a ; boss ; o   i ; b ; o }
""",
        [1, 2, 3],
        {"a": [1, 1, 1], "boss": [(2, True), (2, False), (2, True)], "b": [1.5, 2.6, 3]},
        {"boss": 1, "b": 2},
    ),
    "batch": Case(
        AGENTS
        + """
let main : !int -> !int = plumb(i, o) {
  let n : !int -> !int = id
  i ; a ; n ; filter(. < 10) ; map(. + 10) ; n
  n ; filter(. >= 10) ; b ; o
}
""",
        [1, 2, 3, 4, 5, 6],
        {"a": [1], "b": [1], "input[1]/a": [3], "input[3]/b": [2], "input[5]/a": [2]},
        {"input[3]/b": 0, "input[5]/a": 0},
        ("--each", "--jobs", "2"),
        ("--max-calls", "5"),
    ),
}
