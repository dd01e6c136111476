"""The type `file`: where one may come from, and what a model, a journal and a budget make of it."""

import io
import json
import os
import sqlite3
from base64 import b64encode
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from random import Random

import attrs
import msgspec
import pydantic
import pytest

import frontend
from kernel._providers.size import file_bound
from kernel._types import FILE, File, make_value, to_plain
from kernel.door import Model
from kernel.errors import BudgetSpent, InputError, RunError
from tests.frontend.cli.harness import plumb
from tests.support import wire

PNG = b"\x89PNG\r\n\x1a\n" + b"dots" * 500
PDF = b"%PDF-1.4\n1 0 obj << /Type /Page >> endobj"
PNG64, PDF64 = b64encode(PNG).decode(), b64encode(PDF).decode()
PNG_URL, PDF_URL = f"data:image/png;base64,{PNG64}", f"data:application/pdf;base64,{PDF64}"
SHOWN = {"name": "a.png", "media_type": "image/png", "size": len(PNG)}
SAME = "let main : !file -> !file = id"
APIS = {
    "anthropic": 'provider: "anthropic"',
    "chat": 'provider: "openai", api: "chat"',
    "responses": 'provider: "openai", api: "responses"',
}
REPLIES = {"anthropic": wire.messages, "chat": wire.chat, "responses": wire.responses}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for vendor in "ANTHROPIC", "OPENAI":
        monkeypatch.setenv(f"{vendor}_API_KEY", "dummy")
    Path("docs/sub").mkdir(parents=True)
    for name, data in {"a.png": PNG, "b.pdf": PDF, "sub/c.md": b"tea", ".hidden": b"\0"}.items():
        Path("docs", name).write_bytes(data)


def run(source, *args, stdin=b""):
    Path("p.plumb").write_text(source)
    return plumb("run", "p.plumb", *args, stdin=stdin)


def agent(api, input="file", more=""):
    settings = f'{APIS[api]}, model: "m", endpoint: "{wire.URL}"{more}'
    return frontend.compile(f"let main : !{input} -> !string = agent {{ {settings} }}")


@pytest.fixture
def server():
    """Answers with `answers` in turn, and keeps the `bodies`."""

    async def respond(path, body):
        respond.bodies.append(body)
        return respond.answers.pop(0)

    respond.bodies, respond.answers = [], []
    with wire.wired(respond):
        yield respond


@pytest.mark.parametrize(
    ("args", "stdin"),
    [
        (["--inputs", "docs/a.png"], ""),
        (["--input", "docs/a.png"], ""),
        (["--input", '"docs/a.png"'], ""),
        (["--input-file", "docs/a.png"], ""),
        (["--text"], "docs/a.png\n"),
        ([], '"docs/a.png"'),
        ([], f'"data:image/png;name=a.png;base64,{PNG64}"'),
    ],
    ids=lambda part: str(part)[:30],
)
def test_a_file_comes_from_a_path_or_a_url_and_prints_without_its_content(args, stdin):
    result = run(SAME, *args, stdin=stdin)
    assert (result.code, result.err, result.values) == (0, "", [SHOWN])


def test_a_folder_is_read_in_name_order_and_a_bad_file_is_named():
    Path("docs/z.doc").write_bytes(b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(16))
    result = run(SAME, "--inputs", "docs")
    assert [file["media_type"] for file in result.values] == [
        "image/png",
        "application/pdf",
        "text/markdown",
    ]
    assert (result.code, "docs/z.doc: it is not a PNG" in result.err) == (2, True)


def test_a_table_names_files_from_its_own_folder_or_the_working_one():
    source = "let main : !{ scan?: file } -> !json = id"
    Path("docs/rows.csv").write_text('scan\na.png\ndocs/a.png\n""\n')
    assert run(source, "--inputs", "docs/rows.csv").values == [{"scan": SHOWN}] * 2 + [{}]
    Path("a.png").write_bytes(PNG)
    assert "both in this folder and in docs" in run(source, "--inputs", "docs/rows.csv").err


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("gone.png", "it cannot be read: No such file"),
        ("docs", "it is a folder"),
        ("pipe", "not a regular file"),
        ("huge.txt", "limit of 20 MiB"),
        ("fake.png", "its content is not image/png"),
        ("a\0", "no path has such a character"),
        ("data:image/png;base64,!!", "not properly encoded"),
        ("data:nothing", "has a comma"),
        ("https://127.0.0.1:9/a.png", "nothing is downloaded"),
        (SHOWN, "give a path or a data: URL"),
        (["big.txt", "./big.txt", "././big.txt", "./././big.txt"], "limit of 64 MiB"),
    ],
)
def test_what_is_no_file_is_refused(given, message):
    os.mkfifo("pipe")
    Path("fake.png").write_text("words")
    Path("huge.txt").touch()
    os.truncate("huge.txt", (20 << 20) + 1)
    if isinstance(given, list):
        Path("big.txt").write_bytes(b"a" * (17 << 20))
    source = SAME.replace("file", "[file]") if isinstance(given, list) else SAME
    result = run(source, stdin=json.dumps(given))
    assert (result.code, result.out) == (2, "")
    assert "line 1" in result.err
    assert message in result.err


def test_python_gives_a_path_object_or_a_url_and_a_stage_gets_the_content():
    @attrs.define
    class Claim:
        scan: Path

    program = frontend.compile(
        'let main : !{ scan: file | unit } -> !file = python { call: "m:f" }'
    )
    seen = []

    def stage(claim):
        seen.append(claim["scan"].data)
        return Path("docs/a.png")

    for value in {"scan": Path("docs/b.pdf")}, Claim(Path("docs/b.pdf")), {"scan": PDF_URL}:
        assert program.call_sync(value, bind={"main": stage}) == [SHOWN]
    assert seen == [PDF] * 3
    with pytest.raises(InputError, match="only the command line and a Python `Path`"):
        program.call_sync({"scan": "docs/a.png"}, bind={"main": stage})


def test_a_person_cannot_name_a_path():
    program = frontend.compile('let main : !int -> !file = human { prompt: "Which?" }')
    with pytest.raises(RunError, match="give a data: URL"):
        program.call_sync(1, script={"main": [{"$repeat": "docs/a.png"}]})
    assert program.call_sync(1, script={"main": [PNG_URL]}) == [SHOWN | {"name": "file.png"}]


def test_a_model_cannot_name_a_path_in_a_tools_arguments():
    source = """
    let same : !file -> !file = id
    let read : file -> file = tool { process: same }
    let main : !int -> !string = agent { tools: [read] }"""
    script = {"main": [{"$tools": [{"name": "read", "input": "docs/a.png"}]}, "done"]}
    frontend.compile(source).call_sync(1, script=script, trace="trace")
    assert '"tool_results":["the arguments do not fit: expected file' in Path("trace").read_text()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("let main : !int -> ![{ a?: file | int }] = agent { }", r"error\[config\]"),
        (
            "let a : !string -> !string = agent { }\n"
            "let main : !file -> !string = plumb(i, o) { i ; map({ f: . }) ; a ; o }",
            "text cannot carry a file",
        ),
    ],
)
def test_a_file_neither_comes_from_a_model_nor_is_lost_on_the_way_to_one(source, message):
    with pytest.raises(frontend.CompileError, match=message):
        frontend.compile(source)


def test_no_string_in_a_program_is_a_file_and_files_are_equal_by_content():
    test = frontend.compile("let main : !json -> !bool = map(. is file)")
    assert test.call_sync(PNG_URL) == test.call_sync(SHOWN) == [False]
    equal = frontend.compile("let main : ![file] -> !bool = map(.[0] == .[1])")
    assert equal.call_sync(["data:,a", "data:,a"]) == [True]
    assert equal.call_sync(["data:,a", "data:,b"]) == [False]


@pytest.mark.parametrize("api", APIS)
def test_each_kind_of_file_reaches_the_model(api, server):
    server.answers.append(REPLIES[api]("seen"))
    paths = [Path("docs", name) for name in ("a.png", "b.pdf", "sub/c.md", "a.png")]
    assert agent(api, "[file]").call_sync(paths) == ["seen"]
    (message,) = server.bodies[0]["input" if api == "responses" else "messages"]
    label, image, _, pdf, text, words = message["content"]
    assert (label["text"], text["text"]) == ('File "a.png":', '<file name="c.md">\ntea\n</file>')
    assert json.loads(words["text"])[0] == SHOWN
    source = {"type": "base64", "media_type": "image/png", "data": PNG64}
    named = {"filename": "b.pdf", "file_data": PDF_URL}
    assert [image, pdf] == {
        "anthropic": [
            {"type": "image", "source": source},
            {
                "type": "document",
                "source": source | {"media_type": "application/pdf", "data": PDF64},
            },
        ],
        "chat": [
            {"type": "image_url", "image_url": {"url": PNG_URL, "detail": "high"}},
            {"type": "file", "file": named},
        ],
        "responses": [
            {"type": "input_image", "image_url": PNG_URL, "detail": "high"},
            {"type": "input_file", **named},
        ],
    }[api]


def look():
    """Look."""
    return {"view": frontend.File("docs/a.png")}


def use_look(api):
    call = {"type": "function_call", "call_id": "one", "name": "look", "arguments": "{}"}
    return {
        "anthropic": wire.messages(("look", {}), stop="tool_use"),
        "chat": wire.chat(wire.use("look", {}), finish="tool_calls"),
        "responses": wire.responses(call),
    }[api]


LOOK = f', tools: ["{__name__}:look"]'


@pytest.mark.parametrize("api", APIS)
def test_a_tools_image_reaches_the_model_even_after_a_resume(api, server):
    server.answers += [use_look(api), REPLIES[api]("seen")]
    program = agent(api, "int", LOOK)
    with pytest.raises(BudgetSpent):
        program.call_sync(1, journal="j", max_calls=1)
    Path("docs/a.png").unlink()
    assert program.call_sync(1, journal="j") == ["seen"]
    last = server.bodies[1]["input" if api == "responses" else "messages"][-1]
    holder = last["content"][0] if api == "anthropic" else last
    assert PNG64 in json.dumps(holder["output" if api == "responses" else "content"][1])


def test_a_model_that_cannot_see_is_told_only_of_a_tools_image(server, caplog):
    blind = wire.refusal("image input is not supported")
    server.answers += [use_look("chat"), blind, wire.chat("unseen"), blind]
    assert agent("chat", "int", LOOK).call_sync(1) == ["unseen"]
    assert json.loads(server.bodies[2]["messages"][-1]["content"]) == {"view": SHOWN}
    assert "takes no images" in caplog.text
    with pytest.raises(RunError, match="image input is not supported"):
        agent("chat").call_sync(Path("docs/a.png"))


def test_one_runs_refused_image_does_not_hide_the_images_of_the_next(server):
    server.answers += [use_look("chat"), wire.refusal("does not support image/gif"), wire.chat("a")]
    server.answers += [use_look("chat"), wire.chat("b")]
    assert [agent("chat", "int", LOOK).call_sync(1) for _ in "ab"] == [["a"], ["b"]]
    assert PNG64 in json.dumps(server.bodies[-1])


def stored(name):
    with closing(sqlite3.connect(name)) as connection:
        dump = "\n".join(connection.iterdump())
        assert PNG64[:40] not in dump
        return [content for (content,) in connection.execute("SELECT content FROM files")]


@pytest.mark.parametrize("each", [[], ["--each"]])
def test_a_journal_stores_content_once_and_knows_a_file_by_it(each):
    source = "let main : !file -> !json = agent { }"
    Path("s.json").write_text('{"main": [{"$repeat": "$echo"}]}')
    args = "--journal", "j", "--script", "s.json", *each, *["--inputs", "docs/a.png"] * 2
    assert run(source, *args).values == run(source, *args).values == [SHOWN] * 2
    assert stored("j") == [PNG]
    Path("docs/a.png").write_bytes(PNG[:-1] + b"!")
    assert "input 1 has changed" in run(source, *args).err
    assert plumb("replay", "j").values == [SHOWN] * 2
    shown = plumb("show", "j", "--why", "1").out
    assert ("a.png" in shown, "$file" in shown) == (True, False)


def test_a_session_keeps_a_file_in_the_conversation(server):
    server.answers += [wire.chat("one"), wire.chat("two")]
    settings = f'{APIS["chat"]}, model: "m", endpoint: "{wire.URL}"'
    source = f"let main : !file -> !string = agent {{ {settings} }}"
    for name in "a.png", "b.pdf":
        assert run(source, "--session", "s", "--input", f"docs/{name}").code == 0
    first, second = (body["messages"] for body in server.bodies)
    assert second[0] == first[0]
    assert stored("s") == [PNG, PDF]


@pytest.mark.parametrize("name", ["a.png", "b.pdf", "long.txt"])
def test_the_budget_reserves_for_a_file(name, server):
    Path("docs/long.txt").write_text("word " * 1000)
    server.answers.append(wire.chat("seen"))
    assert agent("chat").call_sync(Path("docs/sub/c.md"), max_tokens=2000) == ["seen"]
    with pytest.raises(BudgetSpent):
        agent("chat").call_sync(Path("docs", name), max_tokens=2000)
    assert len(server.bodies) == 1


def test_a_pdf_is_reserved_for_by_its_pages_or_else_by_its_size():
    def pages(data):
        return file_bound(File("a", "application/pdf", data), Model()) // 8000

    from pypdf import PdfWriter

    writer, saved = PdfWriter(), io.BytesIO()
    for _ in range(7):
        writer.add_blank_page(100, 100)
    writer.add_metadata({"/Title": "/Type /Page"})
    writer.write(saved)
    assert pages(saved.getvalue()) == 7
    assert pages(b"%PDF-" + b"?" * 9000) == 5


def test_a_made_up_file_follows_its_pins():
    file = make_value(FILE, Random(0), {("media_type",): "image/png", ("size",): 50})
    assert (file.media_type, file.size) == ("image/png", 50)


@dataclass
class Listing:
    sizes: dict
    view: object = None


def listing():
    """List."""
    path = Path("docs/sub/c.md")
    return [{path}, Listing({path: 1}), Listing({}, frontend.File("docs/a.png"))]


def test_a_path_in_a_tools_result_is_its_name_and_a_file_is_attached_at_any_depth(server):
    server.answers += [use_look("chat"), wire.chat("seen")]
    assert agent("chat", "int", LOOK).call_sync(1, bind={"look": listing}) == ["seen"]
    messages = server.bodies[1]["messages"]
    [words], image = (each for each in messages if each["role"] == "tool"), messages[-1]
    names, sizes, _ = json.loads(words["content"])
    assert (names, sizes["sizes"]) == (["docs/sub/c.md"], {"docs/sub/c.md": 1})
    assert PNG64 in json.dumps(image)


@attrs.frozen
class Private:
    view: object
    _token: str = "secret"


class Renamed(msgspec.Struct, rename="camel", tag=True, frozen=True):
    my_view: object


class Aliased(pydantic.BaseModel, serialize_by_alias=True):
    view: object = pydantic.Field(serialization_alias="picture")
    token: str = pydantic.Field("secret", exclude=True)


def test_an_object_that_holds_a_file_shows_the_fields_that_it_always_shows():
    file = frontend.File("docs/a.png")
    shown = to_plain([Private(file), Renamed(file), Aliased(view=file), pydantic.RootModel([file])])
    assert shown == [{"view": file}, {"type": "Renamed", "myView": file}, {"picture": file}, [file]]
    assert shown[0]["view"] is shown[1]["myView"] is shown[2]["picture"] is shown[3][0] is file


def test_a_path_in_a_stages_result_is_a_file_only_where_the_type_says_so():
    path, type = Path("docs/a.png"), "{name: string, any: json, scan: file, made: file}"
    program = frontend.compile(f'let main : !int -> !{type} = python {{ call: "m:f" }}')
    file = frontend.File(path)
    result = {"name": path, "any": [path], "scan": path, "made": file}
    assert isinstance(file, frontend.File)
    assert program.call_sync(1, bind={"main": lambda _: result}) == [
        {"name": "docs/a.png", "any": ["docs/a.png"], "scan": {**file}, "made": {**file}}
    ]
    with pytest.raises(ValueError, match='cannot attach the file "docs": it is a folder'):
        frontend.File("docs")
