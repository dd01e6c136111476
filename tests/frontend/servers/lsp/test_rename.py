import re

import pytest
from lsprotocol import types as lsp
from pygls.exceptions import JsonRpcException

from tests.frontend.servers.lsp.programs import APP, LIB, TALK, at, changed


def swapped(old, new, source):
    return re.sub(rf"\b{old}\b", new, source)


@pytest.mark.parametrize(
    ("marked", "old"),
    [
        ("input ; cri§tic", "critic"),
        ("[lo§ok]", "look"),
        ("!Rev§iew", "Review"),
        ("twice(ke§pt", "kept"),
        ("let tw§ice", "twice"),
        ("<§T>", "T"),
        ("; pa§ss", "pass"),
        ("(§n > 0", "n"),
        ("for no§te", "note"),
    ],
)
def test_a_name_changes_wherever_it_is_meant(app, marked, old):
    assert app.rename(at(marked), "größe") == {"app.plumb": swapped(old, "größe", APP)}


@pytest.mark.parametrize("marked", ["maths.dou§ble", "-> maths.Po§int", "maths.st§ep", "@sm§all"])
def test_a_modules_name_changes_in_every_file(app, marked):
    old = re.findall(r"\w+", marked.replace("§", ""))[-1]
    app.save("copy.plumb", APP)
    sources = {"app.plumb": APP, "copy.plumb": APP, "lib/maths.plumb": LIB}
    renamed = {name: swapped(old, "new", source) for name, source in sources.items()}
    assert app.rename(at(marked), "new") == renamed


def test_a_name_changes_inside_chains_that_stand_for_processes(editor):
    source = """let o§ld : !int -> !{ n: int } = map({ n: . })
let twice<T>(p: !T -> !T) : !T -> !T = p ; p
let same : !int -> !json = old
let look : int -> int = tool { process: old ; map(n) }
let helper : !int -> !int = agent { tools: [old, look], ensure: output > input }
let main : ![int] -> !json = each(twice(old ; map(n)) ; race(old.n, id)) ; each(try(old))
"""
    expected = swapped("old", "new", source.replace("§", ""))
    assert editor.rename(source, "new") == {"app.plumb": expected}


def test_a_constant_that_is_also_a_key_leaves_the_key(app):
    expected = changed("{ most, big", "{ least: most, big", swapped("least", "most", APP))
    assert app.rename(at("const le§ast"), "most") == {"app.plumb": expected}
    source = 'const mo§del = "m"\nlet main : !int -> !int = agent { model }'
    assert app.rename(source, "chosen")["app.plumb"].endswith("agent { model: chosen }")


@pytest.mark.parametrize("marked", ["type A§sk", "@A§sk", "@ans§wer", "protocol Pe§ek"])
def test_a_protocols_port_changes_with_the_type_that_names_it(editor, marked):
    old = re.findall(r"\w+", marked.replace("§", ""))[-1]
    assert editor.rename(at(marked, TALK), "New") == {"app.plumb": swapped(old, "New", TALK)}


def test_a_rename_goes_ahead_beside_an_error_that_it_does_not_cause(app):
    source = changed("note.text", "note.txt")
    app.save("unrelated.plumb", "let critic : !")
    renamed = app.rename(at("let cri§tic", source), "judge")
    assert renamed == {"app.plumb": swapped("critic", "judge", source)}


@pytest.mark.parametrize(
    ("marked", "new", "reason"),
    [
        ("let cri§tic", "two words", "is not a name"),
        ("let cri§tic", "", "is not a name"),
        ("let cri§tic", "12", "is not a name"),
        ("let cri§tic", "map", "is a word of the language"),
        ("const le§ast", "not", "expected an expression"),
        ("let cri§tic", "look", "is given twice"),
        ("let cri§tic", "kept", "cannot rename `critic` to `kept`"),
        ("const le§ast", "score", "both a constant and a field"),
        ("type Rev§iew", "int", "there is already a type"),
        ("maths.dou§ble", "split", "cannot rename `double` to `split`"),
        ("let ma§in", "start", "a program starts there"),
        ("filter(sc§ore", "mark", "part of the data"),
        ("ma§ths.step", "sums", "the name of its file"),
        ("@tele§metry", "usage", "part of the language"),
        ("# Re§ads", "x", "no name here"),
    ],
)
def test_a_bad_or_clashing_name_is_refused(app, marked, new, reason):
    with pytest.raises(JsonRpcException, match=re.escape(reason)) as refusal:
        app.rename(at(marked), new)
    assert refusal.value.code == lsp.LSPErrorCodes.RequestFailed


@pytest.mark.parametrize(
    ("source", "new"),
    [
        ("const §a = 1\nlet main : ![int] -> !json = map([a + b for b in .])", "b"),
        ("const a = 1\nlet main : ![int] -> !json = map([a + b for §b in .])", "a"),
        ("type §A = json\nlet main : !Message -> !A = id", "Message"),
        ("let main : !{ a: int, l: [int] } -> !json = map([a + b for §b in l])", "a"),
        ("let main : ![int] -> !json = map([[a + b for §b in .] for a in .])", "a"),
    ],
)
def test_a_name_that_would_compile_but_capture_another_is_refused(editor, source, new):
    with pytest.raises(JsonRpcException, match="would stand for something else"):
        editor.rename(source, new)


def test_a_syntax_error_that_may_hide_a_mention_is_to_be_fixed_first(app):
    app.save("other.plumb", 'use "lib/maths.plumb"\nconst n = maths.step +')
    with pytest.raises(JsonRpcException, match=r"fix the syntax error at other\.plumb:2"):
        app.rename(at("maths.st§ep"), "stride")


def test_an_editor_can_ask_first_what_would_be_renamed(app):
    app.type(at("maths.dou§ble"))
    found = app.ask("prepareRename", lsp.PrepareRenameParams(*app.cursor))
    assert app.text_at(app.uri("app.plumb"), found) == "double"
    app.type(at("filter(sc§ore"))
    with pytest.raises(JsonRpcException, match="part of the data"):
        app.ask("prepareRename", lsp.PrepareRenameParams(*app.cursor))


def test_a_packaged_name_is_known_and_keeps_its_name(editor):
    source = "use patterns\nlet main : !patterns.Gra§de -> !json = id"
    assert "score: int" in editor.hover(source)
    with pytest.raises(JsonRpcException, match="part of the installed package"):
        editor.rename(source, "Mark")
