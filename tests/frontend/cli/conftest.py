from pathlib import Path

import pytest


@pytest.fixture
def program(tmp_path, monkeypatch):
    """Writes a program into an empty working folder, and returns its name."""
    monkeypatch.chdir(tmp_path)

    def write(source):
        Path("p.plumb").write_text(source, "utf-8")
        return "p.plumb"

    return write
