"""Dataclasses and their like, as a program's input and as the result of a function."""

import dataclasses
import enum
import threading
from datetime import date

import attrs
import msgspec
import pydantic
import pytest

from frontend import InputError, RunError, compile

ORDER = '{ id: int, size: "s" | "l", due?: string }'
PLAIN = {"id": 1, "size": "l", "due": "2030-01-02"}


class Size(enum.Enum):
    LARGE = "l"


class Rank(enum.Enum):
    FIRST = 1


@dataclasses.dataclass
class Data:
    id: int
    size: Size
    due: date | None = None


@attrs.frozen
class Attrs:
    id: int
    size: Size
    due: date
    lock: object = attrs.Factory(threading.Lock)  # no JSON form, and no type asks for it


class Struct(msgspec.Struct):
    id: int
    size: Size
    due: date


class Model(pydantic.BaseModel):
    id: int
    size: Size
    due: date


def identity(type):
    return compile(f"let main : !{type} -> !{type} = id")


@pytest.mark.parametrize("kind", [Data, Attrs, Struct, Model, dict])
async def test_an_object_is_an_input_and_a_result(kind):
    order = kind(id=1, size=Size.LARGE, due=date(2030, 1, 2))
    assert await identity(f"[{ORDER} | unit]").call([order, None]) == [[PLAIN, None]]
    stage = compile(f'let main : !int -> !{ORDER} = python {{ call: "nowhere:f" }}')

    async def later(_):
        return order

    for function in later, lambda _: order:
        assert await stage.call(0, bind={"main": function}) == [PLAIN]


@pytest.mark.parametrize(
    ("type", "value", "plain"),
    [
        (ORDER, Data(1, Size.LARGE), {"id": 1, "size": "l"}),
        ("json", {"a": [Data(1, Size.LARGE, date(2030, 1, 2))]}, {"a": [PLAIN]}),
        ("(int, number)", (Rank.FIRST, Rank.FIRST), [1, 1]),
        ("({ a: int } | { a: int, b: string })", {"a": 1, "b": Size.LARGE}, {"a": 1, "b": "l"}),
        (
            "[{ id: int } | { id: string }]",
            [Data(n, Size.LARGE) for n in range(9)],
            [{"id": n} for n in range(9)],
        ),
    ],
)
async def test_an_object_counts_as_its_json_form(type, value, plain):
    assert await identity(type).call(value) == [plain]


async def test_an_object_that_does_not_fit_is_refused_with_the_place():
    with pytest.raises(InputError, match=r'at \[0\].id: expected int, found "x"'):
        await identity(f"[{ORDER}]").call([Data("x", Size.LARGE)])
    with pytest.raises(InputError, match=r"at .lock: expected json, found <unlocked"):
        await identity("json").call(Attrs(1, Size.LARGE, date.min))
    with pytest.raises(RunError, match="expected string, found b'text'"):
        await identity("string").call("", bind={"main": lambda _: b"text"})


async def test_an_object_that_holds_itself_is_refused():
    loop = Data(1, Size.LARGE)
    loop.due = loop
    with pytest.raises(InputError, match="expected json"):
        await identity("json").call(loop)
