"""Whatever is typed, the server's shortcuts give what a fresh start would, and nothing raises."""

import gc
import os
import weakref
from random import Random

import attrs
import pytest

from frontend._compiler import PACKAGED, Span, read, tree
from frontend._servers.lsp.completion import complete
from frontend._servers.lsp.server import Reader
from frontend._servers.lsp.workspace import Workspace
from kernel._types import forget_memos
from tests.frontend.servers.lsp.programs import APP, LIB, TALK

PATTERNS = (PACKAGED / "patterns.plumb").read_text("utf-8")
PIECES = [*'(){}[]".;@:,=#!\n x', "(*", "*)", '"""', 'f"{', "let ", "\nlet z : ", " + 1", "é"]


def edits(source, seed, count):
    """Texts that each differ from the last by one edit, and often go back to the source."""
    random, text = Random(seed), source
    for _ in range(count):
        at = random.randrange(len(text) + 1)
        if random.random() < 0.5:
            at = text.rfind("\n", 0, at) + 1
        edited = text[:at] + random.choice(["", *PIECES]) + text[at + random.choice([0, 0, 1, 9]) :]
        text = source if random.random() < 0.3 else edited
        yield text, min(at, len(text))


def plain(value):
    match value:
        case Span():
            return value.start, value.end, value.line, value.text
        case tree.Syntax():
            return type(value), *map(plain, attrs.astuple(value, recurse=False))
        case tuple():
            return tuple(map(plain, value))
    return value


def summary(parsed):
    return plain(parsed.module), [(plain(d.span), d.problem.render()) for d in parsed.damage]


@pytest.mark.parametrize("source", [APP, TALK + LIB, PATTERNS], ids=["app", "talk", "patterns"])
def test_a_parse_that_reuses_declarations_equals_a_fresh_one(source):
    parsed = read(source, "a")
    for text, _ in edits(source, 0, 60):
        parsed = read(text, "a", parsed)
        assert summary(parsed) == summary(read(text, "a"))


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("const a = 1\nconst b = 2\n# *)\n", "(*const a = 1\nconst b = 2\n# *)\n"),
        ("const a = 1\nconst b = 2\n", "const a = 1\n+ 1 const b = 2\n"),
        (
            "let p<T> : !T -> !T = id\nlet m : !int -> !int = plumb(i, o) { i ; p(q) }",
            "let p : !T -> !T = id\nlet m : !int -> !int = plumb(i, o) { i ; p(q) }",
        ),
    ],
)
def test_an_edit_can_change_how_untouched_text_is_read(old, new):
    assert summary(read(new, "a", read(old, "a"))) == summary(read(new, "a"))


def test_the_declarations_before_an_edit_are_not_parsed_again():
    first = read(LIB, "a")
    assert read(LIB + "#", "a", first).module.declarations[:3] == first.module.declarations[:3]


@pytest.mark.parametrize("source", [APP, TALK], ids=["app", "talk"])
def test_every_name_of_a_half_written_program_is_where_it_is_said_to_be(source):
    workspace = Workspace({"/absent/lib/maths.plumb": LIB})
    for text, at in edits(source, 1, 25):
        workspace.buffers["/absent/app.plumb"] = text
        for site in workspace.understood("/absent/app.plumb").sites:
            if site.symbol and site.symbol.kind not in ("module", "keyword"):
                assert text[site.word.span.start : site.word.span.end].strip('"') == site.word.text
                assert site.symbol.text()
        assert complete(workspace, "/absent/app.plumb", at).start <= at


def test_work_waits_while_input_is_ready():
    source, sink = os.pipe()
    done = []

    def work():
        done.append("work")
        os.write(sink, b"three\n")
        return True

    os.write(sink, b"one\ntwo\n")
    reader = Reader(source, work, [])
    for _ in range(3):
        done.append(reader.readline())
    os.close(source)
    os.close(sink)
    assert done == [b"one\n", b"two\n", "work", b"three\n"]


def test_an_old_text_is_freed_once_the_memos_are_forgotten():
    source = "type W = int where . > 0\nlet main : !int -> !W = map(1)"
    program = Workspace({"a": source}).checked("a")
    assert program.diagnostics == []
    old = weakref.ref(program.module.span.source)
    del program
    forget_memos()
    gc.collect()
    assert old() is None
