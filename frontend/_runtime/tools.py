"""A Python function as a model's tool.

The function that is called decides which arguments there are, so whatever a `partial`, a method or
a closure has fixed is out of the model's reach. The function that the program names is imported
only for what a bound one leaves unsaid.
"""

from __future__ import annotations

import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Mapping
from contextlib import suppress
from functools import cache
from inspect import Parameter
from typing import Annotated, Any

import attrs
from pydantic.fields import Field, FieldInfo

from kernel._doors import ArgumentsMisfit
from kernel._types import JSON, Json, Misfit, checker, preview, to_plain
from kernel.agents.llm import FunctionTool
from kernel.door import Call, Relay, Tool
from kernel.errors import SettingsError
from kernel.net import Function

from .annotations import Converter, converter
from .signatures import Signature, by_keyword, is_async

_json = checker(JSON)
_OF_A_VALUE = "title", "description", "examples", "json_schema_extra", "discriminator"


@attrs.frozen(eq=False, repr=False)
class _Argument:
    converter: Converter
    default: Any  # `Parameter.empty` if it is required
    field: FieldInfo | None = None  # stands as the function's default, so a call must replace it

    @property
    def is_required(self) -> bool:
        return self.default is Parameter.empty

    @property
    def schema(self) -> dict[str, Json]:
        if not self.is_required:
            with suppress(Misfit):
                return self.converter.schema | {"default": _json(self.default)}
        return self.converter.schema


@attrs.frozen(eq=False, repr=False)
class ToolFunction:
    """Calls `function` with a model's arguments. It gives the converted result, or a coroutine."""

    function: Callable[..., Any]
    _arguments: Mapping[str, _Argument]
    _yields: bool  # a function that only returns a generator means all of its values

    def __call__(self, given: Json, /, **calls: Call) -> Any:
        result = self.function(**self._convert(given), **calls)
        if self._yields and inspect.isgenerator(result):
            result = _last(result)
        elif self._yields and inspect.isasyncgen(result):
            result = _last_async(result)
        return _finish(result) if inspect.isawaitable(result) else to_plain(result)

    def _convert(self, given: Json) -> dict[str, Any]:
        if not isinstance(given, dict):
            raise ArgumentsMisfit(f"expected an object, found {preview(given)}")
        problems, converted = [], {}
        if unknown := [preview(name) for name in given if name not in self._arguments]:
            known = ", ".join(self._arguments) or "none"
            problems.append(f"unknown argument {', '.join(unknown)} (the arguments are {known})")
        for name, argument in self._arguments.items():
            if name in given:
                try:
                    converted[name] = argument.converter.convert(_json(given[name]))
                except ValueError as error:
                    # Many models write null for an argument that they leave out.
                    if argument.is_required or given[name] is not None:
                        problems.append(str(error).replace("at $", f"at {name}"))
            elif argument.is_required:
                problems.append(f"{name} is missing")
            if argument.field and name not in converted and not problems:
                default = argument.field.get_default
                converted[name] = default(call_default_factory=True, validated_data=converted)
        if problems:
            raise ArgumentsMisfit("; ".join(problems))
        return converted


def _last(values: Generator[Any, Any, Any]) -> Any:
    last = None
    try:
        while True:
            last = next(values)
    except StopIteration as end:
        return last if end.value is None else end.value


async def _last_async(values: AsyncGenerator[Any, Any]) -> Any:
    last = None
    async for value in values:
        last = value
    return last


async def _finish(result: Awaitable[Any]) -> Any:
    return to_plain(await result)


def function_tool(
    name: str,
    where: str,
    find: Callable[[], Callable[..., Any]],
    bound: Callable[..., Any] | None,
    warn: Callable[[str], None],
    relay: Relay | None,
    repeatable: bool,
) -> FunctionTool:
    """The tool that calls `bound`, or else the function that `find` imports."""

    @cache
    def named() -> Signature | None:
        try:
            return None if bound is None else Signature.of(find())
        except (SettingsError, TypeError) as error:
            warn(f"{error}; the model is told only what the function bound to {name} declares")
            return None

    function = find() if bound is None else bound
    try:
        own = Signature.of(function)
        arguments, calls = _arguments(own, named, is_bound=bound is not None)
    except TypeError as error:
        what = name if bound is None else f"the function bound to {name}"
        raise SettingsError(f"{where}: {what} cannot be a tool: {error}") from None
    spec = Tool(name, own.description or (named() or own).description, _schema(arguments))
    call = ToolFunction(function, arguments, own.yields)
    stage = Function(
        call,
        checker(JSON, is_result=True),
        _repeatable=repeatable,
        _with_call=by_keyword(call, calls) if calls else None,
        _is_async=is_async(function),
        _relay=relay,
        _is_bound=bound is not None,
    )
    return FunctionTool(spec, stage)


def _arguments(
    own: Signature, named: Callable[[], Signature | None], *, is_bound: bool
) -> tuple[dict[str, _Argument], list[str]]:
    """The parameters that a model may give, and those that take a `Call`."""
    arguments, calls = {}, []

    def add(source: Signature, name: str, default: Any) -> None:
        if source.takes_call(name):
            calls.append(name)
        else:
            arguments[name] = _argument(source, name, default)

    for name, parameter in own.parameters.items():
        is_plain = not (
            parameter.default is Parameter.empty or type(parameter.default) is FieldInfo
        )
        if is_plain and not own.has_annotation(name):
            continue  # as in `lambda id, db=db: ...`
        try:
            if parameter.kind is Parameter.POSITIONAL_ONLY:
                raise TypeError("it is positional-only, and arguments are passed by keyword")
            source = own if own.has_annotation(name) else named()
            if source is None and is_bound:
                arguments[name] = _Argument(converter(Any, name), parameter.default)
            elif source is None or not source.has_annotation(name):
                raise TypeError(
                    "it has no annotation" + ", here or in the named function" * is_bound
                )
            else:
                add(source, name, parameter.default)
        except TypeError as error:
            hint = f"if it is not for the model, bind `functools.partial(function, {name}=...)`"
            raise TypeError(f"the parameter `{name}`: {error}\nhint: {hint}") from None
    # A mock, or `lambda **arguments: ...`, takes what a model could give the named function.
    if own.takes_any_keyword and not own.parameters and (source := named()):
        for name, parameter in source.parameters.items():
            if (
                source.code is not own.code
                and name not in own.fixed
                and source.has_annotation(name)
            ):
                with suppress(TypeError):
                    add(source, name, parameter.default)
    return arguments, calls


def _argument(source: Signature, name: str, default: Any) -> _Argument:
    annotation, field = source.annotation(name), source.parameters[name].default
    if isinstance(field, FieldInfo):
        about = Field(**{key: getattr(field, key) for key in _OF_A_VALUE if getattr(field, key)})
        annotation = Annotated[annotation, *field.metadata, about]
    if not isinstance(default, FieldInfo):
        return _Argument(converter(annotation, name), default)
    shown = Parameter.empty if default.is_required() else default.default
    return _Argument(converter(annotation, name), shown, default)


def _schema(arguments: Mapping[str, _Argument]) -> dict[str, Json]:
    definitions = {
        name: schema
        for argument in arguments.values()
        for name, schema in argument.converter.definitions.items()
    }
    return {
        "type": "object",
        "properties": {name: argument.schema for name, argument in arguments.items()},
        "required": [name for name, argument in arguments.items() if argument.is_required],
        **({"$defs": definitions} if definitions else {}),
    }
