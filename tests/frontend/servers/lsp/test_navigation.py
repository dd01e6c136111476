import pytest
from lsprotocol import types as lsp

from tests.frontend.servers.lsp.programs import APP, LIB, TALK, at, changed

REVIEW = "{score: int, notes: [{text: string}], draft?: string}"
CRITIC = f"# Reads a slogan.\nlet critic : !string -> !Review = agent\n# !string -> !{REVIEW}"
POINT = '# A point on a line.\ntype Point = { x: int "From the left" }'


@pytest.mark.parametrize(
    ("marked", "shown"),
    [
        ("input ; cri§tic", CRITIC),
        ("input ; critic§ ;", CRITIC),
        ("-> maths.Po§int", POINT),
        ("score >= le§ast", "const least : int = 85"),
        ("{ le§ast, big", "const least : int = 85"),
        ("kept, maths.st§ep", "const step : int = 2"),
        ("filter(sc§ore", "score: int"),
        (").sc§ore", "score: int"),
        ("dra§ft?", "draft?: string"),
        ("note.te§xt", "text: string"),
        ("for no§te in", "note : {text: string}"),
        ("bi§g: .", "big: int"),
        ("round(§.)", ". : number"),
        ("ro§und", "round(number) -> int\nround(number, int) -> number"),
        ("telemetry.sec§onds", "seconds: number"),
        ("split@sm§all", "small : !int"),
        ("in§put ; critic", "input : !string"),
        ("critic §; filter", f"!{REVIEW}"),
        (".score §; twice", "!int"),
        ("ma§p(round", "map : !number -> !int"),
        ("input ; pa§ss", "pass: !T -> !T"),
        ("pass §; filter", "!T"),
        ("filter(§n > 0", "n : int"),
        ("pro§mpt:", "prompt: a string"),
        ("# Reads a sl§ogan", None),
        ("Pa§ss at", None),
    ],
)
def test_hover_gives_the_type(app, marked, shown):
    assert app.hover(at(marked)) == shown


def test_hover_follows_narrowing_and_shows_each_stream_of_a_wire(editor):
    source = (
        'type Event = { kind: "add", n: int } | { kind: "note", n: string }\n'
        "let main : !Event -> !json = plumb(input, output) {\n"
        '  input ; (filter(kind = "add").n * map(n)) (* ; *) ; merge ; output }'
    )
    assert editor.hover(at(").§n", source)) == "n: int"
    assert editor.hover(at("map(§n", source)) == "n: int | string"
    assert editor.hover(at("§; merge", source)) == "(!int, !(int | string))"
    assert editor.hover(at("(* §; *)", source)) is None


def test_a_users_text_stays_inside_the_fence(editor):
    editor.type('# ````\n# ![x](y)\ntype §A = { a: int """\n```\n<b>""" }')
    found = editor.ask("hover", lsp.HoverParams(*editor.cursor)).contents
    assert found.kind == lsp.MarkupKind.Markdown
    assert found.value == f"`````plumb\n{editor.texts[editor.uri('app.plumb')]}\n`````"


@pytest.mark.parametrize(
    ("marked", "place"),
    [
        ("input ; cri§tic", "app.plumb:5:critic"),
        ("[lo§ok]", "app.plumb:6:look"),
        ("!Rev§iew", "app.plumb:2:Review"),
        ("{le§ast}", "app.plumb:3:least"),
        ("twice(ke§pt", "app.plumb:11:kept"),
        ("; tw§ice(", "app.plumb:7:twice"),
        ("pass: !§T", "app.plumb:7:T"),
        ("filter(§n > 0", "app.plumb:7:n"),
        ("in§put ; pass", "app.plumb:7:input"),
        ("in§put ; critic", "app.plumb:10:input"),
        ("[no§te.text", "app.plumb:15:note"),
        ("filter(sc§ore", "app.plumb:2:score"),
        ("note.te§xt", "app.plumb:2:text"),
        ("maths.dou§ble", "lib/maths.plumb:4:double"),
        ("-> maths.Po§int", "lib/maths.plumb:2:Point"),
        ("maths.st§ep", "lib/maths.plumb:3:step"),
        ("@sm§all", "lib/maths.plumb:5:small"),
        ("ma§ths.step", "lib/maths.plumb:1:"),
        ('use "li§b', "lib/maths.plumb:1:"),
    ],
)
def test_a_name_leads_to_its_definition(app, marked, place):
    assert app.definition(at(marked)) == [place]


def test_a_built_in_has_no_definition(app):
    assert app.definition(at("@tele§metry")) == app.references(at("ro§und")) == []


def test_an_inner_name_hides_an_outer_one(editor):
    source = (
        "const n = 1\nlet p : !int -> !int = id\n"
        "let main : ![int] -> !json = plumb(input, output) {\n"
        "  let p : !json -> !json = id\n"
        "  input ; map([(n) for n in .]) ; p ; map(n) ; output }"
    )
    assert editor.definition(at("; §p ;", source)) == ["app.plumb:4:p"]
    assert editor.definition(at("[(§n)", source)) == ["app.plumb:5:n"]
    assert editor.references(at("map(§n)", source)) == ["app.plumb:1:n", "app.plumb:5:n"]


def test_a_field_leads_to_the_record_that_has_it(editor):
    source = (
        "type A = { n: int, a: int }\ntype B = { n: int, b: int }\n"
        "let p : !B -> !int = map(n)\n"
        "let main : !B -> !json = plumb(i, o) { i ; with(extra: p) ; map({ made: n + extra })\n"
        "  ; map(made) ; o }"
    )
    assert editor.definition(at("map(§n)", source)) == ["app.plumb:2:n"]
    assert editor.definition(at("+ ex§tra", source)) == ["app.plumb:4:extra"]
    assert editor.definition(at("map(ma§de)", source)) == ["app.plumb:4:made"]
    assert editor.references(at("B = { §n", source)) == [f"app.plumb:{n}:n" for n in (2, 3, 4)]


def test_references_reach_files_that_are_not_open(app):
    app.save("app.plumb", APP)
    app.save("deep/other.plumb", 'use "../lib/maths.plumb"\nconst step = maths.step')
    app.save(".hidden/copy.plumb", 'use "../lib/maths.plumb"\nconst n = maths.step')
    uses = ["app.plumb:12", "deep/other.plumb:2", *(f"lib/maths.plumb:{n}" for n in (4, 6, 7))]
    marked = at("const st§ep", LIB)
    found = app.references(marked, "lib/maths.plumb", declaration=False)
    assert found == [f"{place}:step" for place in uses]
    assert set(app.references(marked, "lib/maths.plumb")) == {*found, "lib/maths.plumb:3:step"}


def test_a_protocol_is_a_node_and_its_steps_are_ports(editor):
    assert editor.hover(at("Pe§ek ; guide", TALK)) == TALK.split("\n")[2]
    assert editor.hover(at("@ans§wer", TALK)) == "answer : !{ok: bool}"
    assert editor.definition(at("@A§sk", TALK)) == ["app.plumb:3:Ask"]
    assert editor.definition(at("send A§sk", TALK)) == ["app.plumb:1:Ask"]
    assert editor.references(at("as ans§wer", TALK)) == ["app.plumb:3:answer", "app.plumb:9:answer"]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("n: int)", "n int)"),  # in another declaration
        ("tools: [look]", "tools [look]"),  # in the declaration of the name
        ("small ; output", "small ; ; output"),  # and in the body that mentions it
        ("big: . }) ; output", "big: "),
        ("big: . })", 'big: "open'),
        ("(round(.)) ; output\n}", "(round("),
    ],
)
def test_names_are_understood_beside_a_syntax_error(app, old, new):
    source = changed(old, new)
    assert "syntax" in [each.code for each in app.diagnose(source)]
    assert app.hover(at("note.te§xt", source)) == "text: string"
    assert app.definition(at("cri§tic ; map([", source)) == ["app.plumb:5:critic"]


@pytest.mark.parametrize("rest", [" ;", " ; map(", " ; map({ a: lower(", " ; filter(score >"])
def test_the_line_that_is_being_typed_is_understood_as_far_as_it_goes(app, rest):
    source = changed("  critic.draft", f"  critic ; filter(sc§ore > 0){rest}\n  critic.draft")
    assert app.hover(source) == "score: int"


@pytest.mark.parametrize("line", ["filter(sc§ore >", "map({ a: sc§ore +", "filter(sc§ore > 0 and"])
def test_an_operand_is_understood_before_its_operator_has_another(app, line):
    source = changed("  critic.draft", f"  critic ; {line}\n  critic.draft")
    assert app.hover(source) == "score: int"


def test_a_file_stays_open_when_a_link_to_it_is_closed(editor):
    editor.save("app.plumb", "")
    (editor.root / "link.plumb").symlink_to("app.plumb")
    editor.type("const §a = 1")
    editor.type("const a = 1", "link.plumb")
    editor.close("link.plumb")
    assert "const a : int" in editor.ask("hover", lsp.HoverParams(*editor.cursor)).contents.value
