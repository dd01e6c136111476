"""Python functions as tools: what the model is told, what the function gets, what goes back."""

from __future__ import annotations

import dataclasses
import enum
import functools
import json
import logging
import math
import sqlite3
import subprocess
import sys
import threading
from datetime import date
from functools import partial
from typing import TYPE_CHECKING, Annotated, Literal, NotRequired, TypedDict
from unittest.mock import AsyncMock, Mock

import attrs
import jsonschema
import msgspec
import pydantic
import pytest
import trio

from frontend import (
    BudgetSpent,
    CompileError,
    Journal,
    OperatorNeeded,
    SettingsError,
    compile,
    load,
)
from frontend._runtime import RunSettings, call_once, open_local, open_recording
from kernel._doors import unattended
from kernel.door import InFront, ModelCall

if TYPE_CHECKING:
    from decimal import Context

SHOP = '''
import sqlite3

def get_order(db: sqlite3.Connection, order_id: int, note: str = "") -> dict:
    """Look an order up."""
    return {"db": db, "id": order_id}

def total(prices: list[float]):
    """Add prices.

    It knows no tax.
    """
    return sum(prices)

def broken():
    raise KeyError("no stock")

class Till:
    def open(self, code: int): ...
'''


class Size(enum.Enum):
    SMALL = "s"
    LARGE = "l"


@dataclasses.dataclass
class Item:
    size: Size
    due: date | None = None


class Buyer(pydantic.BaseModel):
    name: str = pydantic.Field(description="In full")
    born: date


@attrs.frozen
class Order:
    items: list[Item]
    buyer: Buyer


@dataclasses.dataclass
class Tree:
    children: list[Tree]


class PydanticTree(pydantic.BaseModel):
    children: list[PydanticTree]


@pytest.fixture
def clerk(tmp_path, monkeypatch):
    """Load an agent with these tools, from a folder that has the module `shop`."""
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (tmp_path / "shop.py").write_text(SHOP)

    def make(*tools, more=""):
        source = f"let main : !string -> !string = agent {{ tools: {json.dumps(tools)}, {more} }}"
        (tmp_path / "p.plumb").write_text(source)
        return load(tmp_path / "p.plumb")

    yield make
    sys.modules.pop("shop", None)


class Watcher(InFront):
    def call(self, site, request):
        if isinstance(request, ModelCall):
            self.seen.append(request)
        return self.inner.call(site, request)


async def use(program, name, *inputs, **options):
    """Have the model call one tool. Returns the tool as the model saw it, and the results."""
    calls = [{"name": name, "input": input} for input in inputs]
    script = {"main": [*([{"$tools": calls}] if calls else []), "done"]}
    seen = []

    def watch(inner):
        door = Watcher(inner)
        door.seen = seen
        return door

    settings = RunSettings.of({"script": script, **options})
    assert await call_once(open_local(program._compiled, settings, watch), "go") == ["done"]
    (tool,) = (tool for tool in seen[0].tools if tool.name == name)
    results = seen[-1].turn[-1] if calls else ()
    return tool, [("error", r.content) if r.is_error else r.content for r in results]


async def use_bound(function, *inputs):
    program = compile('let main : !string -> !string = agent { tools: ["nowhere:f"] }')
    return await use(program, "f", *inputs, bind={"f": function})


async def test_the_name_docstring_and_signature_describe_the_tool(clerk):
    tool, results = await use(clerk("shop:total"), "total", {"prices": [1, 2.5]})
    assert tool.description == "Add prices.\n\nIt knows no tax."
    assert tool.input == {
        "type": "object",
        "properties": {"prices": {"type": "array", "items": {"type": "number"}}},
        "required": ["prices"],
    }
    assert results == [3.5]


async def test_objects_are_converted_on_the_way_in_and_out():
    got = []

    def f(order: Order, buyers: list[Buyer] | None, day: date):
        got.append((order, buyers, day))
        return {day: [order, buyers]}

    buyer = {"name": "Ada", "born": "1815-12-10"}
    order = {"items": [{"size": "l", "due": "2030-01-02"}], "buyer": buyer}
    arguments = {"order": order, "buyers": [buyer], "day": "2030-01-01"}
    tool, results = await use_bound(f, arguments)
    ada = Buyer(name="Ada", born=date(1815, 12, 10))
    assert got == [(Order([Item(Size.LARGE, date(2030, 1, 2))], ada), [ada], date(2030, 1, 1))]
    assert results == [{"2030-01-01": [order, [buyer]]}]
    assert "$ref" not in json.dumps(tool.input)
    assert json.dumps(tool.input).count("In full") == 2
    jsonschema.validate(arguments, tool.input)
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({**arguments, "order": {**order, "buyer": {}}}, tool.input)


class Stop(TypedDict):
    nights: Annotated[int, msgspec.Meta(ge=1)]
    note: NotRequired[str]


class Leg(msgspec.Struct):
    stop: Stop
    seats: dict[int, bool] = {}


@attrs.frozen
class Trip:
    """A journey."""

    _legs: tuple[Leg, ...]
    ticket: bytes = b""
    fare: float = 1.5


async def test_each_kind_of_record_is_built_and_checked_at_any_depth():
    def f(trip: Trip | Item):
        return trip == Trip((Leg({"nights": 2}, {7: True}),), b"hi")

    def trip(**stop):
        return {"trip": {"legs": [{"stop": stop, "seats": {"7": True}}], "ticket": "aGk="}}

    tool, results = await use_bound(f, trip(nights=2), trip(nights=0), trip(nights=True), trip())
    assert [result is True or result[0] for result in results] == [True, *["error"] * 3]
    schema = tool.input["properties"]["trip"]["anyOf"][0]
    assert (schema["description"], schema["required"]) == ("A journey.", ["legs"])
    assert schema["properties"]["fare"] == {"type": "number", "default": 1.5}


async def test_the_schemas_of_plain_types_are_those_in_stored_cache_keys():
    def f(a: list[str], b: dict, c: date | None, d: list): ...

    tool, _ = await use_bound(f)
    assert [*map(json.dumps, tool.input["properties"].values())] == [
        '{"type": "array", "items": {"type": "string"}}',
        '{"type": "object"}',
        '{"anyOf": [{"type": "string", "format": "date"}, {"type": "null"}]}',
        '{"type": "array"}',
    ]


async def test_recursive_types_keep_their_definitions():
    def f(a: Tree, b: PydanticTree):
        return [type(a.children[0]).__name__, type(b.children[0]).__name__]

    tree, bad = {"children": [{"children": []}]}, {"children": [{"children": [{"children": 1}]}]}
    tool, results = await use_bound(f, {"a": tree, "b": tree})
    assert results == [["Tree", "PydanticTree"]]
    validator = jsonschema.Draft202012Validator(tool.input)
    cases = [tree, tree], [bad, tree], [tree, bad]
    assert [validator.is_valid({"a": a, "b": b}) for a, b in cases] == [True, False, False]


async def test_descriptions_limits_and_defaults_reach_the_model():
    def f(
        a: Annotated[int, "The first"],
        b: Annotated[int, msgspec.Meta(description="The second", ge=0)] = 1,
        c: Annotated[int, pydantic.Field(description="The third", le=9)] = 2,
        d: Annotated[Size, "The fourth"] | None = Size.SMALL,
    ):
        return [a, b, c, d]

    inputs = {"a": 0.0}, {"a": 0, "b": None, "d": None}, {"a": 0, "b": -1, "c": 10}
    tool, results = await use_bound(f, *inputs)
    a, b, c, d = tool.input["properties"].values()
    assert a == {"type": "integer", "description": "The first"}
    assert b == {"type": "integer", "description": "The second", "minimum": 0, "default": 1}
    assert c == {"type": "integer", "description": "The third", "maximum": 9, "default": 2}
    assert (d["description"], d["default"]) == ("The fourth", "s")
    assert tool.input["required"] == ["a"]
    problems = "at b: Input should be greater than or equal to 0; at c: Input should be less than"
    problems += " or equal to 9"
    misfit = "error", f"f: the arguments do not fit: {problems}"
    assert results == [[0, 1, 2, "s"], [0, 1, 2, None], misfit]


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({}, "items is missing"),
        ({"items": None}, "at items: Input should be a valid array"),
        ({"items": [{"size": "m"}]}, "at items[0].size: Input should be 's' or 'l'"),
        ({"items": [], "buyer": {"name": "A"}}, "at buyer.born: Field required"),
        ({"items": [], "by": 1}, 'unknown argument "by" (the arguments are items, buyer)'),
        ([], "expected an object, found []"),
    ],
)
async def test_arguments_that_do_not_fit_go_back_to_the_model(arguments, problem, caplog):
    def f(items: list[Item], buyer: Buyer | None = None):
        pytest.fail("it was called")

    _, results = await use_bound(f, arguments)
    assert results == [("error", f"f: the arguments do not fit: {problem}")]
    assert not caplog.records


async def test_results_may_be_rows_of_sqlite_but_not_just_anything(caplog):
    def f(what: Literal["rows", "none", "bytes", "handle"]):
        db = sqlite3.connect(":memory:")
        db.row_factory = sqlite3.Row
        rows = db.execute("SELECT 7 AS id").fetchall()
        db.close()
        return {"rows": rows, "none": None, "bytes": b"x", "handle": {"db": db}}[what]

    _, results = await use_bound(f, *({"what": w} for w in ["rows", "none", "bytes", "handle"]))
    assert results[:2] == [[{"id": 7}], None]
    assert [*map(tuple, results[2:])] == [("error", "f: the function's result does not fit")] * 2
    assert "does not fit: expected json" in caplog.text
    assert "does not fit: at .db: expected json" in caplog.text


async def test_plain_functions_get_threads_and_async_calls_run_at_once(autojump_clock):
    async def slow(n: int):
        await trio.sleep(10)
        return threading.get_ident()

    _, results = await use_bound(slow, {"n": 1}, {"n": 2})
    assert (results, trio.current_time()) == ([threading.get_ident()] * 2, 10)
    autojump_clock.autojump_threshold = float("inf")
    assert (await use_bound(lambda: threading.get_ident(), {}))[1] != [threading.get_ident()]


def get_order(db, order_id):
    return {"db": db, "id": order_id}


async def get_order_later(order_id: int, *, db: Context):
    return get_order(db, order_id)


class Shop:
    db = "handle"

    def get_order(self, order_id: int):
        return get_order(self.db, order_id)

    async def __call__(self, order_id: int):
        return get_order(self.db, order_id)


def decorated(function):
    @functools.wraps(function)
    def wrapper(*args, **keywords):
        return function(*args, **keywords)

    return wrapper


@pytest.mark.parametrize(
    "function",
    [
        partial(get_order, "handle"),
        partial(get_order_later, db="handle"),
        decorated(partial(get_order_later, db="handle")),
        partial(decorated(get_order_later), db="handle"),
        Shop().get_order,
        Shop(),
        lambda order_id: get_order("handle", order_id),
        lambda order_id, db="handle": get_order(db, order_id),
        lambda order_id: get_order_later(order_id, db="handle"),
    ],
)
async def test_a_bound_handle_is_out_of_the_models_reach(clerk, function):
    inputs = {"order_id": 7}, {"order_id": 7, "db": "mine"}
    tool, results = await use(
        clerk("shop:get_order"), "get_order", *inputs, bind={"get_order": function}
    )
    assert tool.description == "Look an order up."
    assert tool.input["properties"] == {"order_id": {"type": "integer"}}
    problem = 'unknown argument "db" (the arguments are order_id)'
    misfit = "error", f"get_order: the arguments do not fit: {problem}"
    assert results == [{"db": "handle", "id": 7}, misfit]


@pytest.mark.parametrize("kind", [Mock, AsyncMock])
async def test_a_mock_takes_the_named_functions_arguments_but_not_its_handle(clerk, kind):
    mock = kind(return_value="found")
    tool, results = await use(
        clerk("shop:get_order"), "get_order", {"order_id": 7}, bind={"get_order": mock}
    )
    assert (tool.description, [*tool.input["properties"]]) == (
        "Look an order up.",
        ["order_id", "note"],
    )
    assert results == ["found"]
    mock.assert_called_once_with(order_id=7)


async def test_a_bound_function_that_describes_itself_needs_no_import(clerk):
    def mine(code: str):
        """Mine."""

    tool, _ = await use(clerk("shop:get_order"), "get_order", bind={"get_order": mine})
    assert (tool.description, tool.input["required"]) == ("Mine.", ["code"])
    assert "shop" not in sys.modules


async def test_a_lambda_works_without_the_named_module_and_a_real_run_warns(caplog):
    tool, results = await use_bound(lambda n: n + 1, {"n": 1})
    assert (tool.description, tool.input["properties"], results) == ("", {"n": {}}, [2])
    assert not caplog.records
    source = 'let main : !string -> !string = agent { tools: ["nowhere:f"], provider: "random" }'
    await compile(source).call("go", bind={"f": lambda n: n})
    (warning,) = caplog.messages
    assert "cannot import nowhere" in warning


async def test_a_module_that_fails_to_import_leaves_no_argument_unchecked(tmp_path, caplog):
    (tmp_path / "ailing.py").write_text("import absent\ndef f(n: int): ...")
    (path := tmp_path / "p.plumb").write_text(
        'let main : !string -> !string = agent { tools: ["ailing:f"], provider: "random" }'
    )
    with pytest.raises(SettingsError, match=r"absent.*unchecked: .*annotate `n`"):
        await load(path).call("go", bind={"f": lambda n: n})
    assert not caplog.records

    def typed(n: int): ...

    await load(path).call("go", bind={"f": typed})  # it lacks only a description
    assert (await use(load(path), "f", {"n": 1}, bind={"f": lambda n: n}))[1] == [1]


@attrs.define
class Aliased:
    count: int = attrs.field(alias="n")


async def test_a_field_is_checked_under_its_alias():
    def f(order: Aliased):
        return order.count

    _, results = await use_bound(f, {"order": {"n": 2}}, {"order": {"n": "two"}})
    misfit = "f: the arguments do not fit: at order.n: Input should be a valid integer"
    assert results == [2, ("error", misfit)]


def positional(n: int, /): ...
def unresolved(n: Context): ...
def with_field(n=pydantic.Field(1)): ...  # noqa: B008
def handle(n: list[sqlite3.Connection]): ...


@pytest.mark.parametrize(
    ("call", "function", "message"),
    [
        ("shop:get_order", None, r"get_order cannot be a tool: .*`db`: .*\n.*partial\(.*db="),
        ("shop:Till.open", None, "the parameter `self`: it has no annotation\n"),
        ("shop:missing", None, "the module shop has no function missing"),
        ("nowhere:f", None, "cannot import nowhere"),
        ("shop:total", lambda costs: 0, "`costs`: it has no annotation, here or in the named"),
        ("shop:get_order", lambda db, order_id: 0, "bound to get_order cannot be a tool: .*`db`"),
        ("shop:total", positional, "`n`: it is positional-only"),
        ("shop:total", unresolved, "`n`: 'Context' cannot be evaluated"),
        ("shop:total", with_field, "`n`: it has no annotation"),
        ("shop:total", handle, r"`n`: JSON cannot give a list\[sqlite3.Connection"),
        ("shop:total", max, "its signature cannot be read"),
    ],
)
async def test_a_function_that_cannot_be_a_tool_stops_the_run_before_it_starts(
    clerk, call, function, message
):
    with pytest.raises(SettingsError, match=f"p.plumb:1: .*{message}"):
        await clerk(call).call("go", script={}, bind=function and {call: function})


@pytest.mark.parametrize("tools", [["shop:total", "other:total"], ["shop:ask_operator"]])
async def test_two_tools_of_an_agent_cannot_share_a_name(clerk, tools):
    with pytest.raises(SettingsError, match="main has two tools named"):
        await clerk(*tools, more="operator: true").call("go", script={})


async def test_functions_of_one_name_in_two_agents_are_bound_by_their_full_names():
    program = compile("""
        let a : !string -> !string = agent { tools: ["one:get"] }
        let b : !string -> !string = agent { tools: ["two:get"] }
        let main : !string -> !string = plumb(input, output) { input ; a ; b ; output }
    """)
    replies = [{"$tools": [{"name": "get", "input": {}}]}, "done"]
    script, called = {"a": replies, "b": replies}, []
    with pytest.raises(SettingsError, match="could be the tool 'one:get' or the tool 'two:get'"):
        await program.call("go", script=script, bind={"get": list})
    bind = {"get": lambda: called.append(2), "one:get": lambda: called.append(1)}
    await program.call("go", script=script, bind=bind)
    assert called == [1, 2]


def test_a_string_that_names_no_function_does_not_compile(clerk):
    with pytest.raises(CompileError, match='a Python tool is a string of the form "module:func'):
        clerk("total")


async def test_an_exception_goes_to_the_model_and_to_the_log(clerk, caplog):
    _, results = await use(clerk("shop:broken"), "broken", {})
    assert results == [("error", "broken: KeyError: 'no stock'")]
    assert [(record.name, record.levelno) for record in caplog.records] == [
        ("plumb", logging.WARNING)
    ]
    assert 'raise KeyError("no stock")' in caplog.text


async def test_an_exception_in_a_tools_process_is_logged_too(caplog):
    program = compile("""
        let stage : !int -> !int = python { call: "math:factorial" }
        let t : int -> int = tool { process: stage }
        let main : !string -> !string = agent { tools: [t] }
    """)
    _, [(kind, _)] = await use(program, "t", -1)
    (record,) = caplog.records
    assert (kind, record.exc_info[0]) == ("error", ValueError)
    assert "the tool t raised" in record.message


def test_pydantic_is_imported_only_for_python_tools():
    code = """if True:
        import sys, frontend
        program = frontend.compile("let main : !string -> !string = agent {}")
        program.call_sync("go", script={"main": ["done"]})
        assert "pydantic" not in sys.modules
    """
    subprocess.run([sys.executable, "-c", code], check=True)


async def test_a_waiting_question_is_found_without_the_module(clerk, tmp_path):
    program, path = clerk("shop:total", more="operator: true"), tmp_path / "run.db"
    calls = [{"name": "total", "input": {"prices": [1]}}]
    asks = [{"name": "ask_operator", "input": {"question": "Fine?"}}]
    script = {"main": [{"$tools": calls}, {"$tools": asks}, "done"]}
    with unattended(), pytest.raises(OperatorNeeded):
        await program.call("go", script=script, journal=path)
    (tmp_path / "shop.py").unlink()
    del sys.modules["shop"]
    async with open_recording(path, "write") as recording:
        assert len((await recording.replay(0)).recorder.questions) == 1


async def test_a_field_as_a_default_gives_its_limits_description_and_default():
    def f(
        seats: int = pydantic.Field(..., ge=1, description="How many"),
        coach: str = pydantic.Field("second"),
        notes: list[str] = pydantic.Field(default_factory=list),  # noqa: B008
    ):
        notes.append(coach)
        return [seats, notes]

    tool, results = await use_bound(f, {"seats": 2}, {"seats": 1, "coach": None}, {"seats": -4}, {})
    assert tool.input["required"] == ["seats"]
    assert tool.input["properties"] == {
        "seats": {"type": "integer", "minimum": 1, "description": "How many"},
        "coach": {"type": "string", "default": "second"},
        "notes": {"type": "array", "items": {"type": "string"}},
    }
    assert results[:2] == [[2, ["second"]], [1, ["second"]]]
    assert "greater than or equal to 1" in results[2][1] and "seats is missing" in results[3][1]


class Query(pydantic.BaseModel):
    price: float = pydantic.Field(math.inf, le=math.inf)
    span: list[float] = [0, math.inf]


async def test_an_infinite_default_is_kept_out_of_the_schema():
    def f(query: Query, most: float = math.inf):
        return query.price == most

    tool, results = await use_bound(f, {"query": {}})
    assert "Infinity" not in json.dumps(tool.input) and results == [True]


def yields():
    yield object()
    yield date(2030, 5, 1)


def returns():
    yield "warming"
    return "fired"


async def yields_later():
    yield "warming"
    await trio.lowlevel.checkpoint()
    yield "fired"


@pytest.mark.parametrize(
    ("function", "last"), [(yields, "2030-05-01"), (returns, "fired"), (yields_later, "fired")]
)
async def test_a_generators_last_value_is_its_result(function, last):
    assert (await use_bound(function, {}))[1] == [last]


@pytest.mark.parametrize(("setting", "order"), [("", [2, 1]), ("parallel_tools: false", [1, 2])])
async def test_the_calls_of_a_reply_can_run_in_order(clerk, autojump_clock, setting, order):
    done = []

    async def f(n: int):
        await trio.sleep(10 / n)
        done.append(n)
        return n

    _, results = await use(clerk("no:f", more=setting), "f", {"n": 1}, {"n": 2}, bind={"f": f})
    assert (done, results) == (order, [1, 2])


async def test_a_call_that_times_out_may_have_run_and_a_resume_does_not_repeat_it(clerk, tmp_path):
    begun, release = [], threading.Event()

    def f():
        begun.append(1)
        release.wait()

    async def g():
        await trio.sleep_forever()

    program = clerk("no:f", "no:g", more="timeout: 0.05")
    options = {"bind": {"f": f, "g": g}}
    try:
        for name in "fg":
            _, [(_, told)] = await use(program, name, {}, **options)
            assert "timeout of 0.05 s; it may have run" in told
        options |= {"journal": tmp_path / "j.db"}
        script = {"main": [{"$tools": [{"name": "f", "input": {}}]}, "done"]}
        with pytest.raises(BudgetSpent):
            await program.call("go", script=script, max_calls=1, **options)
        assert await program.call("go", script=script, **options) == ["done"]
    finally:
        release.set()
    assert len(begun) == 2


async def test_calls_in_order_never_overlap_one_that_has_timed_out(clerk):
    begun, release = [], threading.Event()

    def f(n: int):
        begun.append(n)
        release.wait()

    program = clerk("no:f", more="timeout: 0.2, parallel_tools: false")
    calls = [{"name": "f", "input": {"n": n}} for n in range(3)]
    script = {"main": [{"$tools": calls[:2]}, {"$tools": calls[2:]}, "done"]}
    try:
        assert await program.call("go", script=script, bind={"f": f}) == ["done"]
        assert begun == [0]
        _, (_, (_, told)) = await use(program, "f", {"n": 3}, {"n": 4}, bind={"f": f})
        assert "did not run" in told
    finally:
        release.set()


@pytest.mark.parametrize("comes_free", [False, True])
async def test_a_process_waits_for_a_thread_that_timed_out(tmp_path, comes_free):
    program = compile("""
        let note : !int -> !int = python { call: "no:note" }
        let t : int -> int = tool { process: note }
        let main : !string -> !string = agent {
          tools: ["no:f", t], timeout: 0.2, parallel_tools: false
        }
    """)
    done, release = [], threading.Event()

    def f():
        release.wait()
        done.append("f")

    class Releasing(logging.Handler):
        def emit(self, record):  # the warning of the timeout
            release.set()

    calls = [{"name": "f", "input": {}}, {"name": "t", "input": 1}]
    options = {"script": {"main": [{"$tools": calls}, "done"]}, "journal": tmp_path / "j"}
    bind = {"f": f, "note": lambda n: done.append("note") or n}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(logging.getLogger("plumb"), "handlers", [Releasing()] * comes_free)
        try:
            assert await program.call("go", bind=bind, **options) == ["done"]
            assert done == (["f", "note"] if comes_free else [])
        finally:
            release.set()
    journal = Journal(tmp_path / "j")
    assert (journal.replay(), journal.why(1)[-1]["value"]) == (["done"], "done")
    assert journal.html()


def test_a_simulated_clock_does_not_time_a_plain_function_out(clerk):
    script = {"main": [{"$tools": [{"name": "f", "input": {}}]}, "done"]}
    done = []

    def f():
        threading.Event().wait(0.05)
        done.append(1)

    assert clerk("no:f").call_sync("go", script=script, seed=1, bind={"f": f}) == ["done"]
    assert done == [1]
