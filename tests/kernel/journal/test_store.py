"""What a store promises: separate conversations, reading without writing, and known programs."""

import ctypes
import os
import subprocess
import sys
from pathlib import Path

import pytest

from frontend._runtime import Compiled
from frontend._runtime.journal.header import is_same_graph
from kernel.journal import Address, open_store
from tests.frontend.cli.harness import plumb
from tests.kernel.journal.commands import ECHO, asked, run
from tests.stored.cases import STORE
from tests.stored.observe import noted, unpack

EXAMPLES = sorted((Path(__file__).parents[3] / "examples").glob("**/*.plumb"))
SOURCE = """type Small=int where .<10
const most=3
let a:!int->!Small=agent{prompt:"Echo."}
let main:!int->!json=plumb(i,o){i;a;filter(.<=most);map({n:.,is_small:. is Small});o}
"""


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


async def test_conversations_in_one_file_share_nothing():
    for chat, turns in [("ada", 2), ("bob", 1)]:
        async with open_store(Address("chats", chat), "create") as store:
            for turn in range(turns):
                await store.begin_turn({"of": chat}, f"{chat} {turn}")
                store.put_exchange("main", turn, [chat])
    for chat, turns in [("ada", 2), ("bob", 1), ("", 0)]:
        async with open_store(Address("chats", chat or None), "read") as store:
            assert store.runs == turns
            assert store.exchanges("main", 0, turns) == [[chat]] * turns
            assert store.input(0) == [f"{chat} 0"][:turns]
            assert store.get("program") == ({"of": chat} if turns else None)


def obey_modes():
    if not os.geteuid():
        ctypes.CDLL(None).prctl(24, 1, 0, 0, 0)  # root's child gives up CAP_DAC_OVERRIDE


@pytest.mark.parametrize("name", ["zip.finished", "zip.killed", "chat.finished", "chat.killed"])
def test_a_store_in_a_read_only_folder_is_read(name, tmp_path):
    unpack(name)
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert tmp_path / STORE in before
    for path in before:
        path.chmod(0o444)
    tmp_path.chmod(0o555)
    try:
        command = [sys.executable, "-m", "frontend", "replay", STORE]
        done = subprocess.run(command, capture_output=True, preexec_fn=obey_modes)
    finally:
        tmp_path.chmod(0o755)
    code, outputs = noted(name)["read"]["replay"]
    assert (done.returncode, len(done.stdout.splitlines())) == (code, len(outputs)), done.stderr
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_run_says_that_its_journal_is_read_only(program, tmp_path):
    program(SOURCE)
    unpack("zip.killed")
    for path in tmp_path.iterdir():
        path.chmod(0o444)
    command = [sys.executable, "-m", "frontend", "run", "p.plumb", "--provider", "random"]
    command += ["--input", "1", "--journal", STORE]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=obey_modes)
    assert done.returncode == 2
    assert f"cannot write {STORE}: it is read-only" in done.stderr


@pytest.mark.parametrize(
    ("old", "new", "resumes"),
    [
        ("let a", "# A comment.\n\nlet a", True),
        ("let a", "let unused : !int -> !int = map(. + 1)\nlet a", True),
        ("most=3", "most=2", False),
        (".<10", ".<2", False),
        ("Echo.", "Echo!", False),
        ("n:.", "n:.+1", False),
        (".<=most", ".<most", False),
    ],
)
def test_a_journal_knows_its_program_by_what_it_compiles_to(program, old, new, resumes):
    program(SOURCE)
    first = run({"a": [ECHO]})
    assert len(first.values) == 3
    program(SOURCE.replace(old, new))
    assert plumb("fmt", "p.plumb").code == 0
    second = run({"a": [ECHO]})
    if resumes:
        assert (second.code, second.out, asked()) == (0, first.out, [])
    else:
        assert second.code == 2
        assert "the program has changed" in second.err


@pytest.mark.parametrize(
    ("old", "new", "code"),
    [
        ("{n:int}", "{ n: int }", 0),
        ("[1,2]", "[ 1, 2 ]", 0),
        ("{n:int}", "{n:number}", 2),
        ("[1,2]", "[1,3]", 2),
        ("type T=int", "type T=number", 2),
        ("type U=int", "type U=number", 2),
    ],
)
def test_the_names_in_an_expression_count_as_what_they_stand_for(program, old, new, code):
    source = """type T=int
    type U=int
    const some=[1,2]
    type Odd=json where . is {n:int} or . is T
    let main:!Odd->!json=map({some,is_u:. is U})"""
    program(source)
    assert run({}).code == 0
    program(source.replace(old, new))
    assert run({}).code == code


def test_a_comment_in_a_module_is_no_change_but_its_constant_is(program):
    program('use "lib.plumb"\nlet main : !int -> !int = map(. + lib.step)')
    for text, code in [("const step = 1", 0), ("# One.\nconst step=1", 0), ("const step = 2", 2)]:
        Path("lib.plumb").write_text(text)
        assert run({}).code == code


def test_a_comment_in_a_program_that_is_its_own_prompt_is_a_change(program):
    for comment, code in [("", 0), ("# More.", 2)]:
        program('let main : !int -> !int = agent { prompts: ["./p.plumb"] }' + comment)
        assert run({"main": [ECHO]}).code == code


def test_every_example_is_the_same_graph_on_other_lines():
    compared = 0
    for path in EXAMPLES:
        if "let main" in path.read_text():
            one = Compiled.load(str(path))
            texts = {name: "# A comment.\n\n" + text for name, text in one.files.texts.items()}
            other = Compiled.load(str(path), type(one.files)(texts=texts))
            assert is_same_graph(one.graph, other.graph), path
            compared += 1
    assert compared > 5
