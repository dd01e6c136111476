"""Each file in snapshots/ holds a program, a rule, and what the compiler says.

A line `==> NAME` in the program starts another file, and `==> NAME ENCODING` one that is not UTF-8.
`«TEXT»N` is TEXT N times, where `$` counts from 0 and `$$` from 1. A snapshot named sealed-* has
no disk. To add a snapshot, write the program; `UPDATE_SNAPSHOTS=1 pytest` writes the rest.
"""

import os
import re
from pathlib import Path

import pytest

from frontend._compiler.check import check_program
from frontend._compiler.diagnostics import CompileError
from frontend._compiler.files import Files
from frontend._compiler.modules import read_program

RULE = "\n" + "-" * 40 + "\n"
SNAPSHOTS = sorted(Path(__file__).with_name("snapshots").glob("*.txt"))


def repeated(match):
    text, times = match[1], int(match[2])
    if "$" not in text:
        return text * times
    return "".join(text.replace("$$", str(i + 1)).replace("$", str(i)) for i in range(times))


@pytest.mark.parametrize("path", SNAPSHOTS, ids=lambda path: path.stem)
def test_a_diagnostic_reads_as_its_snapshot(path, tmp_path, monkeypatch):
    monkeypatch.delenv("PLUMB_PATH", raising=False)
    source = path.read_text("utf-8").partition(RULE)[0]
    text = re.sub(r"«(.*?)»(\d+)", repeated, source)
    pieces = ["p.plumb", None, *re.split(r"\n==> (\S+)(?: (\S+))?\n", text)]
    for name, encoding, content in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        (tmp_path / name).write_text(content, encoding or "utf-8")
    files = Files.sealed({"p.plumb": text}) if path.stem.startswith("sealed-") else Files(tmp_path)
    with pytest.raises(CompileError) as caught:
        check_program(*read_program(files, "p.plumb"))
    snapshot = f"{source}{RULE}{caught.value}\n"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(snapshot, "utf-8")
    assert snapshot == path.read_text("utf-8")
