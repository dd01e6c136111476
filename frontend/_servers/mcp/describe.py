"""What an MCP client is told about each tool."""

from __future__ import annotations

import inspect
import re
import textwrap
from pathlib import Path

from kernel._types import Type, memoised, options, parts, show
from kernel.errors import SettingsError

from ..._runtime import Compiled

_OPENING = re.compile(r"(?:#!.*\n)?+\s*(?:\(\*(?s:(.*?))\*\)|((?:[ \t]*#.*\n?)+))")
_MOST_PARTS = 100_000

CHECK = """\
Check a program in plumbing, a typed language for wiring LLM agents, and get its errors and \
warnings, with hints. Nothing is run and no file is read, so `use` is not available.

type Review = { score: int, advice: string, draft: string }
let writer : !string -> !string = agent { prompt: "Write a slogan. Revise it on feedback." }
let critic : !string -> !Review = agent { prompt: "Score this slogan from 0 to 100." }
let main : !string -> !string = plumb(input, output) {
  input ; writer ; critic
  critic ; filter(score < 85) ; map({ advice }) ; writer  # a loop
  critic ; filter(score >= 85).draft ; output
}

The program is `main`, with one input and one output.
Types: string, int, number, bool, null, json, "literal", [A], (A, B), {a: A, b?: B}, A | B, \
{[string]: A} (a map), `A where e` (such as `int where . >= 0`). A string after a field's type \
describes it to the model, and a field's name may be quoted. \
!A is a stream of A. A port sees only the fields that its type names.
A process is `let name : !A -> !B = BODY`. BODY is a stage, `agent { prompt: "..." }`, \
`python { call: "module:function" }`, `human { prompt: "..." }`, or `plumb(inputs, outputs) \
{ chains }`.
A chain is `a ; b ; c`. Every mention of a name is the same node. Several wires from a node copy, \
and several into a node merge. `(a * b)` runs two chains side by side, and one stream before it is \
copied to both: `input ; (a * b) ; barrier ; output` gives pairs.
Stages: id, copy, merge, discard; barrier (one value from each side, as a tuple, all of the same \
input; one with no partner is stuck); barrier(matched) (drops such a value: use it if a side \
filters or can fail); barrier(arrival) (pairs in order of arrival, across inputs); map(e); \
filter(e); `x.field` for `x ; map(field)`; initial(e) (emits e first, to seed a loop). \
These take named processes: each(p) (![A] -> ![B], in parallel); race(p, q); with(f: p) (adds p's \
answer to a record as the field f); try(p) (a second stream reports failures).
Nothing is converted, except that `map({...})` wired straight into a !string agent arrives as JSON \
text.
Expressions: `.` is the value, `name` one of its fields, `.[0]` an element; {a, b: e}, [e, e], \
[e for x in xs if c], if c then a else b, and, or, not, =, !=, <, <=, >, >=, e is T, ??, \
+ - * / %; length, contains, lower, upper, trim, split, join, sum, min, max, round, to_json, \
matches(s, pattern), keys, values; m[key] reads a map, or gives null; f"text {e}".
Agent settings: prompt, provider, model, effort, max_tokens, max_retries, amnesiac, max_messages, \
tools: [name]. A tool is `let name : A -> B = tool { process: p, description: "..." }`."""


def name(program: Compiled) -> str:
    """The tool's name: the file's stem, in the characters that every model API accepts."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", Path(program.name).stem)[:64]


def description(program: Compiled) -> str:
    text = program.files.read(program.name).replace("\r\n", "\n")
    comment = ""
    if opening := _OPENING.match(text):
        lines = re.sub(r"(?m)^[ \t]*#+", "", opening[2] or "")
        comment = inspect.cleandoc(opening[1] or "") or textwrap.dedent(lines)
    input, output = show(program.graph.input_type), show(program.graph.output_type)
    return comment.strip() or f"Run the program {name(program)}, from {input} to {output}."


def require_small_types(program: Compiled) -> None:
    """Refuse huge schemas. One spells out every use of a named type, so it can be exponential."""
    if _size(program.graph.input_type) + _size(program.graph.output_type) > _MOST_PARTS:
        raise SettingsError(
            f"{program.name}: the types of main pass the limit of {_MOST_PARTS:,} parts for a "
            "schema: use `json` for some of them"
        )


@memoised
def _size(type: Type) -> int:
    return sum(1 + sum(map(_size, parts(option))) for option in options(type))
