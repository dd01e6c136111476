"""The constants of a module, and the values that a run sets in their place."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from contextlib import suppress

from kernel._types import (
    NEVER,
    STRING,
    Json,
    Misfit,
    NotJson,
    Text,
    Type,
    checker,
    parse_json,
    projection,
    rebuilt,
    shapes,
    show,
    size,
    widened,
)
from kernel.errors import SettingsError

from ..diagnostics import Span, error
from ..expressions import UNKNOWN, Constant, compile_constant
from ..files import Written
from ..syntax import tree
from ..syntax.limits import SOURCE_BYTES
from .order import dependency_order
from .report import Report
from .types import Types, distinct, shallow

_BROKEN = Constant(NEVER, UNKNOWN)


class Values:
    """A type may name a constant and a constant a type, so each is computed when first needed."""

    def __init__(
        self,
        declarations: Iterable[tree.Const],
        modules: Mapping[str, Values | None],
        given: Mapping[str, tuple[str, Json]],
        types: Types,
        report: Report,
    ) -> None:
        """`given` has each value that is set, after its name as the user spelt it."""
        declared = list(declarations)
        distinct((each.name for each in declared), "constant", report)
        self.declared = {each.name.text: each for each in reversed(declared)}
        self._modules, self._given, self._types, self._report = modules, given, types, report
        self.computed: dict[str, Constant] = {}

    def check(self) -> None:
        uses = {name: self._uses(each) for name, each in reversed(self.declared.items())}
        hint = "a constant is computed from those that do not need it"
        for name in dependency_order(uses, str, self._report, hint, "uses"):
            self.get(name)

    def get(self, name: str) -> Constant | None:
        """The constant `name` or `module.name`. One with an error is reported only once."""
        prefix, _, rest = name.partition(".")
        if rest:
            module = self._modules.get(prefix)
            return module.computed.get(rest) if module else None
        if name in self.declared and name not in self.computed:
            self.computed[name] = _BROKEN
            with self._report.catching():
                self.computed[name] = self._compute(self.declared[name])
        elif self.computed.get(name) is _BROKEN and not self._report.diagnostics:
            # It has no error, so it is still being computed: a cycle that `check` cannot see.
            message = f"`{name}` uses itself"
            hint = "the condition of a constant's type cannot name that constant"
            self._report.error("recursion", message, self.declared[name].name.span, hint)
        return self.computed.get(name)

    def _uses(self, syntax: tree.Const) -> list[tuple[str, Span]]:
        nodes = list(tree.inside(syntax.value))
        bound = {v.text for n in nodes if isinstance(n, tree.Comprehension) for v in n.variables}
        names = ((node.name, node.span) for node in nodes if isinstance(node, tree.Variable))
        return [use for use in names if use[0] in self.declared and use[0] not in bound]

    def _compute(self, syntax: tree.Const) -> Constant:
        name = syntax.name.text
        found = evaluate(syntax.value, self._types)
        type = self._types.resolve(syntax.type) if syntax.type else _general(found.type)
        constant = conform(found, type, f"`{name}`", syntax.value.span, self._report)
        return Constant(type, _read(*self._given[name], type)) if name in self._given else constant


def evaluate(syntax: tree.Expr, types: Types) -> Constant:
    type, value = compile_constant(syntax, types.context)
    if value is not UNKNOWN and size(value) > SOURCE_BYTES:
        raise error("limit", "this constant passes the limit of 4 MiB", syntax.span)
    return Constant(shallow(type, syntax.span), value)


def conform(constant: Constant, type: Type, what: str, span: Span, report: Report) -> Constant:
    """The constant as a value of `type`."""
    if not report.expect(constant.type, type, what, span):
        raise report.again()
    project = None if constant.value is UNKNOWN else projection(widened(constant.type), type)
    return Constant(type, project(constant.value) if project else constant.value)


def _general(type: Type) -> Type:
    """A constant can be set, so its text has the type `string`, and not its own."""
    return STRING if isinstance(type, Text) else rebuilt(widened(type), _general)


def _read(name: str, value: Json, type: Type) -> Json:
    """Text from a command line is a string if the type takes it, and otherwise JSON."""
    check, readings = checker(type), [value]
    if isinstance(value, Written):
        readings = [str(value)]
        if not all(shape is STRING or isinstance(shape, Text) for shape in shapes(type)):
            with suppress(NotJson):
                readings.insert(0, parse_json(value.encode(errors="replace")))
    problems = []
    for reading in readings:
        try:
            return check(reading)
        except Misfit as misfit:
            problems.append(misfit)
    raise SettingsError(f"cannot set `{name}`, which is {show(type)}: {problems[0]}")
