import json
from itertools import chain, pairwise, repeat

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from frontend._runtime.inputs import Lines
from kernel._types.model import JSON, STRING
from kernel.errors import InputError


def read_all(chunks, type=JSON, text=False):
    """The (line, value) pairs, and the error that followed them."""
    chunks = iter(chunks)

    async def read():
        return next(chunks, b"")

    async def main():
        source, found = Lines(read, type, text=text), []
        try:
            while batch := await source.receive():
                found += zip(batch.lines, batch.values, strict=True)
        except InputError as error:
            return found, str(error)
        return found, None

    return trio.run(main)


@given(
    st.lists(st.none() | st.text()),
    st.sampled_from(["", "\ufeff"]),
    st.sampled_from(["\n", "\r\n"]),
    st.booleans(),
    st.sets(st.integers(0, 60)),
)
def test_neither_chunking_nor_line_ends_change_what_is_read(values, mark, newline, ended, cuts):
    lines = [" " if value is None else json.dumps(value, ensure_ascii=False) for value in values]
    data = (mark + newline.join(lines) + newline * ended).encode()
    chunks = filter(None, (data[a:b] for a, b in pairwise([0, *sorted(cuts), None])))
    expected = [(line, value) for line, value in enumerate(values, 1) if value is not None]
    assert read_all(chunks) == (expected, None)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (b"hello", "--text"),
        (b"1 2", "is not JSON"),
        (b"NaN", "is not JSON"),
        (b"1e999", "out of range"),
        (b"9" * 5000, "out of range"),
        (b'"\\ud800 and more"', "surrogate"),
        (b'"caf\xe9"', "UTF-8"),
        ('"a"'.encode("utf-16"), "UTF-8"),
        ('"a"'.encode("utf-16-le"), "UTF-8"),
        (b"[" * 101 + b"]" * 101, "nesting limit"),
        (b"[" * 100_000, "nesting limit"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_comes_after_the_good_ones_and_names_its_cause(line, message):
    found, error = read_all([b"1\n\n" + line + b"\n2\n"])
    assert found == [(1, 1)]
    assert error.startswith("line 3: ")
    assert message in error


def test_an_endless_line_is_refused_at_the_limit():
    chunks = repeat(b"a" * 2**20, 100)
    found, error = read_all(chain([b"first\n"], chunks), STRING, text=True)
    assert found == [(1, "first")]
    assert "line 2" in error and "64 MiB" in error
    assert len([*chunks]) == 100 - 65
