"""What each stage makes of the types that reach it, whether it is named or written in place."""

from __future__ import annotations

from collections.abc import Callable, Sequence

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
from .scope import Definition, Scope
from .settings import POSITIVE, read_value
from .template import Leaf, Recipe, Template
from .types import shallow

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
        recipe, gives = _Site(syntax, given, scope, template).rule(inputs)
        outputs["out"] = shallow(gives, syntax.span)
    if word == "try":
        fields = Field("input", given), Field("reason", REASON), Field("message", STRING)
        outputs["failed"] = NEVER
        with scope.report.catching():
            if given is not NEVER:
                outputs["failed"] = shallow(Record(fields), syntax.span)
    sides = {f"in{i}": side for i, side in enumerate(inputs)}
    ports = sides if word == "barrier" else {"in": given}
    leaf = template.add(recipe, name or word, "" if name else word, syntax.span, ports, outputs)
    scope.report.note(syntax, ports, outputs)
    for i, racer in enumerate(syntax.arguments if word == "race" else ()):
        template.unnamed[f"{leaf.path}[{i}]"] = "racer", racer.value.span, syntax.span
    return leaf


@attrs.frozen(eq=False, repr=False)
class _Site:
    syntax: tree.Stage
    given: Type
    scope: Scope
    template: Template

    def rule(self, inputs: Sequence[Type]) -> tuple[Recipe, Type]:
        """The stage, and the type of what it gives."""
        given, scope = self.given, self.scope
        match self.syntax.word, self.syntax.arguments:
            case "barrier", _:
                return self._barrier(), NEVER if NEVER in inputs else Tuple(tuple(inputs))
            case "map", [tree.Argument(_, None, expression)]:
                typed = self._map(expression)
                return ir.Map(typed.expression, self._function(typed)), typed.type
            case "filter", [tree.Argument(_, None, expression)]:
                typed = compile_filter(expression, given, scope.context)
                test = self._function(typed)
                return ir.Filter(typed.expression, widened(given), test), typed.type
            case "initial", [tree.Argument(_, None, first)]:
                value, type = self._seed(first)
                return ir.Initial(value), type
            case "buffer", [tree.Argument(_, tree.Name(_, "latest"), first)]:
                value, type = self._seed(first)
                return ir.Buffer("latest", value), type
            case "buffer", [argument]:
                return self._buffer(argument), given
            case "each", [name, *rest] if self.syntax.labels in ([None], [None, "jobs"]):
                jobs = _DEFAULT_JOBS
                with scope.report.catching():
                    jobs = read_value("jobs", rest[0].value, POSITIVE, scope) if rest else jobs
                process, gives = self._process(name.value, List)
                return (lambda graphs: ir.Each(graphs.private(process), jobs)), List(gives)
            case "race", names if {*self.syntax.labels} == {None}:
                racers = []
                for name in names:
                    with scope.report.catching():
                        racers.append(self._process(name.value))
                processes, gives = [racer for racer, _ in racers], union(t for _, t in racers)
                return (lambda graphs: ir.Race(tuple(map(graphs.private, processes)))), gives
            case "with", [tree.Argument(_, tree.Name(_, field), named)]:
                process, gives = self._process(named)
                whole = self._with(Field(field, gives))
                return (lambda graphs: ir.With(field, graphs.private(process))), whole
            case "try", [tree.Argument(_, None, named)]:
                process, gives = self._process(named)
                return (lambda graphs: ir.Try(graphs.private(process))), gives
            case plain, _ if plain not in _USAGE:
                return ir.Pass(plain), given
        raise self._misused()

    def _misused(self) -> CompileError:
        word = self.syntax.word
        message = f"`{word}` does not take these arguments"
        return error("config", message, self.syntax.span, f"write {_USAGE[word]}")

    def _process(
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
        takes, gives = process.standalone(syntax.span)
        what = f"the input of `{self.syntax.span.text}`"
        takes = JSON if process.is_anonymous else takes  # it takes whatever it is given
        self.scope.report.expect(self.given, takes and wrap(takes), what, syntax.span)
        return process, gives or NEVER

    def _function(self, typed: Typed) -> ir.Function:
        """For an editor, which runs almost none of them, the code is built on first use."""
        if self.scope.report.index is None:
            return typed.function
        return lambda value: typed.function(value)

    def _seed(self, syntax: tree.Expr) -> tuple[Json, Type]:
        """A constant that joins the stream, and the type of the stream with it."""
        type, value = compile_constant(syntax, self.scope.context)
        if self.given is NEVER:
            return value, NEVER if self.scope.report.diagnostics else type
        given = widened(self.given)
        if value is UNKNOWN or not fits(type, given):
            return value, union((self.given, type))
        project = projection(type, given)
        kept = project(value) if project else value
        if given is not self.given:
            return kept, union((self.given, Known(given, lambda: kept)))
        return kept, given

    def _barrier(self) -> ir.Barrier:
        match self.syntax.arguments:
            case [tree.Argument(_, None, tree.Variable(name="matched" | "arrival" as kind))]:
                return ir.Barrier(matched=kind == "matched", arrival=kind == "arrival")
            case [] if not self.syntax.span.text.endswith(")"):
                return ir.Barrier()
        raise self._misused()

    def _buffer(self, argument: tree.Argument) -> ir.Buffer:
        match argument.label, argument.value:
            case tree.Name(text="bounded" | "newest" as policy), size:
                return ir.Buffer(policy, read_value(policy, size, POSITIVE, self.scope))
            case None, tree.Variable(name="single" | "swap" | "linear" as word):
                return ir.Buffer(word, None)
        raise self._misused()

    def _map(self, expression: tree.Expr) -> Typed:
        try:
            return compile_map(expression, self.given, self.scope.context)
        except CompileError:
            if (name := expression.span.text) not in self.scope.names:
                raise
            hint = f"to run it on each item of a list, write `each({name})`"
            message = f"`{name}` is a process, and not a value"
            raise error("unknown-name", message, expression.span, hint) from None

    def _with(self, field: Field) -> Type:
        records = []
        for record in shapes(self.given):  # a condition may not hold of the new record
            if not isinstance(record, Record):
                message = f"`with` adds a field to a record, but its input is {show(self.given)}"
                hint = "make a record first: `map({value: .})`"
                raise error("type-mismatch", message, self.syntax.span, hint)
            fields = record.by_name() | {field.name: field}
            records.append(Record(tuple(fields.values()), record.open))
        return union(records)
