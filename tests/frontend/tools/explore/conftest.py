from pathlib import Path

import pytest

from tests.frontend.cli.harness import plumb


@pytest.fixture
def explore(tmp_path, monkeypatch):
    """Explores a source in an empty folder, with few runs unless told otherwise."""
    monkeypatch.chdir(tmp_path)

    def run(source, *flags):
        Path("p.plumb").write_text(source, "utf-8")
        return plumb("explore", "p.plumb", "--runs", 20, *flags)

    return run
