"""`bind` in the place of any process, and the keys of a script."""

import json

import pytest

from frontend import RunError, SettingsError, compile, load
from frontend._runtime import open_recording

LIB = """
let inner : !int -> !int = agent { ... }
let double : !int -> !int = map(. * 2)
let main : !int -> !int = plumb(input, output) { input ; inner ; double ; output }
"""
SOURCE = """
use lib
let ask : !int -> !int = agent { ... }
let code : !int -> !int = python { call: "nowhere:f" }
let double : !int -> !int = map(. * 2)
let positive : !int -> !int = filter(. > 0)
let both : !int -> !int = plumb(input, output) { input ; ask ; code ; output }
let first : !int -> !int = race(ask, both)
let all : ![int] -> ![int] = each(both)
let narrow : !{ a: int } -> !{ a: int } = map({ a, b: 1 })
let safe : !int -> (!int, !{ input: int }) = try(double)
let t : int -> int = tool { process: both }
let clerk : !int -> !int = agent { tools: [t], operator: true }
let main : !int -> !json = plumb(input, output) { CHAIN }
"""


@pytest.fixture
def program(tmp_path):
    def make(chain):
        (tmp_path / "lib.plumb").write_text(LIB)
        (tmp_path / "p.plumb").write_text(SOURCE.replace("CHAIN", chain))
        return load(tmp_path / "p.plumb")

    return make


async def plus_ten(number):
    return number + 10


@pytest.mark.parametrize(
    ("chain", "name", "function", "outputs"),
    [
        ("input ; both ; output", "both", plus_ten, [11]),
        ("input ; both ; output", "main", plus_ten, [11]),
        ("input ; double ; map(. + 1) ; output", "double", plus_ten, [12]),
        ("input ; map(-1) ; positive ; output", "positive", plus_ten, [9]),
        ("input ; first ; output", "first", plus_ten, [11]),
        ("input ; map([., 2]) ; all ; output", "all", sorted, [[1, 2]]),
        ("input ; map([., 2]) ; all ; output", "both", plus_ten, [[11, 12]]),
        (
            "input ; map({ a: ., c: 2 }) ; narrow ; output",
            "narrow",
            lambda r: {"a": len(r)},
            [{"a": 1}],
        ),
        ("input ; lib.main ; double ; output", "lib.main", plus_ten, [22]),
        ("input ; lib.main ; output", "lib.inner", plus_ten, [22]),
        ("input ; lib.double ; double ; output", "lib.double", plus_ten, [22]),
        ("input ; lib.double ; double ; output", "double", plus_ten, [21]),
        ("spawn both(input, output)", "both", plus_ten, [11]),
        ("input ; both ; filter(. < 30) ; both  both ; output", "both", plus_ten, [11, 21, 31]),
    ],
)
async def test_bind_replaces_a_process_and_its_journal_resumes_and_replays(
    program, tmp_path, chain, name, function, outputs
):
    loaded, journal = program(chain), tmp_path / "run.db"
    assert await loaded.call(1, bind={name: function}, journal=journal) == outputs
    assert await loaded.call(1, bind={name: pytest.fail}, journal=journal) == outputs
    async with open_recording(journal) as recording:
        replayed = await recording.replay(0)
    assert (replayed.outputs, replayed.error) == (outputs, None)


@pytest.mark.parametrize("name", ["both", "t"])
async def test_bind_replaces_a_tool_or_its_process(program, tmp_path, name):
    script = {"clerk": [{"$tools": [{"name": "t", "input": 5}]}, 0]}
    trace = tmp_path / "trace.jsonl"
    loaded = program("input ; clerk ; output")
    await loaded.call(1, script=script, bind={name: plus_ten}, trace=trace)
    assert json.loads(trace.read_text().splitlines()[2])["tool_results"] == [15]


async def test_the_outermost_bound_process_wins(program):
    bind = {"code": pytest.fail, "both": plus_ten}
    assert await program("input ; both ; output").call(1, bind=bind) == [11]


async def test_an_agent_is_meant_where_a_plumb_has_its_name():
    source = """
        let main : !int -> !int = plumb(input, output) {
          let main : !int -> !int = agent { ... }
          input ; main ; map(. * 2) ; output
        }
    """
    assert await compile(source).call(1, bind={"main": plus_ten}) == [22]


async def test_the_result_is_checked_against_the_declared_type(program):
    with pytest.raises(RunError, match=r"double \(.*p.plumb:5\): .* expected int"):
        await program("input ; double ; output").call(1, bind={"double": str})


@pytest.mark.parametrize(
    ("name", "message"), [("safe", "cannot replace 'safe'"), ("doubel", "did you mean `double`")]
)
async def test_bind_refuses_what_no_function_can_replace(program, name, message):
    with pytest.raises(SettingsError, match=message):
        await program("input ; safe ; merge ; output").call(1, bind={name: plus_ten})


async def test_a_script_key_that_names_nothing_gets_a_warning(program, caplog):
    loaded = program("input ; first ; clerk ; lib.main ; map([.]) ; all ; output")
    good = [
        *["ask", "inner", "ask_operator", "clerk/ask_operator", "lib.main/inner"],
        *["first[0]/ask", "all[3]/both/ask", "clerk/t[0]/both/ask", "input[2]/clerk"],
    ]
    script = {key: [] for key in [*good, "clerck", "all[0]/both/aks", "code", "zebra"]}
    await loaded.call(1, script=script, bind={"main": plus_ten})
    assert [
        message.partition(" names no agent of the program: ")[::2] for message in caplog.messages
    ] == [
        ('the script\'s key "clerck"', "did you mean `clerk`?"),
        ('the script\'s key "all[0]/both/aks"', "did you mean `all[0]/both/ask`?"),
        (
            'the script\'s key "code"',
            "a script answers for an agent or a `human`, and `bind` replaces the rest",
        ),
        ('the script\'s key "zebra"', "it has ask, ask_operator, clerk, inner"),
    ]


async def test_a_script_key_that_skips_part_of_a_path_gets_a_warning(program, caplog):
    script = {"input[2]/ask": []}
    await program("input ; first ; output").call(1, script=script, bind={"main": plus_ten})
    assert caplog.messages[0].endswith("this agent's is `first/ask`")
