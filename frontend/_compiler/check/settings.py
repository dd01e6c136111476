"""The settings of `agent`, `python`, `human` and `tool`, and the options of stages."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from kernel._types import BOOL, JSON, NEVER, NUMBER, STRING, Json, Type, overlaps, preview, show

from ..diagnostics import CompileError, error
from ..expressions import UNKNOWN, compile_constant
from ..syntax import tree
from .report import listing
from .scope import Scope
from .types import distinct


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
    return Kind(
        f"a whole number, {least} or more",
        lambda value: _is_number(value) and value >= least and value == int(value),
        int,
        type=NUMBER,
    )


POSITIVE = _whole(1)
CALL = Kind('a string of the form "module:function"', _is_call)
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
        "client": CALL,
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
    "python": {"call": CALL, "repeatable": _BOOL, "description": _STRING},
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
    distinct((entry.name for entry in body.settings), "setting", report)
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
        type, value = compile_constant(syntax, scope.types.context)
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
