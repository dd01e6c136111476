"""The structural types of JSON values."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from datetime import date
from functools import lru_cache
from random import Random
from typing import Any, Literal, TypeAlias, TypeVar, assert_never, cast
from weakref import WeakValueDictionary

import attrs

Json: TypeAlias = Any

# A place in a value: fields and indexes. A last step of `LENGTH` stands for the length there.
Path: TypeAlias = tuple[str | int | None, ...]
Pins: TypeAlias = Mapping[Path, Json]
LENGTH = None

MAX_NESTING = 100

# With `type B = (A, A)`, `type C = (B, B)` and so on, a type is exponentially larger as a tree
# than as a graph. So equal types are one object, and functions over types are memoised.
_instances: WeakValueDictionary[object, Any] = WeakValueDictionary()
_clearers: list[Callable[[], None]] = []
_F = TypeVar("_F", bound=Callable[..., Any])


def memoised(function: _F) -> _F:
    cached = lru_cache(maxsize=1 << 16)(function)
    _clearers.append(cached.cache_clear)
    return cast(_F, cached)


def forget_memos() -> None:
    """For a process that compiles without end: a constant's type keeps its whole source alive."""
    for clear in _clearers:
        clear()


class _Interning(type):
    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        made = super().__call__(*args, **kwargs)
        return _instances.setdefault(made.__reduce__(), made)


@attrs.frozen(eq=False)
class _Interned(metaclass=_Interning):
    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), attrs.astuple(self, recurse=False)


@attrs.frozen(eq=False)
class Atom(_Interned):
    name: Literal["string", "bool", "number", "int", "unit", "json", "file"]


@attrs.frozen(eq=False)
class Text(_Interned):
    """A string literal type: its only value is `value`."""

    value: str


@attrs.frozen(eq=False)
class List(_Interned):
    item: Type


@attrs.frozen(eq=False)
class Tuple(_Interned):
    """An array of fixed length. Its values are Python lists."""

    items: tuple[Type, ...]


@attrs.frozen(eq=False)
class Field(_Interned):
    """The description makes another object, but not another type: see `bare`."""

    name: str
    type: Type
    optional: bool = False
    description: str = ""

    @property
    def reads_as(self) -> Type:
        return union((self.type, UNIT)) if self.optional else self.type


@attrs.frozen(eq=False)
class Record(_Interned):
    """Inside a program, a value has no fields but these, unless the record is `open`.

    No declared type is open. One arises when `is` narrows a `json` value, which keeps its fields.
    """

    fields: tuple[Field, ...]
    open: bool = False

    def by_name(self) -> dict[str, Field]:
        return {field.name: field for field in self.fields}


@attrs.frozen(eq=False)
class Map(_Interned):
    """An object with any keys."""

    value: Type


@attrs.frozen(cache_hash=True)
class Condition:
    """A test of a value. The compiler supplies the functions."""

    key: Hashable  # equal for tests that differ only in layout
    text: str  # as it is written
    legend: str  # what the names in the text stand for, such as `most = 10`
    depth: int  # the levels of nesting that it counts as: more than 1 if it tests other types
    holds: Callable[[Json], bool] = attrs.field(eq=False)  # never raises
    guess: Callable[[Random], Pins] = attrs.field(eq=False)  # at parts of a value that passes
    syntax: Any = attrs.field(eq=False)  # for the compiler's analysis

    @property
    def explained(self) -> str:
        return f"{self.text} (with {self.legend})" if self.legend else self.text


@attrs.frozen(eq=False)
class Where(_Interned):
    """The values of `base` that pass a test. Make one with `where`: the base is never a sum.

    Narrowing can give the base more fields than the type that the condition was written for.
    That type is `subject`, and the test sees a value trimmed to it.
    """

    base: Type
    condition: Condition
    subject: Type


@attrs.frozen(eq=False)
class Known(_Interned):
    """The type of a constant. It acts as `base`, but also fits the conditions that it meets.

    It exists only while wires are checked, and its value is computed only for a condition.
    """

    base: Type
    value: Callable[[], Json]


@attrs.frozen(eq=False)
class Union(_Interned):
    """An untagged sum. Make one with `union`, which keeps it flat and free of repeats."""

    options: tuple[Type, ...]


@attrs.frozen(eq=False)
class Variable(_Interned):
    """A type parameter, in the body that declares it. It fits only itself and `json`."""

    name: str


Type: TypeAlias = Atom | Text | List | Tuple | Record | Map | Where | Known | Union | Variable

STRING = Atom("string")
BOOL = Atom("bool")
NUMBER = Atom("number")
INT = Atom("int")
UNIT = Atom("unit")
JSON = Atom("json")
FILE = Atom("file")
NEVER = Union(())


def _is_date(text: str) -> bool:
    try:
        return date.fromisoformat(text).isoformat() == text  # it reads other forms too
    except ValueError:
        return False


def _some_date(rng: Random) -> Pins:
    return {(): date(rng.randint(1990, 2040), rng.randint(1, 12), rng.randint(1, 28)).isoformat()}


_LEGEND = "date = a day of the calendar, as YYYY-MM-DD"
_IS_DATE = Condition("date", ". is date", _LEGEND, 1, _is_date, _some_date, None)
DATE = Where(STRING, _IS_DATE, STRING)


def options(type: Type) -> tuple[Type, ...]:
    return type.options if isinstance(type, Union) else (type,)


def union(types: Iterable[Type]) -> Type:
    flat = tuple(dict.fromkeys(option for type in types for option in options(type)))
    if JSON in flat:
        return JSON
    if len(flat) > 1:
        firsts: dict[Type, Type] = {}
        for option in flat:
            firsts.setdefault(bare(option), option)
        flat = tuple(firsts.values())
    return flat[0] if len(flat) == 1 else Union(flat)


def unwrapped(type: Type) -> Type:
    """The type without the conditions on it. Those on its parts stay."""
    while isinstance(type, Where | Known):
        type = type.base
    return type


def shapes(type: Type) -> tuple[Type, ...]:
    """The alternatives, each without the conditions on it."""
    return tuple(dict.fromkeys(s for option in options(type) for s in options(unwrapped(option))))


def narrowed(type: Where, base: Type) -> Type:
    """The values of `base` that meet the condition of `type`. `base` must fit its subject."""
    kept: list[Type] = []
    for option in options(base):
        if option is not UNIT and not isinstance(option, Text):
            kept.append(Where(option, type.condition, type.subject))
        elif type.condition.holds(option.value if isinstance(option, Text) else None):
            kept.append(option)
    return union(kept)


@memoised
def bare(type: Type) -> Type:
    """The type without descriptions. Types are equal if this makes them one object."""
    if isinstance(type, Record):
        fields = []
        for field in type.fields:
            fields.append(Field(field.name, bare(field.type), field.optional))
        return Record(tuple(fields), type.open)
    if isinstance(type, Where):
        return Where(bare(type.base), type.condition, bare(type.subject))
    return rebuilt(type, bare)


def parts(type: Type) -> tuple[Type, ...]:
    """The types directly inside a list, tuple, record or map."""
    match unwrapped(type):
        case List(item) | Map(item):
            return (item,)
        case Tuple(items):
            return items
        case Record(fields):
            return tuple(field.type for field in fields)
    return ()


def values_of(type: Type) -> Type:
    """What the keys of a record or a map may hold."""
    return JSON if isinstance(type, Record) and type.open else union(parts(type))


def items_of(type: Type, length: int) -> tuple[Type, ...] | None:
    """The type of each place in an array of this length, if `type` has such arrays."""
    if isinstance(type, List):
        return (type.item,) * length
    return type.items if isinstance(type, Tuple) and len(type.items) == length else None


@memoised
def leaves(type: Type) -> frozenset[Atom | Variable]:
    """The atoms and variables at any depth. The unnamed fields of an open record are `json`."""
    if isinstance(shape := unwrapped(type), Atom | Variable):
        return frozenset([shape])
    inside = shape.options if isinstance(shape, Union) else parts(shape)
    rest = [JSON] if isinstance(shape, Record) and shape.open else []
    return frozenset(rest).union(*map(leaves, inside))


@memoised
def variables(type: Type) -> frozenset[Variable]:
    return frozenset(leaf for leaf in leaves(type) if isinstance(leaf, Variable))


def any_depth(type: Type) -> bool:
    """Whether the type leaves open how deep its values nest, and what they hold."""
    return JSON in leaves(type) or bool(variables(type))


def holds_files(type: Type) -> bool:
    return FILE in leaves(type)


def rebuilt(type: Type, change: Callable[[Type], Type]) -> Type:
    """The same kind of type, with `change` applied to each type directly inside it."""
    match type:
        case Atom() | Text() | Variable():
            return type
        case List(item):
            return List(change(item))
        case Tuple(items):
            return Tuple(tuple(map(change, items)))
        case Record(fields):
            changed = []  # a comprehension would add to the stack that a deep type needs
            for field in fields:
                changed.append(attrs.evolve(field, type=change(field.type)))
            return Record(tuple(changed), type.open)
        case Map(value):
            return Map(change(value))
        case Where(base):
            return narrowed(type, change(base))
        case Known(base, constant):
            return Known(change(base), constant)
        case Union(alternatives):
            return union(list(map(change, alternatives)))
        case _:
            assert_never(type)


@memoised
def nesting(type: Type) -> int:
    """The levels of a type. A condition counts too, as it takes stack to check."""
    deepest = 0
    for option in options(type):
        if isinstance(option, Where):
            deepest = max(deepest, nesting(option.base) + 1, option.condition.depth)
        elif isinstance(option, Known):
            deepest = max(deepest, nesting(option.base))
        for part in parts(option):
            deepest = max(deepest, nesting(part) + 1)
    return deepest


def where(base: Type, condition: Condition) -> Type:
    """`base where condition`. The condition goes on each alternative, so sums stay flat."""
    return union(narrowed(Where(o, condition, unwrapped(o)), o) for o in options(base))


def layers(type: Type) -> Iterator[Where]:
    """Each condition on the type itself, the last written first."""
    while isinstance(type, Where):
        yield type
        type = type.base


@memoised
def unconditioned(type: Type) -> Type:
    """The type with no condition at any depth."""
    if isinstance(type, Where | Known):
        return unconditioned(type.base)
    return rebuilt(type, unconditioned)


@memoised
def widened(type: Type) -> Type:
    """The type with the values of its constants forgotten."""
    return widened(type.base) if isinstance(type, Known) else rebuilt(type, widened)
