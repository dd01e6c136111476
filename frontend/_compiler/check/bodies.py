"""Checks the body of one `let` against its signature."""

from __future__ import annotations

from kernel._types import NEVER, Type, holds_files, projection

from .. import ir as ir
from ..ports import AGENT_OUTPUTS, CONTROL, CONTROL_IN
from ..syntax import tree
from .ends import refuse_unknown_controls
from .generics import expect_signature, use
from .scope import Definition, Ports
from .settings import check_agent, check_tool, read_settings
from .stages import add_stage
from .template import End, Instance, Leaf, Recipe, Template
from .wiring import wire, wire_chain


def check_body(definition: Definition) -> tuple[Template, list[Definition]]:
    """The template, and the local lets, whose own bodies are still to be checked."""
    template, body = Template(), definition.let.body
    definition.scope.report.note(definition.let.name, definition)
    if isinstance(body, tree.Plumb):
        scope = definition.scope.inner(body)
        scope.report.note(body, scope)
        local = scope.declare(body.statements)
        if not definition.misshapen:
            lets = {inner.name: inner.let.name for inner in reversed(local)}
            given = (each.name for each in definition.let.parameters if each.outputs)
            scope.report.distinct((*given, *body.parameters, *lets.values()), "name")
            wire(definition, body, scope, template)
        return template, local
    match body:
        case _ if definition.word == "chain":
            assert isinstance(body, tree.Element)
            wire_chain(definition, body, template)
        case tree.Configured(word="tool"):
            check_tool(definition, body.span, template)
        case tree.Configured():
            _configured(definition, body, template)
        case tree.Protocol(name=name) if definition.protocol:
            inputs = _known({**definition.inputs, **definition.side_inputs})
            outputs = _known({**definition.outputs, **definition.side_outputs})
            leaf = template.add(definition.protocol, name.text, "", name.span, inputs, outputs)
            template.ports |= {port: End(leaf, port) for port in (*inputs, *outputs)}
        case tree.Call():
            with definition.scope.report.catching():
                sides = [*definition.inputs.values()], [*definition.outputs.values()]
                used = use(body, definition.scope, *sides)
                used.require_closed(body.span)
                instance = template.instantiate(used, "", body.span)
                if expect_signature(used, definition, body.span, definition.scope.report):
                    _stand_for(definition, instance, template)
        case tree.Parameter() if process := definition.stands_for:
            _stand_for(definition, template.instantiate(process, "", body.span), template)
        case tree.Stage() if not definition.misshapen:
            _stage(definition, body, template)
    return template, []


def _stand_for(definition: Definition, instance: Instance, template: Template) -> None:
    """Show the instance through the signature of `definition`."""
    process, name, span = instance.definition, definition.name, definition.let.name.span
    inputs = zip(_known(definition.inputs).items(), _known(process.inputs).items(), strict=True)
    for (port, given), (inner, takes) in inputs:
        template.ports[port] = end = End(instance, inner)
        if via := projection(given, takes):
            template.ports[port], inside = template.relay("input", name, f"<{port}>", span, given)
            template.link(inside, end, given, span, via)
    outputs = zip(_known(definition.outputs).items(), _known(process.outputs).items(), strict=True)
    for (port, wanted), (inner, gives) in outputs:
        template.ports[port] = end = End(instance, inner)
        if via := projection(gives, wanted):
            inside, template.ports[port] = template.relay("output", name, f"<{port}>", span, wanted)
            template.link(end, inside, gives, span, via)


def _stage(definition: Definition, body: tree.Stage, template: Template) -> None:
    inputs = _known(definition.inputs)
    leaf = add_stage(body, list(inputs.values()), definition.scope, template, definition.name)
    for port, type in inputs.items():
        template.ports[port] = end = End(leaf, port if port in leaf.inputs else "in")
        # Wires with the same ends are one wire, so each port needs a node of its own.
        if len(inputs) > len(leaf.inputs):
            template.ports[port], inside = template.relay("input", leaf.name, port, body.span, type)
            template.link(inside, end, type, body.span)
    _declare_outputs(definition, leaf, definition.outputs, template)


def _declare_outputs(definition: Definition, leaf: Leaf, ports: Ports, template: Template) -> None:
    for port, declared in ports.items():
        template.ports[port] = end = End(leaf, port if port in leaf.outputs else "out")
        found, name, span = leaf.outputs[end.port], leaf.name, leaf.span
        what = f"the output of `{name}`" if port == "out" else f"what leaves `{name}@{port}`"
        if declared and definition.scope.report.expect(found, declared, what, span):
            via = projection(found, declared)
            if via or len(ports) > len(leaf.outputs):
                inside, template.ports[port] = template.relay("output", name, port, span, declared)
                template.link(end, inside, found, span, via)


def _configured(definition: Definition, body: tree.Configured, template: Template) -> None:
    let, report = definition.let, definition.scope.report
    settings = read_settings(body, definition.scope)
    inputs, outputs = _known(definition.inputs), _known(definition.outputs)
    recipe: Recipe
    if body.word == "agent":
        recipe = check_agent(definition, settings, template)
        if holds_files(outputs.get("out", NEVER)):
            hint = "keep the file beside the reply with `with(field: agent)`"
            report.error("config", "a model cannot give a `file`", let.outputs.span, hint)
        inputs |= _known(definition.side_inputs)
        outputs |= AGENT_OUTPUTS
        if (control := inputs.get(CONTROL_IN, CONTROL)) is not CONTROL:
            report.expect(control, CONTROL, "an agent's second input", let.inputs.span)
            refuse_unknown_controls(control, let.inputs.span, report)
    elif body.word == "human":
        recipe = ir.Human(settings.get("prompt", ""))
    else:
        if all(entry.name.text in ("repeatable", "description") for entry in body.settings):
            hint = 'write `python { call: "module:function" }`'
            report.error("config", "`python` needs the setting `call`", body.span, hint)
        recipe = ir.Python(settings.get("call", ""), settings.get("repeatable", False))
    leaf = template.add(recipe, definition.name, "", let.name.span, inputs, outputs)
    template.ports |= {port: End(leaf, port) for port in inputs}
    _declare_outputs(definition, leaf, {**definition.outputs, **definition.side_outputs}, template)


def _known(ports: Ports) -> dict[str, Type]:
    return {port: type or NEVER for port, type in ports.items()}
