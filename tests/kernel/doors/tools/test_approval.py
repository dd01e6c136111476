"""A process as a tool, `approve`, and `ensure`."""

import pytest

import frontend
from kernel.errors import OperatorNeeded, RunError
from tests.frontend.compiler.support import codes
from tests.frontend.runtime.stages.playing import perform, use
from tests.kernel.doors.tools.test_mcp import HERE, stdio
from tests.support.server import Say

SHOP = """
let pay : !{ order: int } -> !string = python { call: "shop:pay", description: "Pay an order." }
let refund : { order: int } -> string = tool { process: map({ order: -order }) ; pay }
let main : !string -> !string = agent { tools: [pay, refund, "shop:ship"], %s }
"""


def order(*calls):
    return {"main": [use(*((name, {"order": n}) for name, n in calls)), "done"]}


@pytest.fixture
def effects():
    return []


@pytest.fixture
def bind(effects):
    def ship(order: int) -> str:
        """Ship."""
        effects.append(("ship", order))
        return "shipped"

    return {"pay": lambda value: effects.append(("pay", value["order"])) or "paid", "ship": ship}


async def test_a_process_is_offered_with_its_description(server, bind, effects):
    server.answers += [Say(calls=[("pay", {"order": 1})]), "done"]
    program = frontend.compile(SHOP % f'endpoint: "{server.url}"')
    assert await program.call("x", bind=bind) == ["done"]
    offered = server.requests[0].body["tools"][0]
    assert (offered["name"], offered["description"]) == ("pay", "Pay an order.")
    assert effects == [("pay", 1)]


@pytest.mark.parametrize(
    ("tool", "name", "effect"),
    [
        ("pay", "pay", ("pay", 2)),
        ("refund", "refund", ("pay", -2)),
        ("ship", "ship", ("ship", 2)),
        ("ship", "shop:ship", ("ship", 2)),
    ],
)
async def test_only_an_approved_call_runs(bind, effects, tool, name, effect):
    script = order((tool, 1), (tool, 2)) | {"approve": [False, True]}
    program = frontend.compile(SHOP % f'approve: ["{name}"]')
    assert await program.call("x", script=script, bind=bind) == ["done"]
    assert effects == [effect]


async def test_an_answer_that_is_not_a_bool_approves_nothing(bind, effects):
    script = order(("pay", 1)) | {"approve": ["no"]}
    with pytest.raises(RunError, match='true or false, not "no"'):
        await frontend.compile(SHOP % 'approve: ["pay"]').call("x", script=script, bind=bind)
    assert effects == []


async def test_only_the_operator_sees_an_answer_that_is_not_a_bool(bind):
    inner = (SHOP % 'approve: ["pay"]').replace("main", "clerk")
    program = frontend.compile(inner + "let main : !string -> !json = try(clerk) ; merge")
    script = {"clerk": order(("pay", 1))["main"], "approve": ["he is a fraud"]}
    [report] = await program.call("x", script=script, bind=bind)
    assert report["message"] == "clerk (<source>:4): an approval is true or false"


async def test_a_servers_tool_is_guarded_and_a_misspelt_name_fails_before_any_call(server):
    def program(name):
        return frontend.compile(f"""let main : !string -> !string = agent {{
          mcp: [{stdio(HERE / "real_server.py")}], approve: ["{name}"] }}""")

    script = {"main": [use(("math.add", {"a": 1, "b": 2})), "done"]}
    with pytest.raises(OperatorNeeded):
        await program("math.add").call("x", script=script)
    run = await perform(program("math.ad"), ["x"], script=script)
    assert "`approve` names" in str(run.error) and not run.of("call")


def test_a_journal_keeps_the_question_and_the_answer(tmp_path, bind, effects):
    program, path = frontend.compile(SHOP % 'approve: ["pay"]'), tmp_path / "j.db"
    options = {"script": order(("ship", 1), ("pay", 1)), "bind": bind, "journal": path}
    for _ in range(2):
        with pytest.raises(OperatorNeeded):
            program.call_sync("x", **options)
    (question,) = frontend.Journal(path).questions()
    assert (question["question"], question["value"]) == ("May main call pay?", {"order": 1})
    assert effects == []
    frontend.Journal(path).answer(question["id"], True)
    for _ in range(2):
        assert program.call_sync("x", **options) == ["done"]
    assert sorted(effects) == [("pay", 1), ("ship", 1)]


def test_each_turn_of_a_session_needs_its_own_approval(tmp_path, bind, effects):
    program = frontend.compile(SHOP % 'approve: ["pay"]')
    options = {"script": {"main": order(("pay", 1))["main"] * 2}, "bind": bind}
    for answer in True, False:
        with program.session_sync(tmp_path / "s.db", **options) as chat:
            with pytest.raises(OperatorNeeded):
                chat.send("x")
            (question,) = chat.questions()
        with program.session_sync(tmp_path / "s.db", **options) as chat:
            assert chat.answer(question["id"], answer) == ["done"]
    assert effects == [("pay", 1)]


TRIP = """const most = 5
let main : !{ city: string } -> !{ city: string, price: int } =
  agent { ensure: output.city = input.city and most / output.price >= 1, %s }
"""
OSLO = {"city": "Oslo", "price": 1}


async def test_the_model_is_told_what_to_ensure_and_is_asked_again(server):
    server.answers += ['{"city": "Oslo", "price": 0}', '{"city": "Oslo", "price": 1}']
    program = frontend.compile(TRIP % f'endpoint: "{server.url}"')
    assert await program.call({"city": "Oslo"}) == [OSLO]
    first, second = (request.body for request in server.requests)
    assert "output.city = input.city" in str(first["system"])
    assert "(with most = 5)" in str(second["messages"][-1])


@pytest.mark.parametrize(
    "options", [{"script": {"main": [{"$repeat": OSLO}]}}, {"bind": {"main": lambda _: OSLO}}]
)
async def test_an_answer_that_never_meets_it_is_invalid(options):
    program = frontend.compile(TRIP % "")
    assert await program.call({"city": "Oslo"}, **options) == [OSLO]
    with pytest.raises(RunError, match="must meet the condition") as caught:
        await program.call({"city": "Rome"}, **options)
    assert caught.value.reason == "invalid"


@pytest.mark.parametrize(
    ("setting", "code"),
    [
        ('approve: ["pai"]', "config"),
        ("approve: true", "config"),
        ("ensure: output", "type-mismatch"),
        ("ensure: reply = input", "unknown-name"),
    ],
)
def test_a_wrong_setting_does_not_compile(setting, code):
    assert codes(SHOP % setting) == [code]


def test_an_agent_is_not_its_own_tool():
    assert codes("let main : !string -> !string = agent { tools: [main] }") == ["recursion"]
