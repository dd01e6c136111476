"""A Python function as a model's tool.

The function that is called decides which arguments there are, so whatever a `partial`, a method or
a closure has fixed is out of the model's reach. The function that the program names is imported
only for what a bound one leaves unsaid.

pydantic gives each argument its schema and its conversion. Only a program with such tools loads it.
"""

from __future__ import annotations

import dataclasses
import inspect
import json
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Mapping
from contextlib import suppress
from enum import Enum
from functools import cache, lru_cache
from types import UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, cast, get_args, get_origin

import attrs
import msgspec
import pydantic
from pydantic.fields import Field, FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypedDict, get_type_hints, is_typeddict

from kernel._doors import ArgumentsMisfit
from kernel._types import JSON, Json, Misfit, checker, preview, to_plain
from kernel.door import Call, Tool
from kernel.errors import SettingsError

from .._compiler import ir
from .python import NoSuchModule, Signature, WithCall, by_keyword

_json = checker(JSON)
_OF_A_VALUE = "title", "description", "examples", "json_schema_extra", "discriminator"
_DEFS = "#/$defs/"
_EMPTY = inspect.Parameter.empty
# Left to itself, pydantic takes `true` for 1, and a text's own bytes for `bytes`.
_EXACT: dict[Any, Any] = {
    int: pydantic.StrictInt,
    float: pydantic.StrictFloat,
    bool: pydantic.StrictBool,
    bytes: pydantic.Base64Bytes,
}
_IN_META = "gt ge lt le multiple_of pattern min_length max_length title description examples"
_IDLE: Any = ("items", {}), ("additionalProperties", True)  # keywords that allow anything


@attrs.frozen(eq=False, repr=False)
class _Argument:
    adapter: pydantic.TypeAdapter[Any]
    schema: dict[str, Json]
    definitions: dict[str, Json]  # of recursive types; all others are written in place
    default: Any = _EMPTY  # if it is required
    field: FieldInfo | None = None  # stands as the function's default, so a call must replace it

    def offered(self) -> dict[str, Json]:
        if self.default is not _EMPTY:
            with suppress(Misfit):
                return self.schema | {"default": _json(self.default)}
        return self.schema

    def convert(self, name: str, value: Json) -> Any:
        try:  # a strict model takes only text
            return self.adapter.validate_json(msgspec.json.encode(_json(value)))
        except pydantic.ValidationError as error:
            problems = (
                f"at {name}{''.join(map(_step, problem['loc']))}: {problem['msg']}"
                for problem in error.errors()[:5]
            )
            raise ValueError("; ".join(problems)) from None


def _step(step: str | int) -> str:
    return f"[{step}]" if isinstance(step, int) else f".{step}"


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
                    converted[name] = argument.convert(name, given[name])
                except ValueError as error:
                    # Many models write null for an argument that they leave out.
                    if argument.default is _EMPTY or given[name] is not None:
                        problems.append(str(error))
            elif argument.default is _EMPTY:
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
    tool: ir.PythonTool,
    find: Callable[[], Callable[..., Any]],
    bound: Callable[..., Any] | None,
    is_scripted: bool,
) -> tuple[Tool, ToolFunction, WithCall | None]:
    """The tool that calls `bound`, or else the function that `find` imports."""
    unread: list[Exception] = []

    @cache
    def named() -> Signature | None:
        try:
            return None if bound is None else Signature.of(find())
        except (SettingsError, TypeError) as error:
            unread.append(error)
            return None

    function = find() if bound is None else bound
    try:
        own = Signature.of(function)
        arguments, calls, unchecked = _arguments(own, named, is_bound=bound is not None)
    except TypeError as error:
        what = tool.name if bound is None else f"the function bound to {tool.name}"
        raise SettingsError(f"{tool.span.where}: {what} cannot be a tool: {error}") from None
    spec = Tool(tool.name, own.description or (named() or own).description, _schema(arguments))
    if unread and not is_scripted:  # a script reads no schema, and its arguments are the user's
        # A module that does not exist declares no types, so no check is lost with it.
        if unchecked and not isinstance(unread[0], NoSuchModule):
            hint = f"mend that, or annotate `{unchecked[0]}` in the function bound to {tool.name}"
            raise SettingsError(f"{unread[0]}; a model's arguments would go unchecked: {hint}")
        message = "%s; the model is told only what the function bound to %s declares"
        logging.getLogger("plumb").warning(message, unread[0], tool.name)
    call = ToolFunction(function, arguments, own.yields)
    return spec, call, by_keyword(call, calls) if calls else None


def _arguments(
    own: Signature, named: Callable[[], Signature | None], *, is_bound: bool
) -> tuple[dict[str, _Argument], list[str], list[str]]:
    """The parameters that a model may give, those that take a `Call`, and those with no type."""
    arguments, calls, unchecked = {}, [], []

    def add(source: Signature, name: str, default: Any) -> None:
        if source.takes_call(name):
            calls.append(name)
            return
        annotation, field = source.annotation(name), source.parameters[name].default
        if isinstance(field, FieldInfo):
            about = {key: getattr(field, key) for key in _OF_A_VALUE if getattr(field, key)}
            annotation = Annotated[annotation, *field.metadata, Field(**about)]
        arguments[name] = _argument(annotation, name, default)

    for name, parameter in own.parameters.items():
        is_plain = parameter.default is not _EMPTY and type(parameter.default) is not FieldInfo
        if is_plain and not own.has_annotation(name):
            continue  # as in `lambda id, db=db: ...`
        try:
            if parameter.kind is parameter.POSITIONAL_ONLY:
                raise TypeError("it is positional-only, and arguments are passed by keyword")
            source = own if own.has_annotation(name) else named()
            if source is not None and source.has_annotation(name):
                add(source, name, parameter.default)
            elif source is None and is_bound:
                arguments[name] = _argument(Any, name, parameter.default)
                unchecked.append(name)
            else:
                where = ", here or in the named function" if is_bound else ""
                raise TypeError(f"it has no annotation{where}")
        except TypeError as error:
            hint = f"if it is not for the model, bind `functools.partial(function, {name}=...)`"
            raise TypeError(f"the parameter `{name}`: {error}\nhint: {hint}") from None
    # A mock, or `lambda **arguments: ...`, takes what a model could give the named function.
    source = named() if own.takes_any_keyword and not own.parameters else None
    if source is not None and source.code is not own.code:
        for name, parameter in source.parameters.items():
            if name not in own.fixed and source.has_annotation(name):
                with suppress(TypeError):
                    add(source, name, parameter.default)
    return arguments, calls, unchecked


def _schema(arguments: Mapping[str, _Argument]) -> dict[str, Json]:
    definitions = {k: v for each in arguments.values() for k, v in each.definitions.items()}
    return {
        "type": "object",
        "properties": {name: argument.offered() for name, argument in arguments.items()},
        "required": [name for name, argument in arguments.items() if argument.default is _EMPTY],
        **({"$defs": definitions} if definitions else {}),
    }


def _argument(annotation: Any, name: str, default: Any) -> _Argument:
    """Raises `TypeError` if JSON cannot give such a value."""
    try:
        hash(annotation)
    except TypeError:
        required = _required.__wrapped__(annotation, name)
    else:
        required = _required(annotation, name)
    if not isinstance(default, FieldInfo):
        return attrs.evolve(required, default=default)
    shown = _EMPTY if default.is_required() else default.default
    return attrs.evolve(required, default=shown, field=default)


@lru_cache(maxsize=1024)  # a server binds its tools anew for each request
def _required(annotation: Any, name: str) -> _Argument:
    try:
        adapter = pydantic.TypeAdapter(_for_pydantic(annotation, {}))
        schema = adapter.json_schema(schema_generator=_Brief)
    except (pydantic.PydanticSchemaGenerationError, pydantic.PydanticInvalidForJsonSchema):
        raise TypeError(f"JSON cannot give a {inspect.formatannotation(annotation)}") from None
    except Exception as error:  # a field's annotation may raise any
        raise TypeError(str(error).partition("\n")[0]) from None
    schema, definitions = _inlined(schema, prefix=f"{name}.")
    if description := _description(annotation):
        schema["description"] = description
    return _Argument(adapter, schema, definitions)


class _Brief(GenerateJsonSchema):
    """Leaves out what tells a model nothing."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False

    def generate_inner(self, schema: Any) -> dict[str, Any]:
        items = super().generate_inner(schema).items()
        return dict(item for item in items if item not in _IDLE and _is_finite(item[1]))

    def sort(self, value: dict[str, Any], parent_key: str | None = None) -> dict[str, Any]:
        return value  # `type` stays first


def _is_finite(value: object) -> bool:
    """JSON has no infinity, which is a common default or bound."""
    try:
        return bool(json.dumps(value, allow_nan=False, default=str))
    except ValueError:
        return False


def _for_pydantic(annotation: Any, records: dict[type, Any]) -> Any:
    """The annotation, with what pydantic would refuse or ignore put in its own terms."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return Annotated[_for_pydantic(parts[0], records), *map(_as_field, parts[1:])]
    if parts and origin is not Literal:
        parts = tuple(_for_pydantic(part, records) for part in parts)
        generic: Any = Union if origin is UnionType else origin
        return generic[parts if len(parts) > 1 else parts[0]]
    if not isinstance(annotation, type):
        return annotation
    if annotation not in records and _is_plain_record(annotation):
        _add_record(annotation, records)
    return records.get(annotation) or _EXACT.get(annotation, annotation)


def _as_field(note: object) -> object:
    if not isinstance(note, msgspec.Meta):
        return note
    given = {key: value for key in _IN_META.split() if (value := getattr(note, key)) is not None}
    return Field(**given, json_schema_extra=note.extra_json_schema)


def _is_plain_record(cls: type) -> bool:
    is_record = is_typeddict(cls) or dataclasses.is_dataclass(cls) or attrs.has(cls)
    return (is_record or issubclass(cls, msgspec.Struct)) and not any(
        "pydantic" in key for key in dir(cls)
    )


def _add_record(cls: Any, records: dict[type, Any]) -> None:
    """Stand a `TypedDict` in for a class. Its fields come last, as they may lead back to it."""
    shape = cast("Any", TypedDict)(cls.__name__, {}, total=False)
    if not (cls.__doc__ or "").startswith(f"{cls.__name__}("):  # which `dataclass` makes up
        shape.__doc__ = cls.__doc__
    records[cls] = Annotated[shape, pydantic.AfterValidator(lambda fields: cls(**fields))]
    hints = get_type_hints(cls, include_extras=True)
    for field in attrs.fields(cls) if attrs.has(cls) else ():  # as its constructor names them
        hints[field.alias] = hints.get(field.name) or field.type or Any
    if is_typeddict(cls):
        defaults = {name: None if name in cls.__optional_keys__ else _EMPTY for name in hints}
    else:
        defaults = {key: each.default for key, each in inspect.signature(cls).parameters.items()}
    for name, default in defaults.items():
        hint = _for_pydantic(hints.get(name, Any), records)
        if isinstance(default, str | int | float | Enum):
            hint = Annotated[hint, Field(default)]
        elif default is _EMPTY and get_origin(hint) is not NotRequired:
            hint = Required[hint]
        shape.__annotations__[name] = hint


def _description(annotation: Any) -> str:
    """The plain string in `Annotated[T, "..."]`, which pydantic does not read."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return " ".join(part for part in parts[1:] if isinstance(part, str))
    return " ".join(filter(None, map(_description, parts))) if origin in (Union, UnionType) else ""


def _inlined(root: Json, prefix: str) -> tuple[Json, dict[str, Json]]:
    """Write definitions in place, as the chat templates of local models show no `$defs`.

    Also returns the recursive ones, whose `prefix` keeps them from another argument's.
    """
    definitions, recursive = root.pop("$defs", {}), dict[str, Json]()

    def inline(schema: Json, within: tuple[str, ...]) -> Json:
        if isinstance(schema, list | tuple):
            return [inline(part, within) for part in schema]
        if not isinstance(schema, dict):
            return schema
        own = {key: inline(part, within) for key, part in schema.items()}
        if "propertyName" in own.get("discriminator", ()):  # OpenAPI's; it names definitions
            del own["discriminator"]
        name = str(own.get("$ref")).removeprefix(_DEFS)
        if name not in definitions:
            return own
        if name not in within:
            del own["$ref"]
            return inline(definitions[name], (*within, name)) | own
        if (key := prefix + name) not in recursive:
            recursive[key] = {}
            recursive[key] = inline(definitions[name], (name,))
        return own | {"$ref": _DEFS + key}

    return inline(root, ()), recursive
