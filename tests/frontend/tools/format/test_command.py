import errno
import os
from pathlib import Path

import pytest

from tests.frontend.cli.harness import Result, plumb

UNTIDY, TIDY = b"let  main:!int->!int=id", b"let main : !int -> !int = id\n"


@pytest.fixture(autouse=True)
def untidy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (path := Path("a.plumb")).write_bytes(UNTIDY)
    return path


def test_a_file_is_formatted_in_place_and_then_left_untouched(untidy):
    assert plumb("fmt", untidy) == Result(0, "", "")
    assert untidy.read_bytes() == TIDY
    inode = untidy.stat().st_ino
    assert plumb("fmt", untidy) == plumb("fmt", "--check", untidy) == Result(0, "", "")
    assert untidy.stat().st_ino == inode


def test_check_names_the_files_that_would_change(untidy):
    Path("b.plumb").write_bytes(TIDY)
    assert plumb("fmt", "--check", untidy, "b.plumb") == Result(1, "", "a.plumb is not formatted\n")
    assert untidy.read_bytes() == UNTIDY


@pytest.mark.parametrize("source", [b"use  a\nlet x :", b"use  a\n# \xff"])
def test_a_file_with_a_syntax_error_is_left_alone_and_the_others_are_done(untidy, source):
    Path("bad.plumb").write_bytes(source)
    result = plumb("fmt", "bad.plumb", untidy)
    assert result.code == 1
    assert result.err.startswith("bad.plumb:2:") and "error[syntax]" in result.err
    assert (Path("bad.plumb").read_bytes(), untidy.read_bytes()) == (source, TIDY)


def test_a_missing_file_is_bad_usage_and_the_others_are_done(untidy):
    result = plumb("fmt", "none.plumb", untidy)
    assert result == Result(2, "", "error: cannot read none.plumb: No such file or directory\n")
    assert untidy.read_bytes() == TIDY


def test_a_dash_is_standard_input():
    assert plumb("fmt", "-", stdin=UNTIDY) == Result(0, TIDY.decode(), "")
    assert plumb("fmt", "-", stdin=TIDY) == Result(0, TIDY.decode(), "")
    assert plumb("fmt", "--check", "-", stdin=UNTIDY) == Result(1, "", "<stdin> is not formatted\n")


def test_a_link_a_mode_a_byte_order_mark_and_line_endings_stay(untidy):
    untidy.write_bytes(b"\xef\xbb\xbf" + UNTIDY + b"\r\n")
    untidy.chmod(0o751)
    Path("link.plumb").symlink_to(untidy)
    assert plumb("fmt", "link.plumb").code == 0
    assert Path("link.plumb").is_symlink()
    assert untidy.read_bytes() == b"\xef\xbb\xbf" + TIDY.replace(b"\n", b"\r\n")
    assert untidy.stat().st_mode & 0o777 == 0o751


def test_a_read_only_file_is_refused_unless_it_is_in_the_style(untidy, monkeypatch):
    if os.geteuid() == 0:  # root may write to any file
        monkeypatch.setattr(os, "access", lambda path, _: os.stat(path).st_mode & 0o200)
    Path("b.plumb").write_bytes(TIDY)
    for path in Path().iterdir():
        path.chmod(0o444)
    result = plumb("fmt", untidy, "b.plumb")
    assert result == Result(2, "", "error: cannot write a.plumb: Permission denied\n")
    assert untidy.read_bytes() == UNTIDY


def test_a_failed_write_loses_nothing_and_leaves_nothing(untidy, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, "No space left")

    monkeypatch.setattr(os, "fsync", full)
    assert plumb("fmt", untidy) == Result(2, "", "error: cannot write a.plumb: No space left\n")
    assert (os.listdir(), untidy.read_bytes()) == (["a.plumb"], UNTIDY)
