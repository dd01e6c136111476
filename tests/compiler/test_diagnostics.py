"""Each file in snapshots/ holds a program, a rule, and what the compiler says.

To add one, write the program; `UPDATE_SNAPSHOTS=1 pytest` writes the rest.
"""

import os
from pathlib import Path

import pytest

from tests.compiler.support import failure

RULE = "\n" + "-" * 40 + "\n"
SNAPSHOTS = sorted(Path(__file__).with_name("snapshots").glob("*.txt"))


@pytest.mark.parametrize("path", SNAPSHOTS, ids=lambda path: path.stem)
def test_a_diagnostic_reads_as_its_snapshot(path):
    source = path.read_text("utf-8").partition(RULE)[0]
    snapshot = f"{source}{RULE}{failure(source)}\n"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(snapshot, "utf-8")
    assert snapshot == path.read_text("utf-8")
