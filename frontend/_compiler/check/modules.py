"""Gives each module its scope, after those of the modules that it uses."""

from __future__ import annotations

from collections.abc import Mapping

from kernel._types import Json
from kernel.errors import SettingsError

from ..diagnostics import CompileError, did_you_mean
from ..syntax import tree
from ..syntax.tokens import RESERVED
from .constants import Values
from .order import dependency_order
from .report import Report, listing
from .scope import Definition, Scope, as_let
from .types import Types
from .wiring import output_of


def declare_modules(
    main: tree.Module, used: tree.Used, given: Mapping[str, Json], report: Report
) -> tuple[Scope, list[Definition], dict[str, Json]]:
    """The scope of `main`, the top-level lets of every module, and the constants of `main`."""
    found: dict[tree.Use, tree.Module] = {}
    for use, outcome in used.items():
        if isinstance(outcome, CompileError):
            report.diagnostics += outcome.diagnostics
        else:
            found[use] = outcome
    uses = {
        module: [(found[use], use.span) for use in module.uses if use in found]
        for module in dict.fromkeys((main, *found.values()))
    }
    hint = "modules cannot form a cycle: move what they share into a file of its own"
    scopes: dict[tree.Module | None, Scope] = {}
    values: dict[tree.Module | None, Values] = {}
    prefixes = {main: "", **{found[use]: f"{use.name}." for use in main.uses if use in found}}
    definitions: list[Definition] = []
    for module in dependency_order(uses, lambda module: module.span.file, report, hint, "uses"):
        modules = _bind(module, found, report)
        bound = {name: scopes.get(to) for name, to in modules.items()}
        types = Types(
            (d for d in module.declarations if isinstance(d, tree.TypeDeclaration)),
            {name: scope.types if scope else None for name, scope in bound.items()},
            report,
        )
        consts = [d for d in module.declarations if isinstance(d, tree.Const)]
        names = {c.name.text: prefixes[module] + c.name.text for c in consts if module in prefixes}
        values[module] = Values(
            consts,
            {name: values.get(to) for name, to in modules.items()},
            {name: (key, given[key]) for name, key in names.items() if key in given},
            types,
            report,
        )
        types.constants = values[module].get
        values[module].check()
        types.check()
        scope = scopes[module] = Scope(types, report, bound, output_of)
        report.note(module, scope)
        lets = (as_let(d) if isinstance(d, tree.Protocol) else d for d in module.declarations)
        definitions += scope.declare(let for let in lets if isinstance(let, tree.Let))
    known = {
        prefix + name: constant.value
        for module, prefix in prefixes.items()
        for name, constant in values[module].computed.items()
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
