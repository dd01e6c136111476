"""Each file in snapshots/ holds a program, a rule, and what the analyses say.

To add one, write the program; `UPDATE_SNAPSHOTS=1 pytest` writes the rest.
"""

import os
from pathlib import Path

import pytest

from tests.frontend.compiler.analysis.support import diagnostics

RULE = "\n" + "-" * 40 + "\n"
SNAPSHOTS = sorted(Path(__file__).with_name("snapshots").glob("*.txt"))


@pytest.mark.parametrize("path", SNAPSHOTS, ids=lambda path: path.stem)
def test_a_finding_reads_as_its_snapshot(path):
    source = path.read_text("utf-8").partition(RULE)[0]
    said = "\n\n".join(diagnostic.render() for diagnostic in diagnostics(source))
    snapshot = f"{source}{RULE}{said}\n"
    if os.environ.get("UPDATE_SNAPSHOTS"):
        path.write_text(snapshot, "utf-8")
    assert snapshot == path.read_text("utf-8")
