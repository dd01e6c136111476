import pytest
from lsprotocol import types as lsp

from tests.frontend.servers.lsp.programs import APP, TALK, at, changed

FIELDS = {"score", "notes", "draft"}
AGENT_PORTS = {"in", "out", "telemetry"} | {
    f"{word}_{side}" for word in ("ctrl", "tool", "oitl") for side in ("in", "out")
}


def in_main(line):
    return changed("  critic ; map([", f"  {line}\n  critic ; map([")


def of_kind(items, kind):
    return {label for label, item in items.items() if item.kind == lsp.CompletionItemKind[kind]}


@pytest.mark.parametrize(
    ("source", "labels"),
    [
        (in_main("critic@§"), AGENT_PORTS),
        (in_main("maths.split@sm§ ; output"), {"input", "small", "large"}),
        (in_main("input ; maths.§"), {"double", "split"}),
        (in_main("critic.§"), FIELDS),
        (in_main("critic ; filter(score > 1).§ ; output"), FIELDS),
        (in_main("critic ; map(.§"), FIELDS),
        (in_main("critic ; map({ a: notes[0].§"), {"text"}),
        (in_main("critic ; map([n.§ for n in notes])"), {"text"}),
        (in_main('critic ; map(f"{.§'), FIELDS),
        (in_main("critic ; map(if .§) ; output"), FIELDS),
        (in_main("critic ; map(maths.§)"), {"step"}),
        (in_main("input ; ; output\n  critic.§"), FIELDS),
        (in_main("input ; buffer(§"), {"bounded", "newest", "latest", "single", "swap", "linear"}),
        (APP + "type A = [maths.§", {"Point"}),
        (APP + "let p : !Review -> !int = map(.§", FIELDS),
        (APP + "type Good = Review where .§", FIELDS),
        (APP + "let t : int -> int = tool { §", {"process", "description"}),
        (APP + 'let t : int -> int = tool { description: "a" § }', {"process"}),
        (APP + 'let t : int -> int = tool {\n  §\n  description: "a" }', {"process"}),
        (APP + "l§", {"let", "type", "const", "protocol", "use"}),
        (at("Peek@ans§wer", TALK), {"in", "out", "Ask", "answer"}),
        (at("Pass §at"), set()),
        (at("# Reads §a"), set()),
        (at("let cri§tic"), set()),
        (at("const le§ast"), set()),
    ],
    ids=lambda value: value.partition("§")[0][-24:] if isinstance(value, str) else "",
)
def test_exactly_these_are_offered(app, source, labels):
    assert set(app.complete(source)) == labels


def test_a_chain_is_offered_streams_processes_modules_and_stages(app):
    items = app.complete(in_main("input ; §"))
    assert of_kind(items, "Variable") == {"input", "output"}
    assert of_kind(items, "Function") == {"critic", "look", "twice", "main", "kept"}
    assert of_kind(items, "Module") == {"maths"}
    assert of_kind(items, "Keyword") >= {"map", "barrier", "spawn"}
    assert items["critic"].detail == "let critic : !string -> !Review = agent"
    assert "kept" in app.complete(in_main("input ; race(critic, §"))


def test_an_expression_is_offered_fields_constants_and_functions(app):
    items = app.complete(in_main("critic ; filter(1 < §"))
    assert (of_kind(items, "Field"), of_kind(items, "Constant")) == (FIELDS, {"least"})
    assert "length" in items and "critic" not in items


def test_a_type_is_offered_in_an_unfinished_declaration(app):
    for line in "let p<U> : !§", "let p<U> : !int -> ![§", "let p<U> : !{ a: § } -> !int = id":
        assert of_kind(app.complete(APP + line), "Struct") >= {"U", "Review", "int", "Message"}
    assert "Ask" in app.complete(TALK + "protocol P = send §")


def test_a_body_is_offered_after_the_signature(app):
    assert set(app.complete(APP + "let p : !int -> !int = §")) >= {"agent", "plumb", "map", "twice"}


def test_an_agent_is_offered_the_settings_that_it_lacks(app):
    items = app.complete(changed("tools: [look]", "tools: [look], te§"))
    assert items["temperature"].detail == "temperature: a number, 0 or more"
    assert {item.kind for item in items.values()} == {lsp.CompletionItemKind.Property}
    assert not {"prompt", "tools"} & set(items)


def test_a_record_is_offered_the_fields_that_its_destination_takes(app):
    assert "set_temp" in app.complete(in_main("input ; map({ § }) ; critic@ctrl_in"))
    assert set(app.complete(APP + "let p : !int -> !Review = map({ §: 1 })")) == FIELDS


@pytest.mark.parametrize(
    ("typed", "label", "result"),
    [
        ("map(Re§)", "Region Name", 'map(."Region Name")'),
        ("map(.§)", "Region Name", 'map(."Region Name")'),
        ("map(§)", "if", "map(.if)"),
        ("map(.größ§)", "größe", "map(.größe)"),
    ],
)
def test_a_choice_replaces_the_word_so_far(editor, typed, label, result):
    head = 'let main : !{ "Region Name": int, if: int, größe: int } -> !int = '
    edit = editor.complete(head + typed)[label].text_edit
    assert editor.edited(editor.uri("app.plumb"), [edit]) == head + result
