"""Every single wiring slip in the examples, and how many `check` and `explore` catch.

`python benchmarks/mutants.py [EXAMPLE...]` prints the table in docs/performance.md, and then each
mutant that escapes. It exits with 1 if fewer than 70% of those that compile are caught.

A mutant counts if it behaves differently under its example's script and input: other outputs, a
failure, a hang, or no run at all. It is caught by an error, by exit 3 from `explore`, or by a
warning that the original does not have. Mutants that do not parse are left out.
"""

from __future__ import annotations

import io
import logging
import shlex
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import combinations, pairwise
from pathlib import Path

import attrs
import trio

from frontend import CompileError
from frontend._compiler import all_graphs, ir
from frontend._compiler.diagnostics import Source, Span
from frontend._compiler.files import Files
from frontend._compiler.modules import parse
from frontend._compiler.syntax import tree
from frontend._compiler.syntax.tokens import tokens
from frontend._runtime import Compiled, Inputs, Lines, RunSettings, Single, Sink, open_local, pump
from frontend._tools.explore import MOST_STEPS, explore
from frontend._tools.explore.trial import StepLimit
from kernel.errors import InputError, RunError, SettingsError
from kernel.sim import simulate

EXAMPLES = Path(__file__).parent.parent / "examples"
COMMAND = "#   plumb "  # an example that is served by an application has none
TARGET = 0.7
VERDICTS = ["check error", "check warning", "explore fault", "explore warning", "escapes"]
# Each comparison's negation, its mirror image, and its twin that is off by one.
FLIPS = {
    "=": ["!="],
    "==": ["!="],
    "!=": ["="],
    "<": [">=", ">", "<="],
    "<=": [">", ">=", "<"],
    ">": ["<=", "<", ">="],
    ">=": ["<", "<=", ">"],
}


@attrs.frozen
class Slip:
    kind: str
    span: Span
    text: str

    def source(self) -> str:
        original = self.span.source.text
        return original[: self.span.start] + self.text + original[self.span.end :]

    def __str__(self) -> str:
        span = self.span
        was = " ".join(span.text.split())[:60]
        return f"{span.where}:{span.column}: {self.kind}: `{was}` to `{self.text}`"


def walk(node: object) -> Iterator[tree.Syntax]:
    if isinstance(node, tuple):
        for item in node:
            yield from walk(item)
    elif isinstance(node, tree.Syntax):
        yield node
        yield from walk(attrs.astuple(node, recurse=False))


def slips(name: str, text: str) -> Iterator[Slip]:
    nodes = list(walk(parse(text, name)))
    words = [token.span for token in tokens(Source(name, text), 0)]
    for body in nodes:
        if isinstance(body, tree.Plumb):
            yield from dropped_wires(body)
            yield from swapped_names(body)
    for word in words:
        if word.text == ";":
            yield Slip("drop a wire", word, " ")
        if word.text == "not":
            yield Slip("flip a comparison", word, "")
    for node in nodes:
        if isinstance(node, tree.Binary) and node.operator in FLIPS:
            between = range(node.left.span.end, node.right.span.start)
            sign = next(word for word in words if word.start in between and word.text in FLIPS)
            yield from (Slip("flip a comparison", sign, other) for other in FLIPS[sign.text])
        if isinstance(node, tree.Stage) and node.word == "initial":
            yield Slip("remove an initial", node.span, "id")
        if isinstance(node, tree.Stage) and node.word == "barrier" and node.arguments:
            yield Slip("unmatch a barrier", node.span, "barrier")
        if isinstance(node, tree.Session):
            yield from changed_steps(node)
    yield from renamed_fields(nodes)


def changed_steps(session: tree.Session) -> Iterator[Slip]:
    def spelt(steps: list[tree.Step]) -> str:
        return " . ".join(part.span.text for part in (*steps, session.ending))

    for place in range(len(session.steps)):
        steps = list(session.steps)
        del steps[place]
        yield Slip("drop a step", session.span, spelt(steps))
    for first, second in combinations(range(len(session.steps)), 2):
        steps = list(session.steps)
        steps[first], steps[second] = steps[second], steps[first]
        yield Slip("swap two steps", session.span, spelt(steps))


def dropped_wires(body: tree.Plumb) -> Iterator[Slip]:
    """A whole chain, or one branch of a tensor."""
    for statement in body.statements:
        if not isinstance(statement, tree.Let):
            yield Slip("drop a wire", statement.span, "")
    for node in walk(body):
        if isinstance(node, tree.Tensor):
            branches = [branch.span.text for branch in node.branches]
            for place in range(len(branches)):
                others = " ⊗ ".join(branches[:place] + branches[place + 1 :])
                yield Slip("drop a wire", node.span, f"({others})")


def swapped_names(body: tree.Plumb) -> Iterator[Slip]:
    """Each process or port that a body mentions, for each other that it mentions."""
    mentions = []
    for node in walk(body):
        if isinstance(node, tree.Reference):
            mentions.append(node.parts[0].span)
        if isinstance(node, tree.Stage) and node.word in ("each", "race", "with", "try"):
            mentions += [a.value.span for a in node.arguments if isinstance(a.value, tree.Variable)]
    names = dict.fromkeys(span.text for span in mentions)
    yield from (Slip("swap a name", m, name) for m in mentions for name in names if name != m.text)


def renamed_fields(nodes: list[tree.Syntax]) -> Iterator[Slip]:
    """Each mention of a field: misspelt, and as each field that a type declares beside it."""
    siblings: dict[str, dict[str, None]] = defaultdict(dict)
    settings: set[tree.Syntax] = set()
    processes: set[tree.Syntax] = set()
    mentions: list[Span] = []
    for node in nodes:
        match node:
            case tree.RecordType():
                fields = [field for field in node.fields if isinstance(field, tree.FieldType)]
                for field in fields:
                    siblings[field.name.text] |= dict.fromkeys(f.name.text for f in fields)
                    mentions.append(field.name.span)
            case tree.Configured():
                settings.update(walk(node.settings))
            case tree.Stage(word="with" | "each" | "race" | "try" | "buffer"):
                processes.update(argument.value for argument in node.arguments)
                mentions += [
                    a.label.span for a in node.arguments if a.label and node.word == "with"
                ]
            case tree.Reference(parts=parts):
                mentions += [part.span for part in parts[1:]]
            case tree.Access(field=name) | tree.Entry(name=name) if node not in settings:
                mentions.append(name.span)
            case tree.Variable() if node not in settings and node not in processes:
                mentions.append(node.span)
    for span in mentions:
        for other in [f"{span.text}x", *siblings[span.text]]:
            if other != span.text:
                yield Slip("rename a field", span, other)


def behaviour(program: Compiled, path: Path, command: list[str]) -> tuple[bytes, str]:
    """The outputs of the command in the example's opening comment, and how it ends."""
    given = {flag: path.parent / value for flag, value in pairwise(command)}
    type, text, written = program.graph.input_type, "--text" in command, io.BytesIO()
    stdin, limit = (
        io.BytesIO(given["<"].read_bytes() if "<" in given else b""),
        StepLimit(MOST_STEPS),
    )

    # The simulator refuses a subprocess, which a Python stage may start.
    nodes = (node for graph in all_graphs(program.graph) for node in graph.nodes)
    is_real = any(isinstance(node.stage, ir.Python) for node in nodes)

    async def read() -> bytes:
        return stdin.readline()

    async def write(lines: bytes) -> None:
        written.write(lines)

    async def run() -> None:
        file = given.get("--input-file")
        source = Single.of_file(str(file), type) if file else Lines(read, type, text=text)
        if "--inputs" in given:
            source = Inputs([str(given["--inputs"])], type)
        trio.lowlevel.add_instrument(limit)
        with limit.scope:
            settings = RunSettings(script=given.get("--script"), seed=None if is_real else 0)
            async with open_local(program, settings) as running:
                await pump(running, source, Sink(write, text))

    try:
        trio.run(run) if is_real else simulate(run)
    except (RunError, InputError, SettingsError):
        return written.getvalue(), "fails"
    return written.getvalue(), "hangs" if limit.scope.cancel_called else "ends"


def complaints(program: Compiled) -> Iterator[tuple[str, str]]:
    """Lazily, as most mutants need no exploring."""
    yield from (("check warning", warning.code) for warning in program.warnings)
    found = explore(program)
    yield from (("explore warning", warning.ending) for warning in found.warnings)
    if found.fault is not None:
        yield "explore fault", found.fault.ending


def judge(path: Path) -> Iterator[tuple[Slip, str]]:
    def build(source: str) -> Compiled:
        return Compiled.load(path.name, Files(path.parent, {path.name: source}))

    text = path.read_text("utf-8")
    command = shlex.split(text.partition(COMMAND)[2].partition("\n")[0])
    original = build(text)
    usual, known = behaviour(original, path, command), set(complaints(original))
    assert usual[1] == "ends", f"{path} does not run"
    for source, slip in {slip.source(): slip for slip in slips(path.name, text)}.items():
        try:
            mutant = build(source)
        except CompileError as error:
            if all(diagnostic.code != "syntax" for diagnostic in error.diagnostics):
                yield slip, "check error"
            continue
        if behaviour(mutant, path, command) != usual:
            new = (complaint[0] for complaint in complaints(mutant) if complaint not in known)
            yield slip, next(new, "escapes")


def main(names: list[str]) -> int:
    logging.getLogger("plumb").disabled = True
    paths = [p for p in sorted(EXAMPLES.glob("*/*.plumb")) if not names or p.stem in names]
    paths = [path for path in paths if COMMAND in path.read_text("utf-8")]
    results = [result for path in paths for result in judge(path)]
    rows: dict[str, Counter[str]] = defaultdict(Counter)
    for slip, verdict in results:
        rows[slip.kind][verdict] += 1
    total = sum(rows.values(), Counter[str]())
    print(f"| Slip | Mutants | {' | '.join(VERDICTS)} | Caught |\n{'|---' * 8}|")
    for kind, row in [*sorted(rows.items()), ("all", total)]:
        cells = [kind, row.total(), *(row[verdict] for verdict in VERDICTS)]
        print(f"| {' | '.join(map(str, cells))} | {1 - row['escapes'] / row.total():.1%} |")
    compiled = total.total() - total["check error"]
    print(f"\nOf the {compiled} that compile, {compiled - total['escapes']} are caught. Not so:\n")
    print(*(slip for slip, verdict in results if verdict == "escapes"), sep="\n")
    return int(1 - total["escapes"] / compiled < TARGET)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
