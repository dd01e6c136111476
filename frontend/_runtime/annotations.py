"""What an annotation means for a tool's argument: a JSON Schema, and a conversion from JSON.

pydantic does both. Only a program with Python tools imports this.
"""

from __future__ import annotations

import dataclasses
import inspect
import json
from collections.abc import Callable
from enum import Enum
from functools import lru_cache, partial
from types import UnionType
from typing import Annotated, Any, Literal, NotRequired, Required, Union, cast, get_args, get_origin

import attrs
import msgspec
import pydantic
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypedDict, get_type_hints, is_typeddict

from kernel._types import Json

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
class Converter:
    schema: dict[str, Json]
    definitions: dict[str, Json]  # of recursive types; all others are written in place
    convert: Callable[[Json], Any]  # raises `ValueError`, whose message has `$` for the value


def converter(annotation: Any, name: str) -> Converter:
    """Raises `TypeError` if JSON cannot give such a value. `name` keeps definitions apart."""
    try:
        hash(annotation)
    except TypeError:
        return _converter.__wrapped__(annotation, name)
    return _converter(annotation, name)


@lru_cache(maxsize=1024)  # a server binds its tools anew for each request
def _converter(annotation: Any, name: str) -> Converter:
    try:
        adapter = pydantic.TypeAdapter(_for_pydantic(annotation, {}))
        schema = adapter.json_schema(schema_generator=_Brief)
    except (pydantic.PydanticSchemaGenerationError, pydantic.PydanticInvalidForJsonSchema):
        raise TypeError(f"JSON cannot give a {inspect.formatannotation(annotation)}") from None
    except Exception as error:  # a field's annotation may raise any
        raise TypeError(str(error).partition("\n")[0]) from None
    inliner = _Inliner(schema.pop("$defs", {}), f"{name}.")
    schema = inliner.inline(schema)
    if description := _description(annotation):
        schema["description"] = description
    return Converter(schema, inliner.recursive, partial(_convert, adapter))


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
    return pydantic.Field(**given, json_schema_extra=note.extra_json_schema)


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
    if is_typeddict(cls):
        defaults = {name: None if name in cls.__optional_keys__ else _EMPTY for name in hints}
    else:
        defaults = {key: each.default for key, each in inspect.signature(cls).parameters.items()}
    for name, default in defaults.items():
        hint = _for_pydantic(hints.get(name) or hints.get(f"_{name}", Any), records)
        if isinstance(default, str | int | float | Enum):
            hint = Annotated[hint, pydantic.Field(default)]
        elif default is _EMPTY and get_origin(hint) is not NotRequired:
            hint = Required[hint]
        shape.__annotations__[name] = hint


def _description(annotation: Any) -> str:
    """The plain string in `Annotated[T, "..."]`, which pydantic does not read."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return " ".join(part for part in parts[1:] if isinstance(part, str))
    return " ".join(filter(None, map(_description, parts))) if origin in (Union, UnionType) else ""


def _convert(adapter: pydantic.TypeAdapter[Any], value: Json) -> Any:
    try:
        return adapter.validate_json(msgspec.json.encode(value))  # a strict model takes only text
    except pydantic.ValidationError as error:
        problems = (
            f"at ${''.join(map(_step, problem['loc']))}: {problem['msg']}"
            for problem in error.errors()[:5]
        )
        raise ValueError("; ".join(problems)) from None


def _step(step: str | int) -> str:
    return f"[{step}]" if isinstance(step, int) else f".{step}"


@attrs.frozen(eq=False, repr=False)
class _Inliner:
    """Writes definitions in place, as the chat templates of local models show no `$defs`."""

    definitions: dict[str, Json]
    prefix: str
    recursive: dict[str, Json] = attrs.Factory(dict)

    def inline(self, schema: Json, within: tuple[str, ...] = ()) -> Json:
        if isinstance(schema, list | tuple):
            return [self.inline(part, within) for part in schema]
        if not isinstance(schema, dict):
            return schema
        own = {key: self.inline(part, within) for key, part in schema.items()}
        if "propertyName" in own.get("discriminator", ()):  # OpenAPI's; it names definitions
            del own["discriminator"]
        name = str(own.get("$ref")).removeprefix(_DEFS)
        if name not in self.definitions:
            return own
        if name not in within:
            del own["$ref"]
            return self.inline(self.definitions[name], (*within, name)) | own
        if (key := self.prefix + name) not in self.recursive:
            self.recursive[key] = {}
            self.recursive[key] = self.inline(self.definitions[name], (name,))
        return own | {"$ref": _DEFS + key}
