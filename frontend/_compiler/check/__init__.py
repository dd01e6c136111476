"""From syntax trees to a typed graph."""

from __future__ import annotations

import attrs

from kernel.errors import SettingsError

from ..diagnostics import CompileError, Span, did_you_mean
from ..files import Choices
from ..ir import Graph
from ..syntax import tree
from .bodies import check_body
from .modules import declare_modules
from .report import Report, dependency_order, listing
from .scope import Definition, Scope
from .template import Expansion, Template, refuse_if_too_large


def check_program(
    module: tree.Module,
    used: tree.Used,
    choices: Choices = Choices(),  # noqa: B008
    report: Report | None = None,
) -> Graph:
    """The graph of the main process. Raises `CompileError` with every independent error."""
    report = report or Report()
    scope, definitions, constants = declare_modules(module, used, choices.set, report)
    templates: dict[Definition, Template] = {}
    for definition in definitions:  # grows as local lets and uses are found
        if definition in templates:
            continue
        if definition.made_from:
            name = definition.let.name.span
            templates[definition] = Template(uses=[(each, name) for each in definition.made_from])
        else:
            templates[definition], local = check_body(definition)
            definitions += local
        definitions += (each for each, _ in templates[definition].uses)
    order = _in_order(templates, report)
    main = _main(choices.main, scope, module)
    refuse_if_too_large(main, templates, order)
    if any(definition.made_from for definition in templates):
        templates = _with_bodies_of_uses(main, templates, report)
        refuse_if_too_large(main, templates, _in_order(templates, report))
    types = {name: type for name, type in scope.all_types() if type}
    graph = Expansion(templates, types, {}).graph(main)
    return attrs.evolve(graph, warnings=tuple(dict.fromkeys(report.warnings)), constants=constants)


def _in_order(templates: dict[Definition, Template], report: Report) -> list[Definition]:
    def refuse(used: Definition, user: Definition, span: Span) -> None:
        hint = "to repeat work, wire a loop inside one `plumb`"
        report.cycle(used.name, "contains", user.name, span, hint)

    return dependency_order({each: template.uses for each, template in templates.items()}, refuse)


def _main(name: str, scope: Scope, module: tree.Module) -> Definition:
    """Raises all the errors so far."""
    report = scope.report
    main = scope.get([tree.Name(module.span, part) for part in name.split(".")])
    if main is None and name != "main" and not report.diagnostics:
        hint = did_you_mean(name, scope.names) or f"it has {listing(sorted(scope.names)) or 'none'}"
        raise SettingsError(f"the program has no process `{name}` to run; {hint}")
    if main is None and name == "main":
        hint = "a program is `let main : !A -> !B = ...`"
        report.error("unknown-name", "there is no process `main`", module.span, hint)
    elif main and main.is_generic:
        message = f"`{name}` has parameters, so it cannot run by itself"
        hint = f"name a use of it: `let one : !A -> !B = {name}(...)`"
        report.error("config", message, main.let.name.span, hint)
    elif main:
        with report.catching():
            main.standalone(main.let.signature)
    if report.diagnostics or not main:
        raise CompileError(report.diagnostics)
    return main


def _with_bodies_of_uses(
    main: Definition, checked: dict[Definition, Template], report: Report
) -> dict[Definition, Template]:
    """The templates that `main` needs. An error can now come only from a use's arguments."""
    templates: dict[Definition, Template] = {}
    needed, blamed = [main], []
    for definition in needed:
        if definition in templates:
            continue
        call = definition.scope.use
        templates[definition] = check_body(definition)[0] if call else checked[definition]
        needed += (each for each, _ in templates[definition].uses)
        for problem in report.diagnostics:
            assert call
            message = f"in this use of `{call.function.text}`, {problem.message}"
            hint = "\n".join(filter(None, (f"see {problem.span.where}", problem.hint)))
            blamed.append(attrs.evolve(problem, message=message, span=call.span, hint=hint))
        report.diagnostics.clear()
    if blamed:
        raise CompileError(blamed)
    return templates
