"""Gives each module its scope, after those of the modules that it uses."""

from __future__ import annotations

from ..diagnostics import CompileError
from ..syntax import tree
from ..syntax.tokens import RESERVED
from .order import dependency_order
from .report import Report
from .scope import Definition, Scope
from .types import Types


def declare_modules(
    main: tree.Module, used: tree.Used, report: Report
) -> tuple[Scope, list[Definition]]:
    """The scope of `main`, and the top-level lets of every module."""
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
    definitions: list[Definition] = []
    for module in dependency_order(uses, lambda module: module.span.file, report, hint, "uses"):
        bound = {name: scopes.get(to) for name, to in _bind(module, found, report).items()}
        types = Types(
            (d for d in module.declarations if isinstance(d, tree.TypeDeclaration)),
            {name: scope.types if scope else None for name, scope in bound.items()},
            report,
        )
        scope = scopes[module] = Scope(types, report, bound)
        types.check()
        definitions += scope.declare(d for d in module.declarations if isinstance(d, tree.Let))
    return scopes[main], definitions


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
