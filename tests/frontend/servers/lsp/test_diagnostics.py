from pathlib import Path

import pytest
from lsprotocol import types as lsp

from tests.frontend.servers.lsp.programs import APP, LIB, TALK, at, changed

EXAMPLES = Path(__file__).parents[4] / "examples"


def test_an_error_comes_with_its_hint_and_goes_when_it_is_fixed(app):
    assert app.diagnose(APP) == []
    (found,) = app.diagnose(changed("filter(score", "filter(scor"))
    assert app.faults([found]) == [("unknown-name", "scor")]
    assert found.severity == lsp.DiagnosticSeverity.Error
    assert found.message.endswith("has no field `scor`\ndid you mean `score`?")
    assert app.diagnose(APP) == []


def test_the_analysis_warns(editor):
    (found,) = editor.diagnose(
        "let main : !int -> !(int, int) = plumb(input, output) {\n"
        "  input ; (filter(. > 0) * id) ; barrier ; output }"
    )
    assert (found.code, found.severity) == ("unpaired", lsp.DiagnosticSeverity.Warning)


def test_sound_files_have_no_diagnostics_even_without_a_main(editor):
    assert editor.diagnose(LIB) == editor.diagnose(TALK) == editor.diagnose("") == []
    for path in EXAMPLES.rglob("*.plumb"):
        assert editor.diagnose(path.read_text("utf-8"), path.as_uri()) == []


@pytest.mark.parametrize(
    ("old", "new", "blamed"),
    [
        ("score: int,", "score int,", "int"),
        ("const least = 85", "const least = 85 $", "$"),
        ("tools: [look]", "tools [look]", "["),
        ("n: int)", "n int)", "int"),
        ('use "lib/maths.plumb"', '} use "lib/maths.plumb"', "}"),
    ],
)
def test_a_syntax_error_is_not_blamed_on_the_mentions_of_its_declaration(app, old, new, blamed):
    assert app.faults(app.diagnose(changed(old, new))) == [("syntax", blamed)]


def test_other_declarations_are_checked_beside_a_syntax_error(app):
    found = app.diagnose(changed("n: int)", "n int)", changed("note.text", "note.txt")))
    assert app.faults(found) == [("syntax", "int"), ("unknown-name", "txt")]


def test_an_importer_follows_a_modules_unsaved_text_until_that_is_closed(app):
    assert app.diagnose(APP) == []
    app.type(LIB.replace("double", "triple"), "lib/maths.plumb")
    assert app.faults(app.next_diagnostics()) == [("unknown-name", "maths.double")]
    app.close("lib/maths.plumb")
    assert app.next_diagnostics("lib/maths.plumb") == []
    assert app.next_diagnostics() == []


def test_a_module_is_found_once_it_is_opened_or_written(editor):
    missing = [("unknown-name", "use extra")]
    assert editor.faults(editor.diagnose("use extra")) == missing
    editor.type("const n = 1", "extra.plumb")
    assert editor.next_diagnostics() == []
    editor.close("extra.plumb")
    assert editor.faults(editor.next_diagnostics()) == missing

    editor.save("extra.plumb", "const n = 1")
    assert editor.watches[0].registrations[0].method == lsp.WORKSPACE_DID_CHANGE_WATCHED_FILES
    event = lsp.FileEvent(editor.uri("extra.plumb"), lsp.FileChangeType.Created)
    editor.client.workspace_did_change_watched_files(lsp.DidChangeWatchedFilesParams([event]))
    assert editor.next_diagnostics() == []


def test_the_errors_of_a_module_are_shown_at_the_use_that_leads_to_it(editor):
    editor.save("near.plumb", "use far")
    editor.save("far.plumb", "type A = B\ntype C = D")
    (found,) = editor.diagnose("const n = 1\nuse near")
    assert editor.faults([found]) == [("unknown-name", "use near")]
    assert found.message == "far.plumb:1: there is no type `B` (and 1 more)"
    related = [each.location for each in found.related_information]
    assert [editor.text_at(each.uri, each.range) for each in related] == ["B", "D"]


def test_modules_that_cannot_be_used_are_errors_and_no_faults(editor):
    (editor.root / "binary.plumb").write_bytes(b"const n = 1\n\xff")
    editor.save("back.plumb", "use app")
    found = editor.diagnose('use binary\nuse back\nuse "a\\u0000b"')
    assert sorted(editor.faults(found)) == [
        ("recursion", "use back"),
        ("syntax", "use binary"),
        ("unknown-name", 'use "a\\u0000b"'),
    ]


def test_a_module_behind_a_link_is_the_same_buffer(editor):
    editor.save("real/shared.plumb", "const n = 1")
    (editor.root / "linked").symlink_to("real")
    editor.type("const m = 1", "real/shared.plumb")
    assert editor.diagnose('use "linked/shared.plumb"\nconst k = shared.m') == []


def test_a_buffer_with_no_file_is_checked(editor):
    found = editor.diagnose("type A = B", "untitled:Untitled-1")
    assert editor.faults(found, "untitled:Untitled-1") == [("unknown-name", "B")]


def test_a_buffer_with_no_file_finds_no_module_in_the_servers_folder(editor):
    (found,) = editor.diagnose('use "examples/patterns.plumb"', "untitled:Untitled-1")
    assert found.message.startswith("there is no module `patterns`")


def test_too_long_a_text_is_refused(editor):
    assert [each.code for each in editor.diagnose("#" * (4 << 20) + "#")] == ["limit"]


def test_a_programs_python_is_never_imported(editor):
    editor.save("trap.py", f"open({str(editor.root / 'sprung')!r}, 'w')\ndef f(x): return x")
    source = (
        'let stage : !int -> !int = python { call: "trap:f" }\n'
        'let model : !int -> !int = agent { tools: ["trap:f"], prompts: ["absent.md"] }\n'
        "let main : !int -> !int = plumb(i, o) { i ; stage ; model ; o }"
    )
    assert editor.diagnose(source) == []
    assert editor.hover(at("; sta§ge", source)) == "let stage : !int -> !int = python"
    assert "model" in editor.complete(at("; sta§ge", source))
    assert editor.rename(at("; sta§ge", source), "other")
    assert sorted(path.name for path in editor.root.iterdir()) == ["trap.py"]
