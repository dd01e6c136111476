import ctypes
import os
import shutil
import sqlite3
import subprocess
import sys
import time
from contextlib import closing
from itertools import count
from pathlib import Path

import pytest

import frontend
from kernel._doors.cache import _hash
from kernel._doors.script import Script
from kernel._types import STRING, Field, File, Record
from kernel.door import Attached, Model, ModelCall, Reply, Site, Tool, ToolCall, ToolResult
from tests.frontend.cli.harness import plumb, spawn
from tests.support.server import Say, Status

CACHE = "--cache", "c.db"
TWO = """
let a : !string -> !string = agent { prompt: "A" }
let b : !string -> !string = agent { prompt: "B" }
let main : !string -> !string = plumb(i, o) { i ; a ; b ; o }"""
ONE = 'let main : !string -> !string = agent { prompt: "A" }'
VOTERS = """
let x : !string -> !string = agent { prompt: "V" }
let y : !string -> !string = agent { prompt: "V" }
let main : !string -> !json = plumb(i, o) {
  i ; (x ⊗ y ⊗ map([., ., .]) ; each(x)) ; barrier ; o
}"""


def numbered(model):
    numbers = count()
    model.answer = lambda prompt, text: str(next(numbers))


def test_an_edit_of_the_last_prompt_pays_only_for_that_agent(model):
    inputs = [f"t{n}" for n in range(200)]
    _, asked = model.run(TWO, inputs, "--each", *CACHE)
    assert len(asked) == 400
    result, asked = model.run(TWO.replace('"B"', '"C"'), inputs, "--each", *CACHE)
    assert sorted(asked) == sorted(("C", f"A({text})") for text in inputs)
    assert result.values == [f"C(A({text}))" for text in inputs]
    assert result.err.startswith("cache: 200 hits, saved ") and "$" in result.err


def test_the_source_text_and_the_order_of_inputs_are_not_in_the_key(model):
    model.run(TWO, ["1", "2"], "--each", *CACHE)
    renamed = "# new\n" + TWO.replace("let a", "let z").replace("; a ;", "; z ;")
    result, asked = model.run(renamed, ["2", "3", "1"], "--each", *CACHE, "--max-calls", 2)
    assert asked == [("A", "3"), ("B", "A(3)")]
    assert (result.code, result.values) == (0, ["B(A(2))", "B(A(3))", "B(A(1))"])


@pytest.mark.parametrize(
    ("source", "flags"),
    [
        (ONE, ("--model", "other")),
        (ONE.replace("}", ", temperature: 0.5 }"), ()),
        (ONE.replace("}", ", extra: { seed: 1 } }"), ()),
        (ONE.replace("}", ', message: f"{.}!" }'), ()),
        (ONE.replace("-> !string", "-> !(string where length(.) > 0)"), ()),
        (ONE.replace("}", ", tools: [t] } let t : int -> int = tool { process: p }"), ()),
    ],
)
def test_any_part_of_the_request_makes_a_miss(model, source, flags):
    model.answer = lambda prompt, text: '{"value": "v"}' if "Schema" in prompt else "v"
    model.run(ONE, ["x"], *CACHE)
    result, asked = model.run(f"{source} let p : !int -> !int = id", ["x"], *CACHE, *flags)
    assert (result.code, len(asked)) == (0, 1)


def test_the_order_of_a_schema_in_extra_is_part_of_the_request(model):
    for fields in "why: {}, answer: {}", "answer: {}, why: {}":
        source = ONE.replace(
            "}", f", extra: {{ guided_json: {{ properties: {{ {fields} }} }} }} }}"
        )
        assert len(model.run(source, ["x"], *CACHE)[1]) == 1


def test_a_history_is_part_of_the_request(model):
    model.run(ONE, ["1", "2"], *CACHE)
    assert model.run(ONE, ["1", "2"], *CACHE)[1] == []
    assert len(model.run(ONE, ["2", "1"], *CACHE)[1]) == 2


def test_a_file_is_known_by_its_content(model):
    Path("p.plumb").write_text('let main : !file -> !string = agent { prompt: "A" }')
    calls = []
    for content in "one", "one", "two":
        Path("d.txt").write_text(content)
        calls.append(len(model.plumb("run", "p.plumb", "--inputs", "d.txt", *CACHE)[1]))
    assert calls == [1, 0, 1]


def test_equal_requests_of_one_input_are_samples_and_each_gets_its_own_again(model):
    numbered(model)
    first, _ = model.run(VOTERS, ["q"], *CACHE)
    ((x, y, others),) = first.values
    assert sorted([x, y, *others]) == list("01234")
    for _ in range(5):
        again, asked = model.run(VOTERS, ["q"], *CACHE)
        assert (again.values, asked) == (first.values, [])
    assert len(model.run(VOTERS.replace("[., ", "[., ., "), ["q"], *CACHE)[1]) == 1


def test_a_resumed_voter_takes_no_sample_that_the_journal_has_used(model):
    numbered(model)
    flags = *CACHE, "--journal", "j"
    assert model.run(VOTERS, ["q"], *flags, "--max-calls", 3)[0].code == 4
    result, asked = model.run(VOTERS, ["q"], *flags)
    ((x, y, others),) = result.values
    assert (sorted([x, y, *others]), len(asked)) == (list("01234"), 2)


def test_a_hit_is_free_in_a_journal_too(model):
    model.run(TWO, ["1"], "--each", *CACHE)
    flags = "--each", *CACHE, "--journal", "j", "--max-calls", 2, "--records"
    model.run(TWO, ["1"], *flags)
    result, _ = model.run(TWO, ["1", "2"], *flags)
    assert (result.code, [record["calls"] for record in result.values]) == (0, [0, 2])


@pytest.mark.parametrize("bad", ["no number", Say(stop="refused"), Status(400)])
def test_a_turn_that_failed_is_tried_afresh(model, bad):
    source = 'let main : !string -> !int = agent { prompt: "A", max_retries: 1 }'
    model.answer = lambda prompt, text: "no number" if text == "x" else bad
    assert model.run(source, ["x"], *CACHE)[0].code == 3
    model.answer = lambda prompt, text: '{"value": 7}'
    result, asked = model.run(source, ["x"], *CACHE)
    assert (result.values, [text for _, text in asked]) == ([7], ["x"])


LOOP = """let t : int -> int = tool { process: p } let p : !int -> !int = id
let main : !string -> !int = agent { prompt: "A", tools: [t], max_tool_calls: 3 }"""
USE = Say(calls=[("t", {"value": 1})])
MISFIT = ["no number"] * 2  # one reply: the provider asks again without the tools


@pytest.mark.parametrize(
    ("replies", "kept"),
    [
        ([USE, USE, Status(401)], 2),
        ([USE, *MISFIT, USE, Status(400)], 3),
        ([USE, *MISFIT, Status(400)], 1),
        ([USE] * 4, 0),
        ([USE, Say(stop="refused")], 0),
    ],
)
def test_only_the_replies_that_failed_a_turn_leave_the_cache(model, replies, kept):
    script = iter(replies)
    model.answer = lambda *_: next(script)
    assert model.run(LOOP, ["x"], *CACHE)[0].code == (4 if replies == [USE] * 4 else 3)
    model.answer = lambda *_: '{"value": 7}'
    result, asked = model.run(LOOP, ["x"], *CACHE)
    assert (result.values, len(asked)) == ([7], 1)
    assert result.err.startswith(f"cache: {kept} hit")


def test_equal_inputs_of_a_stream_are_samples(model):
    numbered(model)
    for calls in 3, 0:
        result, asked = model.run(ONE.replace("}", ", amnesiac: true }"), ["q"] * 3, *CACHE)
        assert (result.values, len(asked)) == (list("012"), calls)


@pytest.mark.parametrize("mode", [None, 0o664])
def test_a_new_cache_is_private_and_an_old_one_keeps_its_mode(model, mode):
    if mode:
        Path("c.db").touch()
        os.chmod("c.db", mode)
    model.answer = lambda *_: str([path.stat().st_mode & 0o777 for path in Path().glob("c.db*")])
    assert model.run(TWO, ["x"], *CACHE)[0].values == [str([mode or 0o600] * 3)]


def test_a_tool_is_always_asked(model):
    source = """let t : int -> int = tool { process: p } let p : !int -> !int = id
    let main : !string -> !string = agent { prompt: "A", tools: [t] }"""
    model.answer = lambda _, text: Say(calls=[("t", {"value": 1})]) if text == "x" else text
    results, options = iter([5, 5, 6]), {**model.options, "cache": "c.db"}
    program, bind = frontend.compile(source), {"p": lambda _: next(results)}
    outputs = [program.call_sync("x", bind=bind, **options) for _ in range(3)]
    assert (outputs, len(model.server.requests)) == ([["5"], ["5"], ["6"]], 3)


def test_a_script_is_never_outvoted_by_the_cache():
    program = frontend.compile(ONE)
    for reply in "one", "two":
        assert program.call_sync("x", script={"main": [reply]}, cache="c.db") == [reply]


def test_processes_share_one_file_which_holds_no_key(model):
    Path("p.plumb").write_text(ONE)
    flags = ["--provider", "openai", "--model", "m", "--endpoint", model.server.url, *CACHE]
    with (
        spawn("run", "p.plumb", "--each", "--text", *flags) as first,
        spawn("run", "p.plumb", "--each", "--text", *flags) as second,
    ):
        for process, letter in (first, "a"), (second, "b"):
            process.stdin.write("".join(f"{letter}{n}\n" for n in range(30)).encode())
            process.stdin.close()
        assert [process.wait() for process in (first, second)] == [0, 0]
    inputs = [f"{letter}{n}" for letter in "ab" for n in range(30)]
    assert model.run(ONE, inputs, "--each", *CACHE)[1] == []
    assert [path.name for path in Path().glob("c.db*")] == ["c.db"]
    assert b"dummy" not in Path("c.db").read_bytes()


def test_a_cache_of_format_1_still_answers():
    """With no calls allowed, only a hit can answer."""
    shutil.copy(Path(__file__).with_name("format-1.cache"), "c.db")
    options = {
        "provider": "openai",
        "model": "m",
        "endpoint": "http://127.0.0.1:43811",
        "max_calls": 0,
    }
    source = Path(__file__).with_name("format-1.plumb").read_text()
    records = frontend.compile(source).map_sync(["x"], cache="c.db", **options)
    assert records[0].outputs == [{"n": 2}]


@pytest.mark.parametrize("kind", ["text", "journal", "session", "newer", "folder"])
def test_another_kind_of_file_is_refused_and_left_alone(kind):
    Path("p.plumb").write_text("let main : !int -> !int = id")
    if kind == "text":
        Path("c.db").write_text("my notes")
    elif kind == "folder":
        Path("c.db").mkdir()
    else:
        plumb("run", "p.plumb", "--cache" if kind == "newer" else f"--{kind}", "c.db", stdin="1")
    if kind == "newer":
        with closing(sqlite3.connect("c.db")) as connection:
            connection.execute("PRAGMA user_version = 99")
    before = Path("c.db").is_file() and Path("c.db").read_bytes()
    result = plumb("run", "p.plumb", *CACHE, stdin="1")
    assert (result.code, result.out, "c.db" in result.err) == (2, "", True)
    assert (Path("c.db").is_file() and Path("c.db").read_bytes()) == before


def test_a_cache_that_is_cut_short_is_refused_with_a_remedy(model):
    model.run(ONE, ["x"], *CACHE)
    Path("c.db").write_bytes(Path("c.db").read_bytes()[:5000])
    result, asked = model.run(ONE, ["x"], *CACHE)
    assert (result.code, asked) == (2, [])
    assert result.err == "error: the cache c.db is damaged: delete it to start afresh\n"


@pytest.mark.parametrize("text", [b"{", b'{"text": 1}', b'{"text": "\xff"}'])
def test_a_damaged_row_is_one_miss(model, text):
    model.run(TWO, ["x"], *CACHE)
    with closing(sqlite3.connect("c.db")) as connection, connection:
        damage = (
            "UPDATE replies SET reply = CAST(?1 AS TEXT), asker = CAST(?1 AS TEXT) WHERE id = 1"
        )
        connection.execute(damage, [text])
    for expected in [("A", "x")], []:
        result, asked = model.run(TWO, ["x"], *CACHE)
        assert (result.values, asked) == (["B(A(x))"], expected)


def test_a_locked_cache_still_hits_and_is_waited_for_once(model, monkeypatch):
    model.run(ONE, ["old"], *CACHE)
    monkeypatch.setattr("kernel._doors.cache._BUSY_SECONDS", 0.2)
    with closing(sqlite3.connect("c.db")) as connection:
        connection.execute("BEGIN IMMEDIATE")
        started = time.monotonic()
        result, asked = model.run(ONE, ["old", *map(str, range(40))], "--each", *CACHE)
        assert time.monotonic() - started < 40 * 0.2
    assert (result.code, len(asked), result.err.count("database is locked")) == (0, 40, 1)


def obey_file_modes():
    if os.geteuid() == 0:
        ctypes.CDLL(None).prctl(24, 1, 0, 0, 0)  # PR_CAPBSET_DROP, of CAP_DAC_OVERRIDE


def test_a_cache_in_a_read_only_folder_hits_and_says_that_it_keeps_nothing(tmp_path):
    (folder := tmp_path / "mounted").mkdir()
    (source := tmp_path / "p.plumb").write_text(ONE)
    args = "run", str(source), "--provider", "random", "--text", "--each"
    args += "--cache", str(folder / "c.db")
    first = plumb(*args, stdin="old\n")
    (folder / "c.db").chmod(0o444)
    folder.chmod(0o555)
    try:
        again = subprocess.run(
            [sys.executable, "-m", "frontend", *args],
            input="old\nnew\n",
            capture_output=True,
            text=True,
            preexec_fn=obey_file_modes,
        )
    finally:
        folder.chmod(0o755)
    assert (again.returncode, again.stdout.startswith(first.out)) == (0, True)
    assert "cache: 1 hit," in again.stderr and "may be paid for again" in again.stderr
    assert os.listdir(folder) == ["c.db"]


def test_every_part_of_a_key_is_encoded_as_in_format_1():
    file, extra = File("a.png", "image/png", b"x"), {"z": 1, "a": {"y": 1, "b": 2}}
    url = "http://127.0.0.1:1/v1"
    turn = (
        Attached("t", (file,)),
        Reply("t", "tools", (ToolCall("1", "n", {"z": 1, "a": 2}),), native=[{"k": 1}]),
        (ToolResult("1", ["w", file]), ToolResult("2", "e", True)),
    )
    request = ModelCall(
        Model("openai", "m", url, "p", 0.5, "low", 3, 10, api="chat", extra=extra),
        "x",
        turn,
        [("h", Reply("y"))],
        Record((Field("q", STRING),)),
        (Tool("n", "d", {"type": "object"}),),
    )
    script = Script.load({"a": [{"$repeat": {"$after": 1.5, "reply": {"z": 1, "a": 2}}}]})
    key = _hash(request, script.pick(Site("a", "a", 0)).encoded())
    assert key.hex() == "46007634ca141ac8e0a4bdf2ec58e2182d1e1fde10147e67ab3ff23144fbd697"


def test_a_journal_speaks_of_the_cache_and_of_another_model(model):
    assert model.run(ONE, ["x"], "--journal", "j")[0].err == ""
    assert model.run(ONE, ["x"], "--journal", "j")[0].err == ""
    assert "--cache" in model.run(TWO, ["x"], "--journal", "j")[0].err
    assert "--cache" not in model.run(TWO, ["x"], "--journal", "j", *CACHE)[0].err
    result, asked = model.run(ONE, ["x"], "--journal", "j", "--model", "other")
    assert (result.code, asked) == (0, [])
    assert "holds replies of m, and this run uses them" in result.err


@pytest.mark.parametrize("option", ["cache", "journal", "trace"])
def test_a_switch_is_no_path(option):
    program = frontend.compile("let main : !int -> !int = id")
    with pytest.raises(frontend.SettingsError, match=f"{option} needs the path of a file"):
        program.call_sync(1, **{option: True})
