"""The editor's view of spreads, slices and comprehensions with several variables."""

import re

import pytest

SOURCE = """type State = { plan: [string], turn: int }
type Dated = { ...State, due: date }
let next : !Dated -> !Dated = map({ ..., turn: turn + 1, plan: plan[turn:] })
let main : !Dated -> !json =
  next ; map([(i, step) for i, step in enumerate(plan) if due not in plan])
"""


def at(marked):
    return SOURCE.replace(marked.replace("§", ""), marked, 1)


@pytest.mark.parametrize(
    ("marked", "old"),
    [("...St§ate", "State"), ("i, st§ep in", "step")],
)
def test_a_name_changes_wherever_it_is_meant(editor, marked, old):
    assert editor.rename(at(marked), "new") == {"app.plumb": re.sub(rf"\b{old}\b", "new", SOURCE)}


@pytest.mark.parametrize(("marked", "type"), [("(i, st§ep)", "string"), ("if d§ue", "date")])
def test_hover_gives_the_type(editor, marked, type):
    assert editor.hover(at(marked)).endswith(f": {type}")


@pytest.mark.parametrize(
    ("marked", "labels"),
    [
        ("[§turn:]", {"turn", "due", "abs"}),
        ("...§State", {"State", "date"}),
        ("(§i,", {"i", "step"}),
    ],
)
def test_completion_offers_what_is_in_scope(editor, marked, labels):
    assert labels <= editor.complete(at(marked)).keys()
