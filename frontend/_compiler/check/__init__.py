"""From syntax trees to a typed graph."""

from __future__ import annotations

import attrs

from ..ir import Graph
from ..syntax import tree
from .bodies import check_body
from .expand import Expansion, refuse_if_too_large
from .modules import declare_modules
from .order import dependency_order
from .report import Report
from .scope import Definition, signature
from .stages import standalone
from .template import Template


def check(module: tree.Module, used: tree.Used) -> Graph:
    """The graph of `main`. Raises `CompileError` with every independent error."""
    report = Report()
    scope, definitions = declare_modules(module, used, report)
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
    graph = Expansion(templates, scope.types.visible()).graph(main)
    return attrs.evolve(graph, warnings=tuple(report.warnings))
