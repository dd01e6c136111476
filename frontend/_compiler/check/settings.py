"""Checks the settings of `agent`, `python`, `human` and `tool`, and the options of stages."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import attrs

from kernel._types import (
    BOOL,
    JSON,
    NEVER,
    NUMBER,
    STRING,
    Field,
    Json,
    Record,
    Type,
    overlaps,
    preview,
    show,
)

from .. import ir as ir
from ..diagnostics import CompileError, Span, error
from ..expressions import UNKNOWN, compile_constant, compile_map
from ..syntax import tree
from ..syntax.tokens import RESERVED
from ..values import compile_condition
from .generics import find_process
from .report import listing
from .scope import Definition, Scope, name_in
from .template import Expansion, Recipe, Template

_Tool = ir.PythonTool | Callable[[Expansion], ir.Tool]


@attrs.frozen(eq=False, repr=False)
class Kind:
    description: str
    accepts: Callable[[Json], object]
    convert: Callable[[Json], Json] = lambda value: value
    is_secret: bool = False  # a wrong value may be a key, so no message repeats it
    type: Type = JSON  # every value that it accepts has this type


def _is_number(value: Json) -> bool:
    return type(value) in (int, float)


def _is_strings(value: Json) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def _is_variable(value: Json) -> bool:
    return isinstance(value, str) and value.isascii() and value.isidentifier()


def _is_server(value: Json) -> bool:
    match value:
        case {"url": str(), **rest}:
            return rest.keys() <= {"api_key_env"} and all(map(_is_variable, rest.values()))
        case {"command": str(), **rest}:
            env = rest.get("env", [])
            is_env = isinstance(env, list) and all(map(_is_variable, env))
            return rest.keys() <= {"args", "env"} and _is_strings(rest.get("args", [])) and is_env
    return False


def _is_call(value: Json) -> bool:
    if not isinstance(value, str):
        return False
    module, _, function = value.partition(":")
    return all(module.split(".")) and all(map(str.isidentifier, function.split(".")))


def _whole(least: int) -> Kind:
    def accepts(value: Json) -> bool:
        return _is_number(value) and least <= value == int(value)

    return Kind(f"a whole number, {least} or more", accepts, int, type=NUMBER)


POSITIVE = _whole(1)
_CALL = Kind('a string of the form "module:function"', _is_call)
_STRING = Kind("a string", lambda value: isinstance(value, str), type=STRING)
_VARIABLE = 'the name of an environment variable, such as "MY_KEY"'
_TOOL_NAMES = Kind('a list of the names of tools, such as ["search"]', _is_strings)
_BOOL = Kind("`true` or `false`", lambda value: isinstance(value, bool), type=BOOL)

# None marks a setting that is no constant: it holds names, or an expression over the input.
SETTINGS: dict[str, dict[str, Kind | None]] = {
    "agent": {
        "provider": Kind(
            '"anthropic", "openai" or "random"',
            lambda value: value in ("anthropic", "openai", "random"),
        ),
        "model": _STRING,
        "endpoint": _STRING,
        "client": _CALL,
        "api": Kind('"chat" or "responses"', lambda value: value in ("chat", "responses")),
        "api_key_env": Kind(_VARIABLE, _is_variable, is_secret=True),
        "extra": Kind("a record, such as { top_p: 0.9 }", lambda value: isinstance(value, dict)),
        "prompt": _STRING,
        "prompts": Kind('a list of files, such as ["style.md"]', _is_strings),
        "temperature": Kind("a number, 0 or more", lambda value: _is_number(value) and value >= 0),
        "effort": _STRING,
        "thinking_budget": _whole(0),
        "max_tokens": POSITIVE,
        "max_retries": _whole(0),
        "amnesiac": _BOOL,
        "context": Kind(
            'a number of tokens, 256 or more, or "fail"',
            lambda value: value == "fail" or (type(value) is int and value >= 256),
        ),
        "max_history": _whole(0),
        "max_messages": _whole(0),
        "message": None,
        "ensure": None,
        "tools": None,
        "mcp": Kind(
            'a list of {command: "...", args: [...], env: ["NAME"]} '
            'or {url: "...", api_key_env: "NAME"}',
            lambda value: isinstance(value, list) and all(map(_is_server, value)),
            is_secret=True,
        ),
        "max_tool_calls": _whole(0),
        "parallel_tools": _BOOL,
        "tool_choice": _STRING,
        "repeatable": _TOOL_NAMES,
        "approve": _TOOL_NAMES,
        "description": _STRING,
        "operator": _BOOL,
        "timeout": Kind("seconds, more than 0", lambda value: _is_number(value) and value > 0),
    },
    "python": {"call": _CALL, "repeatable": _BOOL, "description": _STRING},
    "human": {"prompt": _STRING, "description": _STRING},
    "tool": {"process": None, "description": _STRING},
}


# What other libraries call them.
_HABITS = {
    **dict.fromkeys(["system", "system_prompt", "instructions"], "prompt"),
    **dict.fromkeys(["needs_approval", "requires_approval", "interrupt_on"], "approve"),
    **dict.fromkeys(["validate", "validator", "where"], "ensure"),
    **dict.fromkeys(["function", "fn"], "call"),
}


def read_settings(body: tree.Configured, scope: Scope) -> dict[str, Json]:
    """The settings that hold values. Those with an error are reported, and left out."""
    kinds, report = SETTINGS[body.word], scope.report
    report.distinct((entry.name for entry in body.settings), "setting")
    values = {}
    for entry in body.settings:
        key = entry.name.text
        if key not in kinds:
            habit = _HABITS.get(key) in kinds and f"did you mean `{_HABITS[key]}`?"
            hint = habit or report.suggest(key, kinds) or f"its settings are {listing(kinds)}"
            report.error("config", f"`{body.word}` has no setting `{key}`", entry.name.span, hint)
        elif kind := kinds[key]:
            with report.catching():
                values[key] = read_value(key, entry.value, kind, scope)
    return values


def read_value(key: str, syntax: tree.Expr, kind: Kind, scope: Scope) -> Json:
    message = f"`{key}` must be {kind.description}"
    try:
        type, value = compile_constant(syntax, scope.context)
    except CompileError as failure:
        cause = failure.diagnostics[0]
        hint = cause.message
        if cause.code == "unknown-name" and isinstance(syntax, tree.Variable | tree.ListExpr):
            hint = "text goes between double quotes"
            if syntax.span.text in ("True", "False"):
                hint = f"write `{syntax.span.text.lower()}`"
        elif cause.code == "unknown-name" and key == "prompt":
            hint += "\na prompt is the same for every input; `message` can name the input's fields"
        raise error("config", message, cause.span, hint) from None
    if value is UNKNOWN:  # only its type can be judged, until a use gives the value
        if type is not NEVER and not overlaps(type, kind.type):
            raise error("config", f"{message}, but is {show(type)}", syntax.span)
        return value
    if not kind.accepts(value):
        found = "" if kind.is_secret else f", but is {preview(value)}"
        raise error("config", message + found, syntax.span)
    return kind.convert(value)


def check_agent(agent: Definition, settings: Mapping[str, Json], template: Template) -> Recipe:
    tools, report = _tools(agent, settings, template), agent.scope.report
    takes, gives = agent.inputs.get("in") or NEVER, agent.outputs.get("out") or NEVER
    context, message, ensure = agent.scope.context, None, None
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
                if not _CALL.accepts(item.value):
                    hint = "a tool that is declared with `let` is named without quotes"
                    raise error("config", f"a Python tool is {_CALL.description}", item.span, hint)
                tools.append(ir.PythonTool(item.value, item.span))
                continue
            is_use = isinstance(item, tree.Call) and item.function.text not in RESERVED
            tool = None if is_use else scope.look_up(name_in(item, "tool"), "tool")
            if tool is None or tool.is_generic:
                tool = find_process(item, scope)
            names.append(tree.Name(item.span, tool.name))
            tools.append(check_tool(tool, item.span, template))
    scope.report.distinct(names, "tool")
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


def check_tool(tool: Definition, span: Span, template: Template) -> _Tool:
    """A `tool`, or a process as one. Each agent checks it again; equal errors are reported once."""
    report, body, process = tool.scope.report, tool.let.body, None
    settings = read_settings(body, tool.scope) if isinstance(body, tree.Configured) else {}
    if tool.word != "tool":
        process = tool
        template.uses.append((process, span))
        takes, gives = process.standalone(span)
    else:
        takes, gives = tool.inputs["in"], tool.outputs["out"]
    if tool.word == "tool" and (named := tool.setting("process")):
        with report.catching():
            process = find_process(named, tool.scope, [takes], [gives])
            template.uses.append((process, named.span))
            wanted, found = process.standalone(named.span)
            report.expect(takes, wanted, f"the input of `{process.name}`", named.span)
            report.expect(found, gives, f"the result of `{tool.name}`", named.span)
    return lambda graph: ir.Tool(
        tool.name,
        settings.get("description", ""),
        takes or NEVER,
        gives or NEVER,
        graph.private(process, gives) if process else None,
        tool.let.name.span,
    )
