"""What an annotation means for a tool's argument: a JSON Schema, and a conversion from JSON.

msgspec does the work, except for pydantic's own types. Those show that pydantic is installed.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import lru_cache, partial
from importlib import import_module
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import attrs
import msgspec

from kernel._types import Json

_DEFS = "#/$defs/"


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


def is_pydantic(part: object) -> bool:
    """Whether a class, or a piece of `Annotated`, needs pydantic to be understood."""
    if isinstance(part, type):
        return hasattr(part, "__get_pydantic_core_schema__") or hasattr(
            part, "__pydantic_validator__"
        )
    return type(part).__module__.partition(".")[0] in ("pydantic", "annotated_types")


@lru_cache(maxsize=1024)  # a server binds its tools anew for each request
def _converter(annotation: Any, name: str) -> Converter:
    definitions: dict[str, Json] = {}

    def schema_of_pydantic(type: Any) -> dict[str, Json]:
        schema: dict[str, Json] = _adapter(type).json_schema()
        definitions.update(schema.pop("$defs", {}))
        return schema

    def schema_of_unknown(type: Any) -> dict[str, Json]:
        if not is_pydantic(type):
            raise TypeError(f"JSON cannot give a {getattr(type, '__name__', type)}")
        return schema_of_pydantic(type)

    convert: Callable[[Json], Any]
    try:
        if any(map(is_pydantic, _parts(annotation))):
            schema = schema_of_pydantic(annotation)
            convert = partial(_by_pydantic, _adapter(annotation))
        else:
            type = Any if annotation is object else annotation
            schema = msgspec.json.schema(type, schema_hook=schema_of_unknown)
            definitions.update(schema.pop("$defs", {}))
            convert = partial(_by_msgspec, type)
    except Exception as error:  # each library has its own, and a field's annotation may raise any
        raise TypeError(str(error).partition("\n")[0]) from None
    inliner = _Inliner(definitions, f"{name}.")
    schema = inliner.inline(schema)
    if description := _description(annotation):
        schema["description"] = description
    return Converter(schema, inliner.recursive, convert)


def _parts(annotation: Any) -> Iterator[Any]:
    yield annotation
    for part in get_args(annotation):
        yield from _parts(part)


def _description(annotation: Any) -> str:
    """The plain string in `Annotated[T, "..."]`, which neither library reads."""
    origin, parts = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return " ".join(part for part in parts[1:] if isinstance(part, str))
    return " ".join(filter(None, map(_description, parts))) if origin in (Union, UnionType) else ""


def _adapter(annotation: Any) -> Any:
    return import_module("pydantic").TypeAdapter(annotation)


def _by_msgspec(annotation: Any, value: Json) -> Any:
    try:
        return msgspec.convert(value, annotation, str_keys=True, dec_hook=_nested)
    except msgspec.ValidationError as error:
        problem, _, place = str(error).rpartition(" - at `$")
        where = f"${place.removesuffix('`')}" if problem else "$"
        raise ValueError(f"at {where}: {problem or place}") from None


def _nested(annotation: Any, value: Json) -> Any:
    """A pydantic model in a field of a dataclass, say."""
    return _by_pydantic(_adapter(annotation), value, root="")


def _by_pydantic(adapter: Any, value: Json, root: str = "$") -> Any:
    try:
        return adapter.validate_json(msgspec.json.encode(value))  # a strict model takes only text
    except import_module("pydantic").ValidationError as error:
        problems = (
            f"at {root}{''.join(map(_step, problem['loc']))}: {problem['msg']}"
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
