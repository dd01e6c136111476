"""Finding a typed answer in what a model wrote."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from kernel._providers import read_reply, with_value
from kernel._types import JSON
from kernel.door import Reply


def answer(text):
    """The type `json` takes anything, so no piece is refused for its shape."""
    return read_reply(with_value(Reply(text), JSON), JSON)


TEXTS = st.lists(st.sampled_from([*"{}[]()'\"\\,:#a \n", "//", "/*", "[1]", "```"])).map("".join)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-9, 9) | TEXTS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXTS, inner, max_size=3),
    max_leaves=6,
)
RECORDS = st.fixed_dictionaries({"name": VALUES, "parts": VALUES})
SETTINGS = st.sampled_from(
    [
        "@",
        "```json\n@\n```",
        "Here's the answer: @ (as you asked).",
        "Fill in {name}, see [the docs](http://x/#a) [it's short]:\r\n```\r\n@\r\n```\r\nOK :-]",
        'Sorry :-[ the 5" one is in [0, 1), and { is no help. For "Lamp": @ or (0, 1].',
        "1) Read **/*.py (it's all there)\n2) @\nA lone } closes it.",
    ]
)
DAMAGE = st.sampled_from(
    [
        lambda text: re.sub('"(name|parts)":', r"\1:", text),
        lambda text: re.sub('"(name|parts)":', r"'\1':", text),
        lambda text: re.sub('"(name|parts)":', r"“\1”:", text),
        lambda text: repr(json.loads(text)),
        lambda text: repr(json.loads(text).popitem()),
        lambda text: "Item(name={name!r}, parts={parts!r})".format(**json.loads(text)),
        lambda text: text[:-1] + ",}",
        lambda text: "{ // it's } here\n" + text[1:],
        lambda text: "{ # ] }\n" + text[1:],
        lambda text: '{/* "} */' + text[1:],
        lambda text: f"[None, {text}]",
        lambda text: f"[..., {text}",
        lambda text: f"{text}, {text}]",
        lambda text: f"{text}, more: 1}}",
        lambda text: "{" + text + "}",
    ]
)
INDENTS = st.sampled_from([None, 0, 2])


@settings(max_examples=60)
@given(RECORDS, INDENTS, SETTINGS)
def test_one_good_value_is_found_in_any_prose(value, indent, setting):
    assert answer(setting.replace("@", json.dumps(value, indent=indent))) == value


@settings(max_examples=200)
@given(RECORDS, INDENTS, DAMAGE, st.none() | st.integers(1, 60), SETTINGS)
def test_no_piece_of_a_malformed_value_is_the_answer(value, indent, damage, cut, setting):
    whole = json.dumps(value, indent=indent)
    if (text := damage(whole)).startswith(whole):
        cut = None  # which could leave a good value
    with pytest.raises(ValueError, match="not JSON"):
        answer(setting.replace("@", text[:cut]))


@pytest.mark.parametrize(
    "text",
    [
        '{"name": "Lamp", "parts": [\n1\n], "maker": {"name": "Acme"}',
        '"name": "Lamp", "maker": {"name": "Acme"}}',
        '{"name": "Lamp"}, "maker": {"name": "Acme"}',
        '{"size": "5" nail", "mark": "}", "maker": {"name": "Acme"}}',
        '{"sizes": 1], "maker": {"name": "Acme"}',
        '{the full name: "Lamp", maker: {"name": "Acme"}}',
        'Here: {note: "\n```json\n{"name": "Acme"}\n```\n"}',
        '// such as {"name": "Acme"}\n{name: "Lamp"}',
        "1,\n2,\n3\n]",
        '{@type: "Lamp", maker: {"name": "Acme"}',
        'Here:\n```\n{`maker`: {"name": "Acme"}\n```',
        "{ the final score:\n5",
        "[None [1, 2]",
    ],
)
def test_a_value_that_is_broken_at_either_end_hides_its_pieces(text):
    with pytest.raises(ValueError, match="not JSON"):
        answer(text)


def test_a_good_value_may_follow_a_malformed_one():
    assert answer("{name: {}} I mean:\n[1]") == [1]


def test_a_string_on_its_own_line_is_one_value():
    assert answer('Here:\n"see [1]"') == "see [1]"
