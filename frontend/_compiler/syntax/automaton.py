"""Shifts and reduces, by the LALR tables of grammar.lark."""

from __future__ import annotations

import json
import os
from functools import cache
from typing import TypedDict

from .concrete import Branch
from .tokens import Lexeme

TABLES = os.path.join(os.path.dirname(__file__), "tables.json")

_DECLARATIONS = ("let", "type_declaration", "const", "protocol", "use")


class Tables(TypedDict):
    signs: list[str]  # with the keywords; each is a terminal, named as it is spelled
    # A rule's name, its length, and the name of its branch. With none, its parts become those
    # of the rule above it; if that name starts with `?`, so does a lone part.
    rules: list[tuple[str, int, str]]
    actions: list[dict[str, int]]  # by state and terminal: shift to state n, or reduce by rule ~n
    gotos: list[dict[str, int]]  # by state and the name of the rule just reduced
    final: int


@cache
def tables() -> Tables:
    with open(TABLES, "rb") as file:
        loaded: Tables = json.load(file)
    return loaded


class Unexpected(Exception):
    """The grammar has no place for the token."""


class Automaton:
    def __init__(self) -> None:
        self._tables = tables()
        self._states = [0]
        # What each symbol gives to the rule above it.
        self._values: list[list[Branch | Lexeme]] = []

    def height(self) -> int:
        return len(self._states)

    def takes(self, terminal: str) -> bool:
        """The top state cannot tell: LALR shares it among places that differ in what may follow."""
        action = self._tables["actions"][self._states[-1]].get(terminal)
        return action is not None and (
            action >= 0 or self._advance(self._states.copy(), terminal, [])
        )

    def expected(self) -> set[str]:
        return set(filter(self.takes, self._tables["actions"][self._states[-1]]))

    def feed(self, token: Lexeme) -> None:
        reduced: list[tuple[int, str]] = []
        fits = self._advance(self._states, token.type, reduced)
        for length, method in reduced:
            self._build(length, method)
        if not fits:
            raise Unexpected
        self._values.append([token])

    def declarations(self) -> list[Branch]:
        """Those that are complete so far."""
        found = (part for parts in self._values[:2] for part in parts if isinstance(part, Branch))
        return [branch for branch in found if branch.rule in _DECLARATIONS]

    def _advance(self, states: list[int], terminal: str, reduced: list[tuple[int, str]]) -> bool:
        """Move `states` past the terminal if it fits, and note each reduction on the way."""
        tables = self._tables
        while (action := tables["actions"][states[-1]].get(terminal)) is not None:
            if action >= 0:
                states.append(action)
                return True
            name, length, method = tables["rules"][~action]
            del states[len(states) - length :]
            states.append(tables["gotos"][states[-1]][name])
            reduced.append((length, method))
            if states[-1] == tables["final"]:
                return True
        return False

    def _build(self, length: int, method: str) -> None:
        values = self._values
        if length == 0:
            values.append([])
        elif length > 1:
            parts = values[-length]  # extended in place, or a long row would take quadratic time
            for more in values[1 - length :]:
                parts += more
            del values[1 - length :]
        if method and (method[0] != "?" or len(values[-1]) != 1):
            values[-1] = [Branch(method.lstrip("?"), values[-1])]
