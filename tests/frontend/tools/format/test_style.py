import re
from pathlib import Path

import attrs
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from frontend._compiler import CompileError, Span, read
from frontend._tools.format import format_source
from tests.frontend.compiler.support import graph, wires
from tests.frontend.compiler.test_mangled import PROGRAM

STYLED = Path(__file__).with_name("styled.plumb").read_text("utf-8")
SPACES = [" ", "   ", "\t", "\n", " \n      "]
COMMENTS = ["\n\n\n", " # a{} \n", "\n#b{}\n\n", "(* c{} *)", "\n(* d{}\n *)", "(*{}*) # (*\n"]

quick = settings(max_examples=10, phases=[Phase.generate])  # a seed does not shrink


def formatted(text):
    return format_source(text, "p.plumb")


def meaning(text):
    def plain(node):
        if attrs.has(type(node)) and not isinstance(node, Span):
            return type(node), *map(plain, attrs.astuple(node, recurse=False))
        if isinstance(node, tuple):
            return tuple(map(plain, node))
        return None if isinstance(node, Span) else node

    return plain(read(text, "p.plumb").sound())


def shape(text):
    nodes = [(node.path, type(node.stage)) for node in graph(text).nodes]
    return nodes, {ends: wire.type for ends, wire in wires(text).items()}


def comments(text):
    gaps = "".join(token.before + "\n" for token in read(text, "p.plumb").tokens)
    return re.findall(r"#[^\n]*|\(\*.*?\*\)", gaps, re.DOTALL)


def words(text):
    return [*read(text, "p.plumb").tokens]


def respaced(text, random, fillers):
    """Other white space in each gap that has no comment or empty line, and is in no f-string."""
    parts, depth, last = [], 0, ""
    for number, token in enumerate(read(text, "p.plumb").tokens):
        gap = token.before
        must_touch = not gap and (token in ("(", ".") or last == ".")
        if not (depth or must_touch or gap.strip() or "\n\n" in gap):
            gap = random.choice(fillers).format(number)
        depth += (token.type == "F_START") - (token.type == "F_END")
        parts += gap, token
        last = token
    return "".join(parts)


def test_a_program_in_the_style_stays_as_it_is():
    assert formatted(STYLED) == STYLED


@quick
@given(st.randoms(use_true_random=True))
def test_spaces_and_line_breaks_do_not_show_in_the_result(random):
    assert formatted(respaced(STYLED, random, SPACES)) == STYLED


@quick
@given(st.sampled_from([STYLED, PROGRAM]), st.randoms(use_true_random=True), st.integers(0, 20))
def test_comments_strings_and_meaning_stay_and_a_second_pass_is_idle(text, random, sparse):
    text = respaced(text, random, COMMENTS + SPACES * sparse)
    result = formatted(text)
    assert formatted(result) == result
    assert comments(result) == comments(text)
    assert words(result) == words(text)
    assert meaning(result) == meaning(text)


@quick
@given(st.randoms(use_true_random=True))
def test_the_compiled_graph_is_the_same(random):
    result = formatted(respaced(PROGRAM, random, COMMENTS + SPACES))
    assert shape(result) == shape(PROGRAM)


@pytest.mark.parametrize(
    ("chains", "lines"),
    [
        ("a;b (c;d)", ["a ; b", "(c ; d)"]),
        ("a;b( c )", ["a ; b(c)"]),
        ("a;barrier (matched);b", ["a ; barrier(matched) ; b"]),
        ("a;barrier (arrival);b", ["a ; barrier(arrival) ; b"]),
        ("a;barrier (b*c)", ["a ; barrier", "(b * c)"]),
        ('a . b ; map ( .c + length ( ."d" ) )', ['a.b ; map(.c + length(."d"))']),
        ("(a*b(* c *))", ["(a * b (* c *))"]),
        ("spawn a (b,c) (d;e)", ["spawn a(b, c)", "(d ; e)"]),
    ],
)
def test_a_bracket_touches_a_name_only_if_it_holds_arguments(chains, lines):
    text = formatted(f"let main:!int->!int=plumb(i,o){{{chains}}}")
    assert [line.strip() for line in text.splitlines()[1:-1]] == lines


def test_a_call_in_a_signature_is_no_body_once_its_bracket_touches_it():
    text = "let main : !int -> !int where . = round (.) + 0 = id\n"
    assert formatted(text) == text.replace("round ", "round")
    assert meaning(formatted(text)) == meaning(text)


@pytest.mark.parametrize(
    ("text", "result"),
    [
        ("", ""),
        ("\n \n", ""),
        ("\n\n  # alone", "# alone\n"),
        ('\tconst\ta = """\tx \n\t"""\t#\ty', 'const a = """\tx \n\t""" #\ty\n'),
        ("use a use b\n\n\n\nuse c", "use a\nuse b\n\nuse c\n"),
        ("\ufeffuse  a # x\r\nuse b\r\n", "\ufeffuse a # x\r\nuse b\r\n"),
        ('const a="""x\r\ny\rz""" (*\r\n*)\n', 'const a = """x\r\ny\rz""" (*\r\n*)\n'),
    ],
)
def test_the_ends_of_lines_and_files(text, result):
    assert formatted(text) == result


@pytest.mark.parametrize(("length", "lines"), [(40, 1), (41, 3)])
def test_a_line_has_a_hundred_columns(length, lines):
    text = f'const a = {{ bb: "{"語" * length}" }}'
    assert len(formatted(text).splitlines()) == lines


def test_deep_and_long_expressions_do_not_overflow_the_stack():
    text = f"const a = {'[' * 90}{', '.join('1' * 2000)}{']' * 90}"
    assert "".join(formatted(text).split()) == "".join(text.split())


@pytest.mark.parametrize("text", ["let main :", 'const a = "\\q"', "use a (* open"])
def test_a_syntax_error_is_raised(text):
    with pytest.raises(CompileError, match=r"p\.plumb:1:\d+: error\[syntax\]"):
        formatted(text)
