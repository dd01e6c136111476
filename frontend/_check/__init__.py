"""From a syntax tree to a typed graph."""

from __future__ import annotations

from .._diagnostics import error
from .._ir import Graph
from .._syntax import tree
from .bodies import check_body
from .expand import Expansion, refuse_if_too_large
from .order import dependency_order
from .report import Report
from .scope import Definition, Scope, signature
from .stages import standalone
from .template import Template
from .types import Types


def check(module: tree.Module) -> Graph:
    """The graph of `main`. Raises `CompileError` with every independent error."""
    report, declarations = Report(), module.declarations
    for use in declarations:
        if isinstance(use, tree.Use):
            hint = "copy its declarations into this file"
            raise error("syntax", "`use` is not supported yet", use.span, hint)
    types = Types((d for d in declarations if isinstance(d, tree.TypeDeclaration)), report)
    scope = Scope(types, report)
    definitions = scope.declare(d for d in declarations if isinstance(d, tree.Let))
    templates: dict[Definition, Template] = {}
    for definition in definitions:  # grows as local lets are found
        templates[definition], local = check_body(definition)
        definitions += local
    order = dependency_order(
        {definition: template.uses for definition, template in templates.items()},
        lambda definition: definition.name,
        report,
        "to repeat work, wire a loop inside one `plumb`",
    )
    if main := scope.names.get("main"):
        with report.catching():
            standalone(main, signature(main.let))
    else:
        hint = "a program is `let main : !A -> !B = ...`"
        report.error("unknown-name", "there is no process `main`", module.span, hint)
    report.raise_if_any()
    assert main
    refuse_if_too_large(main, templates, order)
    return Expansion(templates).graph(main)
