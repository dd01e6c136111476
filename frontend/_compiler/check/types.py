"""The types and constants that a name can stand for, and what written ones come to."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain

import attrs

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
    joined,
    layers,
    map_hint,
    nesting,
    options,
    projection,
    shapes,
    show,
    size,
    union,
    where,
    widened,
)

from ..diagnostics import Diagnostic, Span, error
from ..expressions import UNKNOWN, Constant, Context, compile_constant
from ..ports import MESSAGE, REASON
from ..syntax import tree
from ..syntax.habits import as_type, write
from ..syntax.limits import SOURCE_BYTES, too_deep
from ..values import compile_condition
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


@attrs.frozen(eq=False, repr=False)
class Namespace:
    """A module or a type that is None has an error, which is in the report already."""

    report: Report
    modules: Mapping[str, Namespace | None] = attrs.Factory(dict)
    # The last table of each is the module's own, and the others hold parameters.
    types: ChainMap[str, Type | None] = attrs.Factory(ChainMap)
    constants: ChainMap[str, Constant] = attrs.Factory(ChainMap)
    use: tree.Call | None = None  # the outermost use of a generic process that this is part of

    @property
    def context(self) -> Context:
        return Context(self.resolve, self.constant, self.report.note)

    def constant(self, name: str) -> Constant | None:
        """The constant `name` or `module.name`."""
        prefix, _, last = name.rpartition(".")
        home = self.modules.get(prefix) if prefix else self
        found = home.constants.get(last) if home else None
        # In a use, a type parameter may have fields, which the body could not see.
        return attrs.evolve(found, shadows=True) if found and self.use else found

    def evaluate(self, syntax: tree.Expr) -> Constant:
        type, value = compile_constant(syntax, self.context)
        if value is not UNKNOWN and size(value) > SOURCE_BYTES:
            raise error("limit", "this constant passes the limit of 4 MiB", syntax.span)
        return Constant(shallow(type, syntax.span), value)

    def conform(self, constant: Constant, type: Type, what: str, span: Span) -> Constant:
        """The constant as a value of `type`."""
        if not self.report.expect(constant.type, type, what, span):
            raise self.report.again()
        project = None if constant.value is UNKNOWN else projection(widened(constant.type), type)
        return Constant(type, project(constant.value) if project else constant.value)

    def is_free(self, name: tree.Name, others: Iterable[Mapping[str, object]]) -> bool:
        """Whether a new type can have this name. If not, the reason is in the report."""
        if is_taken := any(name.text in table for table in (_ATOMS, *others)):
            message = f"there is already a type `{name.text}`"
            self.report.error("duplicate", message, name.span, "give this one another name")
        return not is_taken

    def resolve(self, syntax: tree.TypeSyntax) -> Type:
        """Raises `CompileError` with an error that is in the report already."""
        if (type := self.attempt(syntax)) is None:
            raise self.report.again()
        return type

    def attempt(self, syntax: tree.TypeSyntax) -> Type | None:
        """The type, or None once the reason is in the report."""
        with self.report.catching():
            type = self._build(syntax)
            return None if type is None else shallow(type, syntax.span)
        return None

    def all_types(self) -> Iterator[tuple[str, Type | None]]:
        """Those that are declared, here or in a module, as they are spelt here."""
        yield from self.types.items()
        for prefix, module in self.modules.items():
            if module:
                yield from ((f"{prefix}.{name}", type) for name, type in module.types.items())

    def _look_up(self, syntax: tree.NamedType) -> Type | None:
        name = spell(syntax.parts)
        prefix, _, rest = name.partition(".")
        if name in self.types or name in BUILT_IN_TYPES:
            return self.types.get(name, BUILT_IN_TYPES.get(name))
        remedy = f"write `use {prefix}` first" if rest else f"declare it: `type {name} = ...`"
        if rest and prefix in self.modules:
            module = self.modules[prefix]
            if module is None or rest in module.types:
                return module.types[rest] if module else None
            remedy = f"the module `{prefix}` does not declare it"
        choices = chain(() if rest else BUILT_IN_TYPES, (known for known, _ in self.all_types()))
        hint = self.report.suggest(name, choices) or remedy
        if (usual := as_type(name)) != name:
            hint = write(usual)
        self.report.error("unknown-name", f"there is no type `{name}`", syntax.span, hint)
        return None

    def _build(self, syntax: tree.TypeSyntax) -> Type | None:
        """Every part is built, whatever becomes of the others, so that each error is reported."""
        built = list(map(self._build, _inside(syntax)))
        parts = tuple(part for part in built if part is not None)
        match syntax:
            case tree.NamedType():
                return self._look_up(syntax)
            case tree.StreamType() | tree.TupleType(items=()):
                message = "expected the type of a value, found a side of a process"
                hint = "`!` and `()` stand only beside the `->` of a process; `null` is a type"
                self.report.error("syntax", message, syntax.span, hint)
            case tree.RecordType() if not self.report.distinct(syntax.names, "field"):
                pass
            case _ if len(parts) < len(built):
                pass
            case tree.RecordType():
                return self._record(syntax, parts)
            case tree.MapType() if parts[0] is not STRING:
                message = "a map's keys are strings"
                hint = "write `{[string]: T}`, and put a condition on `keys(.)` if need be"
                self.report.error("type-mismatch", message, syntax.key.span, hint)
            case tree.MapType():
                return Map(parts[1])
            case tree.WhereType():
                base = shallow(parts[0], syntax.base.span)
                type = where(base, compile_condition(syntax.condition, base, self.context))
                if type is NEVER:
                    message = f"no value of {show(base)} meets this condition"
                    raise error("type-mismatch", message, syntax.condition.span)
                return type
            case tree.TextType(value=value):
                return Text(value)
            case tree.ListType():
                return List(parts[0])
            case tree.TupleType():
                return Tuple(parts)
            case tree.SumType():
                return union(parts)
        return None

    def _record(self, syntax: tree.RecordType, types: Iterable[Type]) -> Type:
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
        if (advice := map_hint(whole)) and syntax.fields[0].span.text.startswith("string"):
            message = "this is a record with one field, named `string`"
            hint = f'{advice}; if you mean the field, quote it: `"string"`'
            warning = Diagnostic("not-a-map", message, syntax.span, hint, "warning")
            self.report.warnings.append(warning)
        self.report.note(syntax, whole)
        return whole


def _conditions(type: Type) -> set[Condition]:
    return {layer.condition for option in options(type) for layer in layers(option)}


def shallow(type: Type, span: Span) -> Type:
    if nesting(type) > MAX_NESTING:
        raise too_deep(span, "its values would nest that deep: use a flatter type")
    return type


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
