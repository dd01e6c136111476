import pytest

from frontend._compiler.modules import parse
from frontend._compiler.syntax import tree
from frontend._compiler.syntax.parser import read
from tests.frontend.compiler.support import codes, failure, graph, main, nodes, wires


def grouping(source):
    def shown(node):
        match node:
            case tree.Binary():
                return f"({shown(node.left)} {node.operator} {shown(node.right)})"
            case tree.Unary():
                return f"({node.operator} {shown(node.operand)})"
        return node.span.text

    (let,) = parse(f"let f : !int -> !int = map({source})", "p").declarations
    return shown(let.body.arguments[0].value)


@pytest.mark.parametrize(
    ("source", "grouped"),
    [
        ("a || b && not c == d", "(a or (b and (not (c = d))))"),
        ("a ?? b + c * -d < e", "((a ?? (b + (c * (- d)))) < e)"),
        ("a - b - c", "((a - b) - c)"),
        ("a / b % c", "((a / b) % c)"),
        ("-.a.b[0]", "(- .a.b[0])"),
        ("notes or isle", "(notes or isle)"),
        (". is int | string and .", "(. is int | string and .)"),
    ],
)
def test_operators_group_from_loosest_to_tightest(source, grouped):
    assert grouping(source) == grouped


@pytest.mark.parametrize("source", ["x orange", "x or", "1 < 2 < 3", "then", "1e999", '"\\q"'])
def test_a_malformed_expression_is_refused(source):
    assert codes(f"let main : !{{x: bool}} -> !json = map(x and {source})") == ["syntax"]


@pytest.mark.parametrize(
    "word", ["type", "use", "let", "spawn", "plumb", "agent", "id", "map", "größe", "नाम", "名前"]
)
def test_any_word_can_name_a_field(word):
    chains = f"input ; filter({word} = .{word}) ; map({{{word}}}).{word} ; output  input.{word}"
    assert "filter" in nodes(main(chains, f"!{{{word}: int}} -> !int"))


@pytest.mark.parametrize(
    "word", ["type", "use", "plumb", "agent", "python", "human", "tool", "in", "identity", "mapper"]
)
def test_a_word_that_is_no_stage_can_name_a_process(word):
    source = main(f"let {word} : !int -> !int = id  {word} ; output  input ; {word}")
    assert word in nodes(source)


@pytest.mark.parametrize("word", ["let", "spawn", "id", "map", "race"])
def test_a_reserved_word_names_neither_a_process_nor_a_parameter(word):
    assert codes(f"let {word} : !int -> !int = id") == ["syntax"]
    assert codes(f"let main : !int -> !int = plumb({word}, o) {{ }}") == ["syntax"]


def test_a_file_saved_on_windows_reads_the_same():
    source = 'let main : !int → !int = # note\n agent { prompt: """a\n"b"""", }\n'
    for text in (source, "\ufeff" + source.replace("\n", "\r\n")):
        assert nodes(text)["main"].stage.settings == {"prompt": 'a\n"b"'}


def test_a_comment_opens_where_a_tensor_could():
    source = main("input ; (* (* a ; b *) (id * id(* c *)) ; merge ; output")
    assert len(wires(source)) == 5


def test_a_chain_may_start_with_a_parenthesis_right_after_another():
    source = main("input ; id (input ⊗ input) ; barrier ; map(.[0]) ; output")
    assert {"input > id", "input > barrier@in0", "input > barrier@in1"} < wires(source).keys()


def test_commas_may_trail():
    source = """
    let main : (!{a: (int, int,),},) -> ![int] = plumb(i, o,) { i ; map([min(a[0], 1,),],) ; o }"""
    assert graph(source).name == "main"


def test_modules_and_spawn_are_parsed():
    source = 'use "a.plumb" use b let f : !b.T -> () = plumb(i) { spawn b.p(i, x@in0) b.p.f }'
    first, second, let = parse(source, "p").declarations
    assert [(use.target, use.quoted) for use in (first, second)] == [
        ("a.plumb", True),
        ("b", False),
    ]
    assert [type(s) for s in let.body.statements] == [tree.Spawn, tree.Reference]


def test_each_declaration_reports_its_own_syntax_error():
    error = failure("type A = {a int}\nlet f : !A -> !A = id\nlet g : !A -> !A = map(\n")
    assert [diagnostic.span.line for diagnostic in error.diagnostics] == [1, 3]


def test_a_rendered_error_is_short_and_holds_no_control_character():
    text = str(failure(f"(* \x1b[2J {'x' * 5000} \u202e *) \x07 {'y' * 5000}"))
    assert len(text) < 400
    assert text.replace("\n", "").isprintable()


@pytest.mark.parametrize(
    ("source", "sound_and_damaged"),
    [
        (
            '# one\ntype A = ( int )  (* two *)\nconst c = f"{ 1 }{{" # end',
            [2, 0],
        ),
        ("type A = int\ntype B = { a: \nlet p : !A -> !A = id\n", [2, 1]),
        ('let p = "\n\nconst c = 1 (* open', [0, 2]),
    ],
)
def test_the_lossless_tree_spells_its_source_whatever_the_errors(source, sound_and_damaged):
    file = read(source, "p.plumb")
    assert "".join(token.before + token for token in file.tokens) == source
    assert [len(file.module.declarations), len(file.damage)] == sound_and_damaged


@pytest.mark.parametrize(
    ("source", "names"),
    [
        ('let p : !int -> !int = plumb(i, "o" 1 +) { i ; ; ) }', ["p"]),
        ("let p<T, : !\ntype A = { a: , b }\nconst c = [1 2", ["p", "A", "c"]),
        ('const c = f"{\nprotocol P = { "x" send', ["c", "P"]),
    ],
)
def test_a_damaged_declaration_is_read_as_far_as_it_goes(source, names):
    assert [each.name.text for each in read(source, "p").salvaged().declarations] == names
