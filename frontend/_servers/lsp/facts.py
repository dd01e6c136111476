"""Sorts the checker's notes into tables.

A generic body is checked again for each use. The first note of a piece of syntax is the one kept,
as it describes the body where it is written.
"""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import cast

import attrs

from kernel._types import NEVER, Record, Type, shapes, widened

from ..._compiler import Definition, Named, Scope, Span, Stream, Typing, tree

_Ports = Mapping[str, Type]


@attrs.frozen(eq=False, repr=False)
class Facts:
    used: tree.Used
    scopes: dict[tree.Module | tree.Plumb, Scope] = attrs.Factory(dict)
    definitions: dict[tree.Name, Definition] = attrs.Factory(dict)
    stages: dict[tree.Stage, tuple[_Ports, _Ports]] = attrs.Factory(dict)
    wires: dict[tree.Syntax, list[Type]] = attrs.Factory(dict)  # by the element after the `;`
    expressions: set[tree.Syntax] = attrs.Factory(set)  # those that were read as values
    # Inference works on a copy of each expression, so its parts are known by their spans.
    types: dict[tuple[type, Span], Type] = attrs.Factory(dict)
    owners: dict[Span, Type] = attrs.Factory(dict)  # by a field's name: what it is read from
    constants: set[Span] = attrs.Factory(set)
    # By name: each field that is written out, and the record that it is in.
    declared_fields: dict[str, list[tuple[Span, Record]]] = attrs.Factory(dict)
    made_fields: dict[str, list[tuple[Span, Record]]] = attrs.Factory(dict)

    @classmethod
    def of(cls, notes: Iterable[tuple[object, ...]], used: tree.Used) -> Facts:
        facts = cls(used)
        for note in notes:
            facts._add(note)
        return facts

    def type_of(self, syntax: tree.Syntax) -> Type:
        return self.types.get((type(syntax), syntax.span), NEVER)

    def _add(self, note: tuple[object, ...]) -> None:
        match note:
            case tree.Module() | tree.Plumb() as body, Scope() as scope:
                self.scopes.setdefault(body, scope)
            case tree.Let(name=name), Definition() as definition:
                self.definitions.setdefault(name, definition)
            case tree.RecordType() as syntax, Record() as record:
                self.types.setdefault((tree.RecordType, syntax.span), record)
                for field in syntax.fields:
                    if isinstance(field, tree.FieldType):
                        place = field.name.span, record
                        self.declared_fields.setdefault(field.name.text, []).append(place)
            case tree.Syntax() as expression, Typing() as typing, given:
                if expression not in self.expressions:
                    self.expressions.add(expression)
                    self._add_typing(typing, cast(Type | None, given) or NEVER)
            case tree.Stage() as stage, dict() as inputs, dict() as outputs:
                self.stages.setdefault(stage, (inputs, outputs))
                for argument in stage.arguments if stage.word == "with" else ():
                    if argument.label:
                        self._add_made(argument.label, outputs["out"])
            case tree.Syntax() as element, list() as streams:
                self.wires.setdefault(element, [s.type for s in cast(list[Stream], streams)])

    def _add_typing(self, typing: Typing, given: Type) -> None:
        for node in tree.inside(typing.expression):
            key, found = cast(tree.Expr, node), typing.types.get(cast(tree.Expr, node))
            if found is not None:
                self.types.setdefault((type(node), node.span), widened(found))
            match node:
                case Named():
                    self.constants.add(node.span)
                # The subject of an `is` has no owner if only some alternatives have the field.
                case tree.Variable():
                    self.owners.setdefault(node.span, typing.owners.get(key, widened(given)))
                case tree.Access(target=target, field=field):
                    owner = typing.owners.get(key) or typing.types.get(target) or widened(given)
                    self.owners.setdefault(field.span, owner)
                case tree.Comprehension(variables=variables):
                    for variable in variables:
                        self.types.setdefault(
                            (tree.Name, variable.span), typing.bound.get(variable, NEVER)
                        )
                case tree.RecordExpr(entries=entries):
                    for entry in entries:
                        if isinstance(entry, tree.Entry):
                            self._add_made(entry.name, found or NEVER)

    def _add_made(self, name: tree.Name, type: Type) -> None:
        for record in shapes(widened(type)):
            if isinstance(record, Record):
                self.made_fields.setdefault(name.text, []).append((name.span, record))
