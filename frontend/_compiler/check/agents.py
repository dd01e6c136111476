"""Checks the settings of an agent that are no constants: its tools and its expressions."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from kernel._types import NEVER, Field, Json, Record, preview

from .. import ir as ir
from ..diagnostics import Span, error
from ..expressions import compile_map
from ..syntax import tree
from ..syntax.tokens import RESERVED
from ..values import compile_condition
from .generics import find_process
from .report import listing
from .scope import Definition, standalone
from .settings import CALL, read_settings
from .template import GraphOf, Recipe, Template
from .types import distinct

_Tool = ir.PythonTool | Callable[[GraphOf], ir.Tool]


def check_agent(agent: Definition, settings: Mapping[str, Json], template: Template) -> Recipe:
    tools, report = _tools(agent, settings, template), agent.scope.report
    takes, gives = agent.inputs.get("in") or NEVER, agent.outputs.get("out") or NEVER
    context, message, ensure = agent.scope.types.context, None, None
    if wording := agent.setting("message"):
        with report.catching():
            typed = compile_map(wording, takes, context)
            message = ir.Map(typed.expression, typed.function)
    if test := agent.setting("ensure"):
        with report.catching():
            both = Record((Field("input", takes), Field("output", gives)))
            ensure = compile_condition(test, both, context)
    return lambda graph: ir.Agent(
        settings, tuple(tool(graph) if callable(tool) else tool for tool in tools), message, ensure
    )


def _tools(agent: Definition, settings: Mapping[str, Json], template: Template) -> list[_Tool]:
    scope, listed = agent.scope, agent.setting("tools")
    if listed and not isinstance(listed, tree.ListExpr):
        message = "`tools` must be a list of names"
        scope.report.error("config", message, listed.span, "write `tools: [search, add]`")
    names = []
    tools: list[_Tool] = []
    for item in listed.items if isinstance(listed, tree.ListExpr) else ():
        with scope.report.catching():
            if isinstance(item, tree.Literal) and isinstance(item.value, str):
                tools.append(_python_tool(item.value, item.span))
                continue
            is_use = isinstance(item, tree.Call) and item.function.text not in RESERVED
            tool = None if is_use else scope.find(item, "tool")
            if tool is None or tool.is_generic:
                tool = find_process(item, scope)
            names.append(tree.Name(item.span, tool.name))
            tools.append(check_tool(tool, item.span, template))
    distinct(names, "tool", scope.report)
    functions = [tool for tool in tools if isinstance(tool, ir.PythonTool)]
    known = [name.text for name in names] + [n for f in functions for n in (f.name, f.call)]
    for key in () if settings.get("mcp") else ("repeatable", "approve"):  # a run lists a server's
        if (written := agent.setting(key)) and isinstance(named := settings.get(key), list):
            for name in named:
                if name not in known:
                    message = f"`{key}` names {preview(name)}, which is not in `tools`"
                    hint = scope.report.suggest(name, known)
                    scope.report.error("config", message, written.span, hint)
    choice, written = settings.get("tool_choice"), agent.setting("tool_choice")
    if written and isinstance(choice, str) and not settings.get("mcp"):
        own = [name.text for name in names] + [function.name for function in functions]
        own += ["ask_operator"] * bool(settings.get("operator"))
        choices = ["auto", *(["required", *own] if own else [])]
        if ("required" if choice == "any" else choice) not in choices:
            message = f"`tool_choice` is {preview(choice)}, which matches nothing in `tools`"
            hint = scope.report.suggest(choice, choices) or f"it can be {listing(choices)}"
            scope.report.error("config", message, written.span, hint)
    return tools


def _python_tool(call: str, span: Span) -> ir.PythonTool:
    if not CALL.accepts(call):
        hint = "a tool that is declared with `let` is named without quotes"
        raise error("config", f"a Python tool is {CALL.description}", span, hint)
    return ir.PythonTool(call, span)


def check_tool(tool: Definition, span: Span, template: Template) -> Callable[[GraphOf], ir.Tool]:
    """A `tool`, or a process as one. Each agent checks it again; equal errors are reported once."""
    report, body, process = tool.scope.report, tool.let.body, None
    settings = read_settings(body, tool.scope) if isinstance(body, tree.Configured) else {}
    if tool.word != "tool":
        process = tool
        template.uses.append((process, span))
        takes, gives = standalone(process, span)
    else:
        takes, gives = tool.inputs["in"], tool.outputs["out"]
    if tool.word == "tool" and (named := tool.setting("process")):
        with report.catching():
            process = find_process(named, tool.scope, [takes], [gives])
            template.uses.append((process, named.span))
            wanted, found = standalone(process, named.span)
            report.expect(takes, wanted, f"the input of `{process.name}`", named.span)
            report.expect(found, gives, f"the result of `{tool.name}`", named.span)
    return lambda graph: ir.Tool(
        tool.name,
        settings.get("description", ""),
        takes or NEVER,
        gives or NEVER,
        graph(process, gives) if process else None,
        tool.let.name.span,
    )
