"""Turns written types into structural ones."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from copy import copy
from itertools import chain

from kernel._types import (
    BOOL,
    DATE,
    FILE,
    INT,
    JSON,
    MAX_NESTING,
    NEVER,
    NUMBER,
    STRING,
    UNIT,
    Condition,
    Field,
    List,
    Map,
    Record,
    Text,
    Tuple,
    Type,
    layers,
    map_hint,
    nesting,
    options,
    shapes,
    show,
    union,
    where,
)

from ..diagnostics import Diagnostic, Span, error
from ..expressions import Constants, Context, no_constants
from ..expressions.records import joined
from ..ports import MESSAGE, REASON
from ..syntax import tree
from ..syntax.habits import as_type, write
from ..syntax.limits import too_deep
from ..values import compile_condition
from .order import dependency_order
from .report import Report

_ATOMS: dict[str, Type] = {atom.name: atom for atom in (STRING, BOOL, NUMBER, INT, UNIT, JSON)}
BUILT_IN_TYPES = {
    **_ATOMS,
    "null": UNIT,
    "date": DATE,
    "file": FILE,
    "Message": MESSAGE,
    "Reason": REASON,
}


class Types:
    """The named types of one module.

    A condition may name a constant, and a constant a type. So a type is built when it is first
    needed, and `check` builds the rest once `constants` is set.
    """

    def __init__(
        self,
        declarations: Iterable[tree.TypeDeclaration],
        modules: Mapping[str, Types | None],
        report: Report,
    ) -> None:
        self._modules, self._report = modules, report
        self.constants: Constants = no_constants
        self.variables: set[str] = set()
        declared: dict[str, tree.TypeDeclaration] = {}
        for declaration in declarations:
            name = declaration.name
            if name.text in _ATOMS or name.text in declared:
                message = f"there is already a type `{name.text}`"
                report.error("duplicate", message, name.span, "give this one another name")
            else:
                declared[name.text] = declaration
        self._declared = declared.keys()
        # None is a name whose declaration has an error.
        self._named: MutableMapping[str, Type | None] = {
            **BUILT_IN_TYPES,
            **dict.fromkeys(declared),
        }
        self._uses = {
            name: [use for use in _mentions(declaration.type) if use[0] in declared]
            for name, declaration in declared.items()
        }
        hint = "types are not recursive: use `json` for the part that repeats"
        before = len(report.diagnostics)
        order = dependency_order(self._uses, str, report, hint)
        self._has_cycle = len(report.diagnostics) > before
        self._pending = {name: (place, declared[name].type) for place, name in enumerate(order)}
        self._building: set[str] = set()

    def check(self) -> None:
        for name in list(self._pending):
            self._require(name)

    def _require(self, name: str) -> None:
        """Build a declared type, after those that it uses: a long chain must not recurse."""
        needed = [name] if name in self._pending else []
        seen = set(needed)
        for user in needed:
            fresh = {used for used, _ in self._uses[user] if used in self._pending} - seen
            needed += fresh
            seen |= fresh
        for used in sorted(needed, key=lambda used: self._pending[used][0]):
            if used in self._pending:
                self._building.add(used)
                self._named[used] = self.attempt(self._pending.pop(used)[1])
                self._building.remove(used)

    def within(self, variables: Mapping[str, Type], constants: Constants) -> Types:
        """The view from inside a generic process."""
        inner = copy(self)
        inner._named, inner.constants = ChainMap(dict(variables), self._named), constants
        inner.variables = {*self.variables, *variables}
        return inner

    @property
    def context(self) -> Context:
        return Context(self.resolve, self.constants, self._report.note)

    def is_taken(self, name: str) -> bool:
        """Whether a type parameter cannot have this name."""
        return name in _ATOMS or name in self.variables

    def resolve(self, syntax: tree.TypeSyntax) -> Type:
        """Raises `CompileError` with an error that is in the report already."""
        if (type := self.attempt(syntax)) is None:
            raise self._report.again()
        return type

    def attempt(self, syntax: tree.TypeSyntax) -> Type | None:
        """The type, or None once the reason is in the report."""
        with self._report.catching():
            type = self._build(syntax)
            return None if type is None else shallow(type, syntax.span)
        return None

    def visible(self) -> dict[str, Type]:
        """The declared types that this module can name."""
        return {name: type for name, type in self._spellings() if type}

    def _spellings(self) -> Iterator[tuple[str, Type | None]]:
        yield from ((name, self._named[name]) for name in self._declared)
        for prefix, module in self._modules.items():
            if module:
                yield from ((f"{prefix}.{name}", module._named[name]) for name in module._declared)

    def _look_up(self, syntax: tree.NamedType) -> Type | None:
        name = spell(syntax.parts)
        prefix, _, rest = name.partition(".")
        if name in self._building and not self._has_cycle:
            message = f"`{name}` depends on itself, through a constant"
            self._report.error("recursion", message, syntax.span)
        if name in self._named:
            if not (self._has_cycle and self._building):
                self._require(name)
            return self._named[name]
        remedy = f"write `use {prefix}` first" if rest else f"declare it: `type {name} = ...`"
        if rest and prefix in self._modules:
            if (module := self._modules[prefix]) is None:
                return None
            if rest in module._declared:
                return module._named[rest]
            remedy = f"the module `{prefix}` does not declare it"
        choices = chain(() if rest else self._named, (known for known, _ in self._spellings()))
        hint = self._report.suggest(name, choices) or remedy
        if (usual := as_type(name)) != name:
            hint = write(usual)
        self._report.error("unknown-name", f"there is no type `{name}`", syntax.span, hint)
        return None

    def _build(self, syntax: tree.TypeSyntax) -> Type | None:
        built = list(map(self._build, _inside(syntax)))
        parts = tuple(part for part in built if part is not None)
        type: Type | None = None
        match syntax:
            case tree.NamedType():
                return self._look_up(syntax)
            case tree.StreamType() | tree.TupleType(items=()):
                message = "expected the type of a value, found a side of a process"
                hint = "`!` and `()` stand only beside the `->` of a process; `null` is a type"
                self._report.error("syntax", message, syntax.span, hint)
            case tree.RecordType(fields=fields):
                names = (f.name for f in fields if isinstance(f, tree.FieldType))
                if distinct(names, "field", self._report) and len(parts) == len(built):
                    type = _record(syntax, parts)
                    self._report.note(syntax, type)
                    self._warn_if_meant_as_map(syntax, type)
            case tree.MapType() if len(parts) == len(built):
                if parts[0] is STRING:
                    type = Map(parts[1])
                else:
                    hint = "write `{[string]: T}`, and put a condition on `keys(.)` if need be"
                    self._report.error(
                        "type-mismatch", "a map's keys are strings", syntax.key.span, hint
                    )
            case tree.WhereType() if parts:
                base = shallow(parts[0], syntax.base.span)
                type = where(base, compile_condition(syntax.condition, base, self.context))
                if type is NEVER:
                    message = f"no value of {show(base)} meets this condition"
                    raise error("type-mismatch", message, syntax.condition.span)
            case tree.TextType(value=value):
                type = Text(value)
            case tree.ListType() if parts:
                type = List(parts[0])
            case tree.TupleType():
                type = Tuple(parts)
            case tree.SumType():
                type = union(parts)
        return type if len(parts) == len(built) else None

    def _warn_if_meant_as_map(self, syntax: tree.RecordType, type: Type) -> None:
        if (advice := map_hint(type)) and syntax.fields[0].span.text.startswith("string"):
            message = "this is a record with one field, named `string`"
            hint = f'{advice}; if you mean the field, quote it: `"string"`'
            self._report.warnings.append(
                Diagnostic("not-a-map", message, syntax.span, hint, "warning")
            )


def _record(syntax: tree.RecordType, types: Iterable[Type]) -> Type:
    parts, conditions = list[Field | Type](), set[Condition]()
    for field, type in zip(syntax.fields, types, strict=True):
        if isinstance(field, tree.FieldType):
            parts.append(Field(field.name.text, type, field.optional, field.description))
        elif all(isinstance(shape, Record) for shape in shapes(type)):
            parts.append(type)
            conditions |= _conditions(type)
        else:
            message = f"`...` needs a record type, but this is {show(type)}"
            raise error("type-mismatch", message, field.span)
    try:
        whole = joined(parts, replaces=True)
    except OverflowError as failure:
        raise error("limit", str(failure), syntax.span) from None
    if lost := conditions - _conditions(whole):
        message = f"this replaces a field under the condition `{min(c.text for c in lost)}`"
        raise error("type-mismatch", message, syntax.span, "spread a type with no condition")
    return whole


def _conditions(type: Type) -> set[Condition]:
    return {layer.condition for option in options(type) for layer in layers(option)}


def shallow(type: Type, span: Span) -> Type:
    if nesting(type) > MAX_NESTING:
        raise too_deep(span, "its values would nest that deep: use a flatter type")
    return type


def distinct(names: Iterable[tree.Name], what: str, report: Report) -> bool:
    first: dict[str, tree.Name] = {}
    repeats = [name for name in names if first.setdefault(name.text, name) is not name]
    for name in repeats:
        hint = f"the first is on line {first[name.text].span.line}; remove or rename one"
        report.error("duplicate", f"the {what} `{name.text}` is given twice", name.span, hint)
    return not repeats


def spell(parts: Iterable[tree.Name]) -> str:
    return ".".join(part.text for part in parts)


def _inside(syntax: tree.TypeSyntax) -> tuple[tree.TypeSyntax, ...]:
    match syntax:
        case tree.ListType(item=item) | tree.StreamType(item=item) | tree.WhereType(base=item):
            return (item,)
        case tree.MapType():
            return syntax.key, syntax.value
        case tree.TupleType(items=items) | tree.SumType(options=items):
            return items
        case tree.RecordType(fields=fields):
            return tuple(field.type for field in fields)
    return ()


def _mentions(syntax: tree.TypeSyntax) -> Iterator[tuple[str, Span]]:
    """The named types in a type, and in the tests of its conditions."""
    for node in tree.inside(syntax):
        if isinstance(node, tree.NamedType):
            yield spell(node.parts), node.span
