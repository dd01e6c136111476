from pathlib import Path

from frontend._compiler.syntax import automaton, generate


def test_the_shipped_tables_are_those_of_the_grammar():
    is_current = Path(automaton.TABLES).read_text() == generate.tables()
    assert is_current, "run `make grammar`"
