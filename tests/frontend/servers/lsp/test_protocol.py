"""Positions, formatting, and the life of the process."""

import json
import os
import re
import subprocess
import sys

import pytest
from lsprotocol import types as lsp

from frontend._servers.lsp.editor import Text
from tests.frontend.cli.harness import plumb, spawn
from tests.frontend.servers.lsp.client import connected

# Before each name are characters that some way of counting gets wrong.
AWKWARD = '(* 😀é *) const a = "\u2028😀"\n# \x0c\x85\n(* 😀 *) const b = (* é *) §a + c\n'


def assert_positions_agree(editor, source):
    assert editor.faults(editor.diagnose(source)) == [("unknown-name", "c")]
    assert editor.references(source) == ["app.plumb:1:a", "app.plumb:3:a"]
    expected = source.replace("§a", "𝑥").replace("const a", "const 𝑥")  # noqa: RUF001
    assert editor.rename(source, "𝑥") == {"app.plumb": expected}  # noqa: RUF001


@pytest.mark.parametrize("mark", ["", "\ufeff"])
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_positions_count_utf_16_units_by_default(editor, mark, newline):
    assert editor.server.capabilities.position_encoding == "utf-16"
    assert_positions_agree(editor, mark + AWKWARD.replace("\n", newline))


def test_an_editor_can_choose_utf_8(tmp_path):
    with connected("neovim", ["utf-8", "utf-16"]) as editor, editor.in_folder(tmp_path.resolve()):
        assert editor.server.capabilities.position_encoding == "utf-8"
        assert_positions_agree(editor, "\ufeff" + AWKWARD.replace("\n", "\r\n"))


@pytest.mark.parametrize(("encoding", "units"), [("utf-8", 6), ("utf-16", 3), ("utf-32", 2)])
def test_each_encoding_has_its_own_count_and_a_stray_position_is_clamped(encoding, units):
    text = Text("\r\n😀éx\r\nyz", encoding)
    assert text.range(3, 3).start == lsp.Position(1, units)
    places = (1, units), (1, 99), (9, 0)
    assert [text.offset(lsp.Position(*place)) for place in places] == [3, 4, 7]


def test_the_mark_of_a_file_on_disk_is_not_counted(editor):
    editor.save("a b/é.plumb", "\ufeffconst n = 1\r\n")
    assert editor.definition('use "a b/é.plumb"\nconst m = é.§n') == ["a b/é.plumb:1:n"]


def test_formatting_gives_the_one_style_and_leaves_a_syntax_error_alone(editor):
    assert editor.format('\ufeffconst  a=1\r\nconst b="😀"') == (
        '\ufeffconst a = 1\r\nconst b = "😀"\r\n'
    )
    assert editor.format("const  a=") == "const  a="


def framed(*messages):
    bodies = [json.dumps({"jsonrpc": "2.0", **message}).encode() for message in messages]
    return b"".join(b"Content-Length: %d\r\n\r\n%s" % (len(body), body) for body in bodies)


START = {"id": 1, "method": "initialize", "params": {"capabilities": {}}}
SHUTDOWN, EXIT = {"id": 9, "method": "shutdown"}, {"method": "exit"}


@pytest.mark.parametrize(("ending", "code"), [([SHUTDOWN, EXIT], 0), ([EXIT], 1), ([], 0)])
def test_the_exit_code_says_whether_the_editor_shut_it_down(ending, code):
    result = plumb("lsp", "--stdio", stdin=framed(START, *ending))
    assert (result.code, result.err) == (code, "")


def answers(*messages):
    """What the server sends: each id, with the code of its error."""
    sent = re.split(
        r"Content-Length: .*?\r\n\r\n", plumb("lsp", stdin=framed(*messages)).out, flags=re.S
    )
    return [
        (each.get("id"), each.get("error", {}).get("code")) for each in map(json.loads, sent[1:])
    ]


def test_a_request_out_of_order_or_malformed_is_refused_and_such_a_notice_is_dropped():
    document = {"uri": "untitled:a", "languageId": "plumb", "version": 1, "text": "const a = b"}
    opened = {"method": "textDocument/didOpen", "params": {"textDocument": document}}
    hover = {"id": 2, "method": "textDocument/hover", "params": {}}
    early = [(2, -32002), (9, -32002), (1, None)]
    assert answers(opened, hover, SHUTDOWN, START) == early
    late = [(1, None), (1, -32600), (2, -32602), (9, None), (2, -32600), (9, -32600)]
    assert answers(START, START, hover, SHUTDOWN, opened, hover, SHUTDOWN, EXIT) == late
    assert plumb("lsp", stdin=framed(SHUTDOWN, EXIT)).code == 1


def test_an_editor_whose_process_cannot_be_seen_is_served():
    result = plumb("lsp", f"--clientProcessId={2**30}", stdin=framed(START, SHUTDOWN, EXIT))
    assert (result.code, result.out.count('"result"')) == (0, 2)


@pytest.mark.skipif(not hasattr(os, "pidfd_open"), reason="needs Linux")
def test_the_server_ends_with_its_editor_though_its_input_stays_open():
    with (
        subprocess.Popen(["cat"], stdin=subprocess.PIPE) as editor,
        spawn("lsp", "--clientProcessId", editor.pid) as server,
    ):
        os.write(server.stdin.fileno(), framed(START))
        assert server.stdout.readline()
        editor.stdin.close()
        assert server.wait(60) == 0


def test_a_plain_client_gets_plain_text_even_after_a_bad_message():
    document = {"uri": "untitled:a", "languageId": "plumb", "version": 1, "text": "const a = 1"}
    opened = {"method": "textDocument/didOpen", "params": {"textDocument": document}}
    where = {"textDocument": {"uri": "untitled:a"}, "position": {"line": 0, "character": 6}}
    hover = {"id": 2, "method": "textDocument/hover", "params": where}
    stdin = framed(START, opened) + b"Content-Length: 1\r\n\r\n{" + framed(hover)
    last = json.loads(plumb("lsp", stdin=stdin).out.rpartition("\r\n")[2])
    assert last["result"]["contents"] == {"kind": "plaintext", "value": "const a : int = 1"}


def test_without_pygls_the_command_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pygls", None)
    result = plumb("lsp")
    assert result.code == 2
    assert "pip install 'plumb-kernel[lsp]'" in result.err
