"""A program with one of each kind of name, and a module that it uses."""

LIB = """\
# A point on a line.
type Point = { x: int "From the left" }
const step = 2
let double : !Point -> !Point = map({ x: x * step })
let split : !int -> (!int, !int) = plumb(input, small, large) {
  input ; filter(. < step) ; small
  input ; filter(. >= step) ; large
}
"""

APP = """\
use "lib/maths.plumb"
type Review = { score: int, notes: [{ text: string }], draft?: string }
const least = 85
# Reads a slogan.
let critic : !string -> !Review = agent { prompt: f"Pass at {least}.", tools: [look] }
let look : maths.Point -> maths.Point = tool { process: maths.double }
let twice<T>(pass: !T -> !T, n: int) : !T -> !T = plumb(input, output) {
  input ; pass ; filter(n > 0) ; output
}
let main : !string -> !json = plumb(input, output) {
  let kept : !int -> !int = id
  input ; critic ; filter(score >= least).score ; twice(kept, maths.step) ; maths.split
  maths.split@small ; output
  maths.split@large ; map({ least, big: . }) ; output
  critic ; map([note.text for note in notes]) ; output
  critic.draft ; output
  critic@telemetry.seconds ; map(round(.)) ; output
}
"""

TALK = """\
type Ask = { get_memory: bool }
type Done = { ok: bool }
protocol Peek = send Ask . recv Done as answer . loop
let guide : !string -> !string = agent { ... }
let main : !string -> !json = plumb(input, output) {
  input ; guide ; map({ get_memory: true }) ; Peek@Ask
  Peek ; guide@ctrl_in
  guide@ctrl_out ; Peek
  Peek@answer ; output
}
"""


def at(marked, source=APP):
    """The source, with the cursor where `marked` has it."""
    assert source.count(marked.replace("§", "")) == 1
    return source.replace(marked.replace("§", ""), marked)


def changed(old, new, source=APP):
    assert source.count(old) == 1
    return source.replace(old, new)
