"""`matches` means what Python's `re` does, and runs in linear time."""

import re
from random import Random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import frontend
from frontend._compiler.expressions.operations import ALL_FUNCTIONS
from frontend._compiler.expressions.patterns import matches, text_matching

ATOMS = [*"aiké .", r"\n", r"\u00e9", r"\ud800", r"\w", r"\W", r"\d", r"\s", r"\S"]
ATOMS += ["[^a]", r"[^\W\d]", "[a-k_]", r"[^\s\S]"]
ANCHORS = [r"^", r"$", r"\A", r"\Z", r"\b", r"\B"]
FORMS = ["{}{}", "{}{}", "(?:{}|{})", "({})*{}", "({}){{,2}}{}", "({})+?{}", "(?i:{}){}", "(?s:{})"]
PATTERNS = st.recursive(
    st.sampled_from(ATOMS + ANCHORS),
    lambda inner: st.builds(str.format, st.sampled_from(FORMS), inner, inner),
    max_leaves=5,
)
FLAGS = st.sampled_from(["", "", "(?i)", "(?m)", "(?s)", "(?a)", "(?ai)"])
CHARACTERS = "aAiw_1 \n\x1c\xa0éÉ\u0130\u212a\u0663\ud800\U0001f600"


@given(FLAGS, PATTERNS, st.randoms(use_true_random=True))
@settings(max_examples=60)
def test_a_pattern_means_what_it_does_in_python(flags, pattern, rng):
    pattern = flags + pattern
    for _ in range(30):
        text = rng.choice(["", text_matching(pattern, rng)])
        text += "".join(rng.choices(CHARACTERS, k=rng.randint(0, 2)))
        if text or r"\B" not in pattern:  # on which Python's versions differ
            assert matches(text, pattern) == bool(re.fullmatch(pattern, text)), text


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"(\w+ ?)+", "Café au lait", "Quarterly revenue outlook " * 1000 + "!"),
        (r".*\bcaf\b.*", "un caf!", "un café"),
        (r"a$\s*", "a\n", "a\n\n"),
        ("(?x) a b  # two", "ab", "a b"),
        ("[[:alpha:]]", "a]", "a"),
        (r"\w{1,255}", "é" * 255, "é" * 256),
    ],
    ids=range(6),
)
def test_a_pattern_keeps_its_meaning_where_re2_has_another(pattern, good, bad):
    assert matches(good, pattern)
    assert not matches(bad, pattern)


@pytest.mark.parametrize(
    ("pattern", "words"),
    [
        ("(?=a).", "look-ahead.*join several tests"),
        ("(a)\\\\1", "back-reference.*list the alternatives"),
        ("a*+", "possessive.*plain"),
        ("(?m:^a)", "anchor.*whole pattern"),
        ("a{1001}", "repeats.*length"),
        ("(a{100}){100}", "repeats.*length"),
        ("(" * 2000 + ")" * 2000, "nest too deeply"),
    ],
    ids=range(7),
)
def test_a_pattern_that_needs_backtracking_is_a_compile_error(pattern, words, capfd):
    with pytest.raises(frontend.CompileError, match=f"(?s){words}"):
        frontend.compile(f'let main : !string -> !bool = map(matches(., "{pattern}"))')
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("pattern", [r"[^\W\d]+@(x|y)\.\d{2}", "[^ -~].", "[一-龥]{2,}"])
def test_a_made_up_text_matches(pattern):
    assert matches(text_matching(pattern, Random(0)), pattern)


def test_the_function_of_stored_programs_backtracks_and_is_never_suggested():
    [stored] = ALL_FUNCTIONS["matches (re)"]
    assert (stored.action("aa", r"(a)\1"), stored.action("aab", r"(a)\1")) == (True, False)
    with pytest.raises(frontend.CompileError, match="the functions are") as caught:
        frontend.compile("let main : !string -> !bool = map(zzz(.))")
    assert "(re)" not in str(caught.value)
