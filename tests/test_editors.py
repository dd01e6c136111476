"""The TextMate grammar's words. `make test-vscode` runs the grammar itself."""

import json
import re
from collections import defaultdict
from pathlib import Path

from frontend._compiler.check.types import _ATOMS
from frontend._compiler.expressions.operations import FUNCTIONS
from frontend._compiler.syntax.tokens import (
    BARE_STAGES,
    BODIES,
    DECLARATIONS,
    EXPRESSION_WORDS,
    RESERVED,
    STAGES,
)

GRAMMAR = Path(__file__).parent.parent / "editors/vscode/plumb.tmLanguage.json"


def words_by_scope():
    found = defaultdict(set)

    def note(rule):
        if listed := re.match(r"\\b\(([\w|]+)\)\\b", rule.get("match") or rule.get("begin", "")):
            scope = rule.get("name") or (rule.get("captures") or rule["beginCaptures"])["1"]["name"]
            found[scope.removesuffix(".plumb")].update(listed[1].split("|"))
        return rule

    json.loads(GRAMMAR.read_text("utf-8"), object_hook=note)
    return found


def test_the_grammar_highlights_the_words_that_the_compiler_knows():
    words = words_by_scope()
    assert words.pop("support.function") == FUNCTIONS.keys()
    assert words.pop("support.type") == {*_ATOMS, "file", "date"}
    assert words["keyword.other.stage"] == {*STAGES, *BARE_STAGES}
    assert words["keyword.other.body"] == {*BODIES}
    others = {"plumb", "where", "send", "recv", "as", "loop", "end"}
    keywords = {*DECLARATIONS, *RESERVED, *BODIES, *EXPRESSION_WORDS, *others}
    assert set().union(*words.values()) == keywords
