"""What each stage makes of the types that reach it, whether it is named or written in place."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import TypeAlias

import attrs

from kernel._types import (
    JSON,
    NEVER,
    STRING,
    Field,
    Json,
    Known,
    List,
    Record,
    Tuple,
    Type,
    Variable,
    fits,
    infer,
    projection,
    shapes,
    show,
    union,
    widened,
)

from .. import ir as ir
from ..diagnostics import CompileError, error
from ..expressions import UNKNOWN, Typed, compile_constant, compile_filter, compile_map
from ..ports import REASON
from ..syntax import tree
from .generics import find_process
from .scope import Definition, Scope, labels_of, standalone
from .settings import POSITIVE, read_value
from .template import Leaf, Recipe, Template
from .types import shallow

_Typed: TypeAlias = tuple[Recipe, Type]

_ITEM = Variable("")
_DEFAULT_JOBS = 8
_USAGE = {
    "barrier": "`barrier`, `barrier(matched)` or `barrier(arrival)`",
    "map": "`map(e)`, with one expression",
    "filter": "`filter(e)`, with one condition",
    "initial": "`initial(e)`, with one value",
    "buffer": "one of `bounded: 8`, `newest: 8`, `latest: e`, `single`, `swap` and `linear`",
    "each": "`each(p)` or `each(p, jobs: 8)`",
    "race": "`race(p, q)`, with processes",
    "with": "`with(field: p)`, once for each field",
    "try": "`try(p)`",
}


def add_stage(
    syntax: tree.Stage,
    inputs: Sequence[Type],
    scope: Scope,
    template: Template,
    name: str | None = None,
) -> Leaf:
    """A stage with an error is reported, and gives NEVER, which fits whatever follows it."""
    word, given = syntax.word, union(inputs)
    recipe: Recipe = ir.Pass(word)
    outputs: dict[str, Type] = {"out": NEVER}
    with scope.report.catching():
        gives = given
        if word == "barrier":
            recipe = _barrier(_Site(syntax, given, scope, template))
            gives = NEVER if NEVER in inputs else Tuple(tuple(inputs))
        elif word in _RULES:
            recipe, gives = _RULES[word](_Site(syntax, given, scope, template))
        outputs["out"] = shallow(gives, syntax.span)
    if word == "try":
        fields = Field("input", given), Field("reason", REASON), Field("message", STRING)
        outputs["failed"] = NEVER
        with scope.report.catching():
            if given is not NEVER:
                outputs["failed"] = shallow(Record(fields), syntax.span)
    ports = (
        {f"in{i}": side for i, side in enumerate(inputs)} if word == "barrier" else {"in": given}
    )
    scope.report.note(syntax, ports, outputs)
    leaf = template.add(recipe, name or word, "" if name else word, syntax.span, ports, outputs)
    for i, racer in enumerate(syntax.arguments if word == "race" else ()):
        template.unnamed[f"{leaf.path}[{i}]"] = "racer", racer.value.span, syntax.span
    return leaf


@attrs.frozen(eq=False, repr=False)
class _Site:
    syntax: tree.Stage
    given: Type
    scope: Scope
    template: Template

    def misused(self) -> CompileError:
        word = self.syntax.word
        message = f"`{word}` does not take these arguments"
        return error("config", message, self.syntax.span, f"write {_USAGE[word]}")

    def arguments(self, *labels: str | None) -> list[tree.Expr]:
        if labels_of(self.syntax) != list(labels):
            raise self.misused()
        return [argument.value for argument in self.syntax.arguments]

    def process(
        self, syntax: tree.Expr, wrap: Callable[[Type], Type] = lambda type: type
    ) -> tuple[Definition, Type]:
        """A private instance, and its output. `wrap` makes this stage's input from its input."""
        given = infer([(wrap(_ITEM), self.given)]).get(_ITEM, NEVER)
        match syntax:
            case tree.Variable(name=name) if name not in self.scope.names and any(
                isinstance(shape, Record) and name in shape.by_name() for shape in shapes(given)
            ):
                message = f"`{name}` is a field, and not a process"
                raise error("unknown-name", message, syntax.span, f"write `map({name})`")
        process = find_process(syntax, self.scope, [given])
        self.template.uses.append((process, syntax.span))
        takes, gives = standalone(process, syntax.span)
        what = f"the input of `{self.syntax.span.text}`"
        takes = JSON if process.is_anonymous else takes  # it takes whatever it is given
        self.scope.report.expect(self.given, takes and wrap(takes), what, syntax.span)
        return process, gives or NEVER

    def function(self, typed: Typed) -> ir.Function:
        """For an editor, which runs almost none of them, the code is built on first use."""
        if self.scope.report.index is None:
            return typed.function
        return lambda value: typed.function(value)

    def seed(self, syntax: tree.Expr) -> tuple[Json, Type]:
        """A constant that joins the stream, and the type of the stream with it."""
        type, value = compile_constant(syntax, self.scope.types.context)
        if self.given is NEVER:
            return value, NEVER if self.scope.report.diagnostics else type
        given = widened(self.given)
        if value is UNKNOWN or not fits(type, given):
            return value, union((self.given, type))
        project = projection(type, given)
        kept = project(value) if project else value
        return kept, given if given is self.given else union(
            (self.given, Known(given, lambda: kept))
        )


def _barrier(site: _Site) -> ir.Barrier:
    match site.syntax.arguments:
        case [tree.Argument(_, None, tree.Variable(name="matched" | "arrival" as kind))]:
            return ir.Barrier(matched=kind == "matched", arrival=kind == "arrival")
        case [] if not site.syntax.span.text.endswith(")"):
            return ir.Barrier()
    raise site.misused()


def _map(site: _Site) -> _Typed:
    (expression,) = site.arguments(None)
    try:
        typed = compile_map(expression, site.given, site.scope.types.context)
    except CompileError:
        if (name := expression.span.text) not in site.scope.names:
            raise
        hint = f"to run it on each item of a list, write `each({name})`"
        message = f"`{name}` is a process, and not a value"
        raise error("unknown-name", message, expression.span, hint) from None
    return ir.Map(typed.expression, site.function(typed)), typed.type


def _filter(site: _Site) -> _Typed:
    (expression,) = site.arguments(None)
    typed = compile_filter(expression, site.given, site.scope.types.context)
    return ir.Filter(typed.expression, widened(site.given), site.function(typed)), typed.type


def _initial(site: _Site) -> _Typed:
    value, type = site.seed(*site.arguments(None))
    return ir.Initial(value), type


def _buffer(site: _Site) -> _Typed:
    match site.syntax.arguments:
        case [tree.Argument(label=tree.Name(text="latest"), value=first)]:
            value, type = site.seed(first)
            return ir.Buffer("latest", value), type
        case [tree.Argument(label=tree.Name(text="bounded" | "newest" as policy), value=size)]:
            return ir.Buffer(policy, read_value(policy, size, POSITIVE, site.scope)), site.given
        case [tree.Argument(_, None, tree.Variable(name="single" | "swap" | "linear" as word))]:
            return ir.Buffer(word, None), site.given
    raise site.misused()


def _each(site: _Site) -> _Typed:
    name, *rest = site.arguments(*(None, "jobs")[: max(1, len(site.syntax.arguments))])
    jobs = _DEFAULT_JOBS
    with site.scope.report.catching():
        jobs = read_value("jobs", rest[0], POSITIVE, site.scope) if rest else jobs
    process, gives = site.process(name, List)
    return (lambda graph: ir.Each(graph(process), jobs)), List(gives)


def _race(site: _Site) -> _Typed:
    racers = []
    for name in site.arguments(*[None] * max(1, len(site.syntax.arguments))):
        with site.scope.report.catching():
            racers.append(site.process(name))
    gives = union(gives for _, gives in racers)
    return (lambda graph: ir.Race(tuple(graph(racer) for racer, _ in racers))), gives


def _with(site: _Site) -> _Typed:
    field = next(filter(None, labels_of(site.syntax)), "")
    (name,) = site.arguments(field)
    process, gives = site.process(name)
    records = []
    for record in shapes(site.given):  # a condition may not hold of the new record
        if not isinstance(record, Record):
            message = f"`with` adds a field to a record, but its input is {show(site.given)}"
            hint = "make a record first: `map({value: .})`"
            raise error("type-mismatch", message, site.syntax.span, hint)
        fields = record.by_name() | {field: Field(field, gives)}
        records.append(Record(tuple(fields.values()), record.open))
    return (lambda graph: ir.With(field, graph(process))), union(records)


def _try(site: _Site) -> _Typed:
    (name,) = site.arguments(None)
    process, gives = site.process(name)
    return (lambda graph: ir.Try(graph(process))), gives


_RULES: dict[str, Callable[[_Site], _Typed]] = {
    "map": _map,
    "filter": _filter,
    "initial": _initial,
    "buffer": _buffer,
    "each": _each,
    "race": _race,
    "with": _with,
    "try": _try,
}
