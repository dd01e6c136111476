"""Has lark turn grammar.lark into tables.json. `make grammar` runs this; no compiler does.

To import lark and build the tables takes longer than all the rest of a check.
"""

from __future__ import annotations

import json
from pathlib import Path
from typing import Any

from lark import Lark
from lark.grammar import Rule
from lark.parsers.lalr_analysis import Shift

from .automaton import TABLES


def tables() -> str:
    """The text of the file, which `automaton.Tables` describes."""
    grammar = Path(__file__).with_name("grammar.lark").read_text(encoding="utf-8")
    lark: Any = Lark(grammar, start="module", parser="lalr", lexer="basic", keep_all_tokens=True)
    table = lark.parser.parser.parser.parse_table
    spellings = {terminal.name: terminal.pattern.value for terminal in lark.terminals}
    rules = {rule: number for number, rule in enumerate(lark.rules)}
    # Lark's own numbers for states follow the hash seed, so they are numbered again as reached.
    reached = [table.start_states["module"]]
    actions: list[dict[str, int]] = []
    gotos: list[dict[str, int]] = []
    for state in reached:
        actions.append({})
        gotos.append({})
        for symbol, (action, target) in sorted(table.states[state].items()):
            if action is Shift and target not in reached:
                reached.append(target)
            row = actions[-1] if symbol.isupper() else gotos[-1]
            number = reached.index(target) if action is Shift else ~rules[target]
            row[spellings.get(symbol, symbol)] = number
    fields = {
        "signs": sorted(spellings.values()),
        "rules": [(rule.origin.name, len(rule.expansion), _method(rule)) for rule in rules],
        "actions": actions,
        "gotos": gotos,
        "final": reached.index(table.end_states["module"]),
    }
    return json.dumps(fields, separators=(",", ":")) + "\n"


def _method(rule: Rule) -> str:
    name = str(rule.alias or rule.origin.name)
    if name.startswith("_") or name == "module":
        return ""
    return f"?{name}" if rule.options.expand1 and not rule.alias else name


if __name__ == "__main__":
    Path(TABLES).write_text(tables(), encoding="ascii")
