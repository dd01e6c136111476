"""`--inputs`: JSON Lines, JSON arrays and tables."""

import csv
import io
import json
import os
from pathlib import Path

import pytest
import trio
from hypothesis import given, settings
from hypothesis import strategies as st

from frontend._runtime import Compiled, Inputs
from frontend._runtime.inputs import parsing
from kernel._types import Decoder
from kernel.errors import InputError
from tests.frontend.cli.harness import plumb

ROW = "{ id: int, zip: string, paid: bool, sum?: number }"
ROWS = [
    {"id": 1, "zip": "01234", "paid": True, "sum": 2.5},
    {"id": 2, "zip": "a, b", "paid": False},
]


@pytest.fixture
def reader(program):
    def make(type, files):
        for name, data in files.items():
            Path(name).write_bytes(data.encode() if isinstance(data, str) else data)
        compiled = Compiled.load(program(f"let main : !({type}) -> !json = id"))
        return Inputs([*files], compiled.graph.input_type)

    return make


def read(inputs):
    """The values by their places, and the error that followed them."""

    async def main():
        found = {}
        try:
            while chunk := await inputs.receive():
                places = (str(inputs.place(line)) for line in chunk.lines)
                found |= zip(places, chunk.values, strict=True)
        except InputError as error:
            return found, str(error)
        return found, None

    return trio.run(main)


def values(inputs):
    found, error = read(inputs)
    assert error is None
    return [*found.values()]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", '\ufeffid,zip,paid,sum\r\n1,01234,TRUE,2.5\r\n\r\n2,"a, b",false,\r\n'),
        ("a.csv", 'id,zip,paid,sum\r1,01234,true,2.5\r2,"a, b",false'),
        (
            "a.csv",
            "sep=;\nA title, of sorts\n\nID; Zip ;Paid;Sum\n1;01234;yes;2,5\n2;a, b;no;\n;;;\n",
        ),
        ("a.csv", 'id, zip, paid, sum\n1, 01234, true, 2.5\n2, "a, b", false, \n'),
        ("a.csv", 'id,zip,paid,sum\n1,01234,1,2.5\n\ufeffid,zip,paid,sum\n2,"a, b",0,\n'),
        ("a.tsv", "sum\tpaid\tzip\tother\tid\n25e-1\ty\t01234\tx\t1.0\n\tn\ta, b\tx\t+2\n"),
        ("a.txt", "id|zip|paid|sum\n1|01234|true|2.5\n2|a, b|false|\n"),
        ("a.json", json.dumps(ROWS, indent=2)),
        ("a.json", "\n".join(map(json.dumps, ROWS))),
        ("a.jsonl", "\n\n".join(map(json.dumps, ROWS))),
        ("a", json.dumps(ROWS)),
    ],
)
def test_every_form_gives_the_same_rows_and_counts_them(reader, name, text):
    inputs = reader(ROW, {name: text})
    assert inputs.count() == 2
    assert values(inputs) == ROWS


def test_each_value_has_its_file_and_line(reader):
    files = {
        "a.csv": 'n,s\n1,"two\nlines"\n\n2,x\n',
        "b.json": '[{"n": 3}]',
        "c.jsonl": '\n{"n": 4}',
    }
    found, error = read(reader("{ n: int }", files))
    assert error is None
    assert {place: row["n"] for place, row in found.items()} == {
        "a.csv: line 2": 1,
        "a.csv: line 5": 2,
        "b.json: item 1": 3,
        "c.jsonl: line 2": 4,
    }


@pytest.mark.parametrize(
    ("type", "text", "expected"),
    [
        (
            "{ input: string, expected: int }",
            "input,expected\n007,7",
            {"input": "007", "expected": 7},
        ),
        ("{ a: { b: int, c?: bool }, d?: { e: int } }", "a.b,A.C,d.e\n1,,", {"a": {"b": 1}}),
        ("{ a: { b: { c: int } | unit }, n: int }", "a.b.c,n\n,1", {"a": {"b": None}, "n": 1}),
        ("{ a: { b: int } }", 'a\n"{""b"": 1}"', {"a": {"b": 1}}),
        ("{ a: json, b: json, c: json }", "a,b,c\n01,[1],x", {"a": "01", "b": [1], "c": "x"}),
        ("{ a: json }", "a.x,a.y\n1,2", {"a": {"x": "1", "y": "2"}}),
        ("{ a: int | string, b: int | string }", "a,b\n01,1", {"a": "01", "b": 1}),
        ('{ k: "a", n: int } | { k: "b", s: string }', "k,n,s\nb,,7", {"k": "b", "s": "7"}),
        ("{ n: int, tax: {[string]: int} }", "n,tax.a,tax.b\n1,2,", {"n": 1, "tax": {"a": 2}}),
        ("{[string]: number}", "a,b\n1.5,2", {"a": 1.5, "b": 2}),
        ('{ "Region Name": int where . > 0 }', "Region Name\n1", {"Region Name": 1}),
        ("json", "a;b\n1;", {"a": "1", "b": ""}),
    ],
)
def test_cells_take_the_types_of_their_fields(reader, type, text, expected):
    assert values(reader(type, {"a.csv": text})) == [expected]


@pytest.mark.parametrize(
    ("type", "text", "message"),
    [
        ("{ n: int }", "n\n1\nmany", 'line 3, column 1 (n): expected int, found "many"'),
        ("{ n: int }", "n\n1.5", "line 2, column 1 (n): expected int"),
        ("{ n: int }", "n\n1.23457E+15", "has lost digits"),
        ("{ n: number }", 'n\n"1,234"', "may be thousands or a fraction"),
        ("{ n: number, s: string }", "n;s\n1.234;", "may be thousands or a fraction"),
        ("{ n: number }", "n\nNaN", 'found "NaN"'),
        (
            "{ n: int, s: string }",
            's,n\n"a\nb",',
            "line 3, column 2 (n): expected int, but the cell",
        ),
        ("{ a: { n: int } }", "a.n\nx", "line 2, column 1 (a.n): expected int"),
        ("{ a: { n: int, m: int } }", "a.n\n1", 'no column for "a.m"'),
        ("{ a: { n: int } }", "a.n,a\n1,", 'column 2 is named "a" too'),
        ("{ n: int }", "n,n\n1,2", 'line 1, column 2: column 1 is named "n" too'),
        ("{ n: int }", "a,b\n1,2", 'line 1: the header has no column for "n"; this line has ["a"'),
        ("{ n: int, s: string }", "n,s\n1,a,b", "line 2, column 3: the row has 3 cells"),
        ("{ n: int, s: string }", "n,s\n1", 'the row has 1 cell, but the header has 2: ["1"]'),
        ("{ s: string }", 's\n"open\nrow', "line 2: a quote is out of place"),
        ("{ s: string }", b"s\ncaf\xc3\xa9\ncaf\xe9", "line 3: this is not text"),
        ("{ s: string }", b"s\ncaf\xe9\ncaf\xc3\xa9", "line 3: this is not text"),
        ("{ s: string }", "s\nПривет, мир".encode("koi8-r"), "--encoding"),  # noqa: RUF001
        ("{ s: string }", "s\na\n".encode("utf-16-le"), "--encoding"),
        ("{ s: string }", "s\na\nb".encode("utf-16")[:-1], "line 3: this is not text"),
        ("{ s: string }", "s\na\0", "line 2: this is not text"),
        ("{ n: int, s: string }", 'n,s\n1,"a\n2,b\n3,6" wide', "line 2: a quote is out of place"),
        ("json", "1,Ada,true\n2,Bo,false", "looks like a row, not a header"),
        ("json", "8.3e-02,.5\n1,2", "looks like a row, not a header"),
        ("json", "text\nslow; but good\ncheap; it broke\nfine; thanks", "may be a title"),
        ("json", "Rain, 2001\nyear,month,rain\n1,2,3", "may be a title or the header"),
        ("json", "Rain, 2001\n\nmonth,rain\n2,3", "may be a title or the header"),
        ("json", "Names\n\nname\nAda", "may be a title or the header"),
        ("string", "s\na", "each row of a table is a record"),
    ],
)
def test_a_bad_table_is_refused_with_the_place(reader, type, text, message):
    error = read(reader(type, {"a.csv": text}))[1]
    assert error.startswith("a.csv: ")
    assert message in error


@pytest.mark.parametrize(
    ("text", "good", "message"),
    [
        ('[1,\n "x"]', [1], "line 2, column 2: item 2: expected int"),
        ("[1, 2,]", [1, 2], "no comma after the last item"),
        ("[1 2]", [1], "line 1, column 4: not JSON"),
        ("[1, 2", [1, 2], "it ends before the value does"),
        ("[1] [2]", [1], "more follows the array"),
        ("[" * 50_000 + "]" * 50_000, [], "nesting limit"),
    ],
    ids=lambda part: str(part)[:20],
)
def test_a_bad_array_gives_its_good_items_first(reader, text, good, message):
    found, error = read(reader("int", {"a.json": text}))
    assert [*found.values()] == good
    assert message in error


TEXT = st.text(st.characters(codec="utf-8", exclude_characters="\0\t\ufeff"))


def test_what_a_library_wrote_is_read_back(reader, monkeypatch):
    monkeypatch.setattr(parsing, "_BLOCK", 3)
    type = reader("{ n: int, s: string }", {})._type

    @settings(max_examples=30, deadline=None)
    @given(
        st.lists(st.fixed_dictionaries({"s": TEXT, "n": st.integers()})), st.sampled_from(",;\t")
    )
    def check(rows, separator):
        writer = csv.DictWriter(text := io.StringIO(), ["s", "n"], delimiter=separator)
        writer.writeheader()
        writer.writerows(rows)
        Path("a.csv").write_bytes(text.getvalue().encode())
        Path("a.json").write_text(json.dumps(rows, ensure_ascii=False), "utf-8")
        assert values(Inputs(["a.csv", "a.json"], type)) == rows * 2

    check()


@pytest.mark.parametrize(
    "above", [",,\n", "\n", "Rain,,\n", "Rain\nin the valley\n", "Rain, 2001\n\n", 'sep=,\n"Rain\n']
)
@pytest.mark.parametrize("separator", ",;\t")
def test_a_title_or_a_blank_row_is_not_the_header_of_an_open_type(reader, above, separator):
    text = f"{above}year,month,rain\n2001,March,\n2001,April,38\n".replace(",", separator)
    assert values(reader("json", {"a.csv": text})) == [
        {"year": "2001", "month": "March", "rain": ""},
        {"year": "2001", "month": "April", "rain": "38"},
    ]


@pytest.mark.parametrize(
    ("rows", "texts"),
    [
        ('1\t"Best, they said\n2\tfine\n3\tit is 6"\n', ['"Best, they said', "fine", 'it is 6"']),
        ('1\t"Hi" she said\n2\t"open\n3\tok\n', ['"Hi" she said', '"open', "ok"]),
        ('1\t"two\r\nlines"\r\n2\t"a ""b""\rc"\r\n', ["two\r\nlines", 'a "b"\rc']),
    ],
)
def test_a_tsv_keeps_its_rows_whether_or_not_it_quotes_its_cells(reader, rows, texts):
    for header in "n\ts", "n\ts\tnote":
        inputs = reader("{ n: int, s: string, note?: string }", {"a.tsv": f"{header}\n{rows}"})
        assert values(inputs) == [{"n": n, "s": text} for n, text in enumerate(texts, 1)]


@pytest.mark.parametrize(
    "cell",
    [
        "Prices:\n| a | b |\n|---|---|\n| 1 | 2 |\n| 3 | 4 |",
        "int a;\nint b;\nint c;\nreturn a;",
        "def f():\n\tx = 1\n\ty = 2\n\treturn x",
        "Hi Ann,\nthanks for this.\nBest,\nBo",
        "It cost\n2,500 dollars",
    ],
)
@pytest.mark.parametrize("separator", ",;\t")
def test_a_quoted_cell_may_look_like_a_table_of_its_own(reader, cell, separator):
    text = f"n{separator}s\n" + "".join(f'{n}{separator}"{cell}"\n' for n in "123")
    for type in "json", "{ n: string, s: string }":
        assert values(reader(type, {"a.csv": text})) == [{"n": n, "s": cell} for n in "123"]


@pytest.mark.parametrize("names", [["0", "1"], ["land", "1960"], ["", "1960"]])
def test_figures_may_name_columns(reader, names):
    assert values(reader("json", {"a.csv": f"{','.join(names)}\n3,4"}))[0][names[1]] == "4"


@pytest.mark.parametrize(
    ("text", "is_said"),
    [
        ("Ada,36\nBo,41", True),
        ("Ada,Bath\nBo,York\nCy,Bath", True),
        ("name,town\nAda,Bath\nname,town\nCy,Bath", False),
        ("0,1\n3,1.5", False),
    ],
)
def test_a_header_that_may_be_a_row_is_pointed_out(reader, caplog, text, is_said):
    values(reader("json", {"a.csv": text}))
    assert ("a.csv: line 1 is read as the header, but may be a row" in caplog.text) == is_said


def test_a_quoted_cell_whose_lines_could_be_rows_is_pointed_out(reader, caplog):
    type, address = "{ a: string, b: string }", "High St\nBath, UK"
    assert values(reader(type, {"a.csv": f'a,b\n1,"{address}"'})) == [{"a": "1", "b": address}]
    assert not caplog.text
    assert len(values(reader(type, {"a.csv": 'a,b\nAda,"Best\nBo,it is 6"'}))) == 1
    assert "a.csv: lines 2 to 3" in caplog.text


@given(st.sampled_from(["utf-8", "cp1252", "utf-16", "utf-32"]), st.integers(1, 9))
def test_the_pieces_in_which_text_arrives_do_not_change_it(encoding, size):
    text = "plain\r\n« café\xa0» à Besançon, pour deux\n£25"
    data, decoder = text.encode(encoding), Decoder(None)
    pieces = [decoder.feed(data[at : at + size], False) for at in range(0, len(data), size)]
    assert b"".join([*pieces, decoder.feed(b"", True)]).decode() == text


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_the_first_letter_that_is_not_ascii_may_come_late(reader, encoding):
    text = "s\n" + ("a" * 1000 + "\n") * 300 + "£25\n"
    assert values(reader("{ s: string }", {"a.csv": text.encode(encoding)}))[-1] == {"s": "£25"}


@pytest.mark.parametrize(
    ("text", "encoding", "flags"),
    [
        ("£25", "utf-8", []),
        ("£25", "cp1252", []),
        ("£25", "utf-16", []),
        ("Łódź", "cp1250", ["--encoding", "cp1250"]),
        ("Łódź", "utf-16-le", ["--encoding", "utf-16-le"]),
        ("Łódź", "utf-16", ["--encoding", "cp1250"]),
    ],
)
def test_a_text_is_decoded_wherever_it_is_read(program, text, encoding, flags):
    Path("a.txt").write_bytes(data := text.encode(encoding))
    run = "run", program("let main : !string -> !string = id"), "--text", *flags
    for source in ["--inputs", "a.txt"], ["--input-file", "a.txt"], []:
        assert plumb(*run, *source, stdin=data).out == f"{text}\n"
    program("let main : !file -> !int = map(.size)")
    assert plumb(*run, "--inputs", "a.txt").values == [len(text.encode())]


@pytest.mark.parametrize("name", ["latin-99", "hex", ""])
def test_an_unknown_encoding_is_refused(program, name):
    result = plumb("run", program("let main : !int -> !int = id"), "--encoding", name)
    assert (result.code, "--encoding takes a name" in result.err) == (2, True)


@pytest.fixture
def job(program, monkeypatch):
    """A working folder, beside `data` and `away`. It runs a program that gives each file's name."""
    for name in "job/in.txt", "data/near.txt", "away/secret.txt":
        Path(name).parent.mkdir()
        Path(name).write_text("words")
    monkeypatch.chdir("job")
    for link, target in ("link", "../away/secret.txt"), ("door", "../away"), ("loop", "loop"):
        os.symlink(target, link)

    def run(*args, type="{ cv: file }", stdin=""):
        name = ".name" if type == "file" else "cv.name"
        return plumb(
            "run", program(f"let main : !{type} -> !string = map({name})"), *args, stdin=stdin
        )

    return run


@pytest.mark.parametrize(
    "path",
    ["../away/secret.txt", "{top}/away/secret.txt", "link", "door/secret.txt", "loop/../link"],
)
def test_an_input_names_an_outside_file_only_with_leave(job, tmp_path, path):
    value = json.dumps({"cv": path.format(top=tmp_path)})
    Path("a.csv").write_text(f"cv\n{path.format(top=tmp_path)}\n")
    Path("a.json").write_text(value)
    sources = ["--inputs", "a.csv"], ["--input-file", "a.json"], ["--input", value], []
    refusals = [job(*source, stdin=value) for source in sources]
    assert all((r.code, r.out, "--allow-path" in r.err) == (2, "", True) for r in refusals)
    if "loop" not in path:
        assert job("--allow-path", "../away", stdin=value).values == [Path(path).name]
    os.remove("../away/secret.txt")
    assert [job(*source, stdin=value) for source in sources] == refusals


def test_a_file_of_inputs_names_its_neighbours_and_a_pipe_has_none(job):
    Path("../data/a.csv").write_text("cv\nnear.txt\nin.txt\n")
    assert job("--inputs", "../data/a.csv").values == ["near.txt", "in.txt"]
    assert "--allow-path" in job("--inputs", "/dev/stdin", stdin="cv\n/dev/null\n").err


def test_a_typed_path_is_the_users_choice_but_a_link_in_a_folder_is_not(job):
    for flag in "--input", "--input-file", "--inputs":
        assert job(flag, "link", type="file").values == ["link"]
    os.symlink("../away/secret.txt", "../data/far.txt")
    os.symlink("near.txt", "../data/same.txt")
    result = job("--inputs", "../data", type="file")
    assert (result.code, result.values) == (2, ["near.txt", "same.txt"])
    assert "far.txt: it leads outside" in result.err
    assert len(job("--inputs", "../data", "--allow-path", "../away", type="file").values) == 3


def test_a_row_from_a_pipe_comes_before_the_pipe_ends(reader):
    type = reader("{ n: int }", {})._type
    out, into = os.pipe()
    os.write(into, b"n\n1\n")
    inputs = Inputs([f"/dev/fd/{out}"], type)
    assert inputs.count() is None
    assert trio.run(inputs.receive).values == [{"n": 1}]
    os.close(into)
    assert values(inputs) == []
    os.close(out)


def test_a_failure_in_a_batch_names_the_file_and_line(program):
    Path("a.csv").write_text("n\n1\n")
    Path("b.csv").write_text("n\n\n0\n2\n")
    Path("c.csv").write_text("n\n")
    files = [part for name in "abc" for part in ("--inputs", f"{name}.csv")]
    result = plumb(
        "run", program("let main : !{ n: int } -> !number = map(2 / n)"), "--each", *files
    )
    assert (result.code, result.values) == (3, [2, 1])
    assert "b.csv: line 3: " in result.err
    assert "c.csv holds no inputs" in result.err


@pytest.mark.parametrize(
    ("name", "message"),
    [("gone.csv", "cannot read gone.csv"), (".", "is a folder"), ("a.xlsx", "export it as CSV")],
)
def test_a_path_that_cannot_be_read_is_refused_before_any_work(program, name, message):
    Path("a.json").write_text("[1]")
    Path("a.xlsx").touch()
    source = program("let main : !int -> !int = id")
    result = plumb("run", source, "--inputs", "a.json", "--inputs", name)
    assert (result.code, result.out) == (2, "")
    assert message in result.err
