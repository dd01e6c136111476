"""Gives each module its scope, after those of the modules that it uses."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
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
    rebuilt,
    shapes,
    show,
    widened,
)
from kernel.errors import SettingsError

from ..diagnostics import CompileError, Span, did_you_mean
from ..expressions import UNKNOWN, Constant
from ..files import Written
from ..syntax import tree
from ..syntax.tokens import RESERVED
from .report import Report, dependency_order, listing
from .scope import Definition, Scope
from .types import spell
from .wiring import output_of

_Declaration = tree.TypeDeclaration | tree.Const


def declare_modules(
    main: tree.Module, used: tree.Used, given: Mapping[str, Json], report: Report
) -> tuple[Scope, list[Definition], dict[str, Json]]:
    """The scope of `main`, the top-level lets of every module, and the constants of `main`."""
    found = {use: module for use, module in used.items() if isinstance(module, tree.Module)}
    for failure in used.values():
        report.diagnostics += failure.diagnostics if isinstance(failure, CompileError) else ()
    uses = {
        module: [(found[use], use.span) for use in module.uses if use in found]
        for module in dict.fromkeys((main, *found.values()))
    }

    def refuse(used: tree.Module, user: tree.Module, span: Span) -> None:
        hint = "modules cannot form a cycle: move what they share into a file of its own"
        report.cycle(used.span.file, "uses", user.span.file, span, hint)

    scopes: dict[tree.Module | None, Scope] = {}
    prefixes = {main: "", **{found[use]: f"{use.name}." for use in main.uses if use in found}}
    definitions: list[Definition] = []
    for module in dependency_order(uses, refuse):
        modules = {name: scopes.get(to) for name, to in _bind(module, found, report).items()}
        scope = scopes[module] = Scope(
            report=report, modules=modules, syntax=module, follow=output_of
        )
        report.note(module, scope)
        _declare_values(scope, module, given, prefixes.get(module))
        definitions += scope.declare(module.declarations)
    known = {
        prefix + name: constant.value
        for module, prefix in prefixes.items()
        for name, constant in scopes[module].constants.items()
    }
    for key in given:
        if key not in known and not report.diagnostics:
            hint = did_you_mean(str(key), known) or f"it has {listing(known) or 'none'}"
            raise SettingsError(f"cannot set `{key}`: the program has no such constant; {hint}")
    return scopes[main], definitions, known


def _bind(
    module: tree.Module, found: dict[tree.Use, tree.Module], report: Report
) -> dict[str, tree.Module | None]:
    first: dict[str, tree.Use] = {}
    for use in module.uses:
        name = use.name
        earlier = first.setdefault(name, use)
        if use not in found:
            continue
        if name in RESERVED or not f"_{name}".isidentifier():
            hint = (
                "a module takes its file's name: use letters, digits and `_`, and no stage's word"
            )
            report.error("syntax", f"`{name}` cannot name a module", use.span, hint)
        elif found.get(earlier, found[use]) is not found[use]:
            hint = f"the first is on line {earlier.span.line}; rename one of the files"
            report.error("duplicate", f"there is already a module `{name}`", use.span, hint)
    return {name: found.get(use) for name, use in first.items()}


def _declare_values(
    scope: Scope, module: tree.Module, given: Mapping[str, Json], prefix: str | None
) -> None:
    """A condition may name a constant, and a constant a type, so both kinds share one order.

    `prefix` starts the names of its constants in `given`, and is None if a run cannot set them.
    """
    report, declared = scope.report, dict[tuple[type, str], _Declaration]()
    constants = [each for each in module.declarations if isinstance(each, tree.Const)]
    report.distinct((each.name for each in constants), "constant")
    for constant in constants:
        declared.setdefault((tree.Const, constant.name.text), constant)
        scope.constants[constant.name.text] = Constant(NEVER, UNKNOWN)
    for each in module.declarations:
        if isinstance(each, tree.TypeDeclaration) and scope.is_free(each.name, [scope.types]):
            declared[tree.TypeDeclaration, each.name.text] = each
            scope.types[each.name.text] = None
    uses = {
        each: [(declared[key], span) for key, span in _mentions(each, scope) if key in declared]
        for each in declared.values()
    }

    def refuse(used: _Declaration, user: _Declaration, span: Span) -> None:
        verb, hint = "uses", "a constant is computed from those that do not need it"
        if type(used) is not type(user):
            hint = "the condition of a constant's type cannot name that constant"
        elif isinstance(used, tree.TypeDeclaration):
            verb, hint = "contains", "types are not recursive: use `json` for the part that repeats"
        report.cycle(used.name.text, verb, user.name.text, span, hint)

    for each in dependency_order(uses, refuse):
        name = each.name.text
        with report.catching():
            if isinstance(each, tree.TypeDeclaration):
                scope.types[name] = scope.resolve(each.type)
                continue
            found = scope.evaluate(each.value)
            kind = scope.resolve(each.type) if each.type else _general(found.type)
            scope.constants[name] = scope.conform(found, kind, f"`{name}`", each.value.span)
            if prefix is not None and (key := prefix + name) in given:
                scope.constants[name] = Constant(kind, _read(key, given[key], kind))


def _mentions(
    syntax: tree.Syntax, scope: Scope, bound: frozenset[str] = frozenset()
) -> Iterator[tuple[tuple[type, str], Span]]:
    """Each name that could be one of the module's own, after the kind of its declaration."""
    match syntax:
        case tree.NamedType():
            yield (tree.TypeDeclaration, spell(syntax.parts)), syntax.span
        case tree.Variable() if syntax.name not in bound:
            yield (tree.Const, syntax.name), syntax.span
        case tree.Access(_, tree.Variable(_, name), key) if scope.constant(f"{name}.{key.text}"):
            pass
        case tree.Comprehension():
            inner = bound | {variable.text for variable in syntax.variables}
            for part in tree.children(syntax):
                yield from _mentions(part, scope, bound if part is syntax.source else inner)
        case _:
            for part in tree.children(syntax):
                yield from _mentions(part, scope, bound)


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
