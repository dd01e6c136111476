"""Tools and Python stages that were under way when a run stopped."""

from __future__ import annotations

import json
import signal
from functools import partial
from pathlib import Path

import pytest
import trio

import frontend
from frontend import Call, RunError
from kernel._grace import Grace
from kernel.sim import simulate
from tests.frontend.cli.harness import plumb, spawn
from tests.frontend.runtime.stages.playing import ECHO, use
from tests.kernel.journal.commands import sql

DECLARATIONS = """
let pay : !int -> !int = python { call: "shop:pay" }
let note : !int -> !int = python { call: "shop:note" }
let look : !int -> !int = python { call: "shop:look", repeatable: true }
let quick : !int -> !int = agent {}
let paying : int -> int = tool { process: pay }
let clerk : !int -> !json = agent { tools: [paying] }
let bold : !int -> !json = agent { tools: [paying], repeatable: ["paying"] }
let many : !int -> ![int] = plumb(i, o) { i ; map([., . + 1]) ; each(pay) ; o }
let field : !{n: int} -> !int = plumb(i, o) { i ; map(n) ; pay ; o }
let guarded : !int -> !json = plumb(i, o) { i ; try(pay) ; (id * map(message)) ; merge ; o }
"""
USES = [use(("paying", 1)), "told"]
SCRIPT = {"quick": ECHO, "clerk": USES, "bold": USES}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


class Shop:
    """A program whose stages note their effects, and hang for as long as `interrupt` runs."""

    def __init__(self, wiring, **options):
        main = f"let main : !int -> !json = plumb(i, o) {{ i ; {wiring} ; o }}"
        self.program = frontend.compile(DECLARATIONS + main)
        names = filter(self.program._compiled.can_bind, ("pay", "note", "look"))
        bind = {name: partial(self._act, name) for name in names}
        self.options = {"script": SCRIPT, "bind": bind, "journal": "j", **options}
        self.effects, self._hanging = [], None

    async def _act(self, name, value):
        self.effects.append(f"{name} {value}")
        if self._hanging and len(self.effects) >= self._hanging[1]:
            self._hanging[0].cancel()
        if self._hanging:
            await trio.sleep_forever()
        return value

    async def run(self):
        return await self.program.call(1, **self.options)

    async def interrupt(self, calls=1, status="cancelled"):
        with trio.CancelScope() as scope:
            self._hanging = scope, calls
            await self.run()
        self._hanging = None
        sql(f"UPDATE calls SET status = '{status}' WHERE status = 'cancelled'")


@pytest.mark.parametrize("status", ["started", "cancelled"])
@pytest.mark.parametrize(
    ("wiring", "calls", "outputs"),
    [
        ("pay", 1, [1]),
        ("many", 2, [[1, 2]]),
        ("map({n: .}) ; with(m: field)", 1, [{"n": 1, "m": 1}]),
        ("(pay * note) ; barrier", 2, [[1, 1]]),
        ("race(pay, note)", 2, [1]),
    ],
)
async def test_a_resume_names_uncaught_calls_and_the_next_repeats_them_all(
    wiring, calls, outputs, status, caplog
):
    shop = Shop(wiring)
    await shop.interrupt(calls, status)
    with pytest.raises(RunError, match=r"the call on [12] was interrupted, and may have run"):
        await shop.run()
    assert len(shop.effects) == caplog.text.count("may have run") == calls
    with pytest.raises(RunError, match="may have run"):
        frontend.Journal("j").replay()
    assert await shop.run() == await shop.run() == outputs
    assert calls < len(shop.effects) <= 2 * calls


@pytest.mark.parametrize("each", [False, True])
@pytest.mark.parametrize("catcher", ["clerk", "guarded"])
async def test_a_caught_call_is_not_repeated_even_when_another_ends_the_resume(catcher, each):
    shop = Shop(f"({catcher} * note) ; barrier", each=each)
    await shop.interrupt(2)
    with pytest.raises(RunError):
        await shop.run()
    [[said, noted]] = await shop.run()
    assert (sorted(shop.effects), noted) == (["note 1", "note 1", "pay 1"], 1)
    assert "may have run" in said + str(sql("SELECT request FROM calls WHERE name = 'clerk'"))
    assert frontend.Journal("j").replay() == [[said, 1]]
    assert "may have run" in frontend.Journal("j").html()


@pytest.mark.parametrize("seed", range(4))
def test_to_name_one_call_does_not_interrupt_the_repeat_of_another(seed):
    effects = []

    async def pay(value):
        effects.append(value)
        is_first = effects.count(value) == 1
        await trio.sleep(value)
        if is_first and value == 1:
            raise OSError
        return value

    shop = Shop("many", bind={"pay": pay})
    for words in "OSError", "the call on 2 was interrupted":
        with pytest.raises(RunError, match=words):
            simulate(shop.run, seed)
    assert (simulate(shop.run, seed), sorted(effects)) == ([[1, 2]], [1, 1, 2, 2])


async def test_a_repeatable_stage_is_repeated_at_once():
    shop = Shop("look")
    await shop.interrupt()
    assert (await shop.run(), shop.effects) == ([1], ["look 1", "look 1"])


def test_a_repeatable_stage_still_needs_its_call():
    with pytest.raises(frontend.CompileError, match="needs the setting `call`"):
        frontend.compile("let main : !int -> !int = python { repeatable: true }")


async def test_a_repeatable_tool_covers_the_stages_of_its_process():
    shop = Shop("bold")
    await shop.interrupt()
    assert (await shop.run(), shop.effects) == (["told"], ["pay 1", "pay 1"])


def test_a_repeatable_name_that_is_no_tool_does_not_compile():
    with pytest.raises(frontend.CompileError, match='"refnd", which is not in `tools`'):
        frontend.compile(
            'let main : !int -> !int = agent {tools: ["m:refund"], repeatable: ["refnd"]}'
        )


async def test_the_loser_of_a_race_is_no_failure(caplog):
    shop = Shop("race(quick, pay)", script={"quick": [{"$after": 0.05, "reply": 7}]})
    await shop.interrupt(calls=2)
    assert await shop.run() == [7]
    assert (sql("SELECT * FROM calls WHERE status = 'failed'"), caplog.text) == ([], "")


async def test_a_call_that_another_failure_cancelled_after_the_cut_is_not_repeated():
    effects, began = [], trio.Event()

    async def fragile(value):
        if not began.is_set():
            await began.wait()
            raise OSError
        return value

    async def pay(value):
        effects.append(value)
        began.set()
        await trio.sleep_forever()

    shop = Shop("(note * guarded) ; barrier", bind={"note": fragile, "pay": pay})
    with pytest.raises(RunError, match="OSError"):
        await shop.run()
    sql("UPDATE runs SET cut = 1")
    [[_, said]] = await shop.run()
    assert (effects, "may have run" in said) == ([1], True)


async def test_a_session_goes_on_with_the_turn_and_repeats_only_the_named_call():
    shop = Shop("note ; pay", journal=None)
    shop.options["bind"]["note"] = lambda value: shop.effects.append("note") or value

    async def send():
        async with shop.program.session("j", **shop.options) as chat:
            return await chat.send(1)

    shop.run = send
    await shop.interrupt(2)
    with pytest.raises(RunError, match="may have run"):
        await send()
    assert (await send(), shop.effects) == ([1], ["note", "pay 1", "pay 1"])


async def test_a_key_is_the_same_in_each_repeat_and_differs_for_any_other_call():
    keys = []

    async def pay(value, call: Call):
        keys.append(call.key)
        if len(keys) == 1:
            scope.cancel()
            await trio.sleep_forever()
        if len(keys) == 2:
            raise OSError
        return call.input

    shop = Shop("pay ; note", bind={"pay": pay, "note": pay})
    with trio.CancelScope() as scope:
        await shop.run()
    with pytest.raises(RunError, match="OSError"):
        await shop.run()
    for journal in "j", "other", None, None:
        shop.options["journal"] = journal
        assert await shop.run() == [1]
    assert (len({*keys[:3]}), len({*keys[2:]})) == (1, 8)


async def test_a_function_that_takes_a_key_only_since_the_crash_is_not_repeated():
    def pay(value, call: Call):
        raise AssertionError

    shop = Shop("pay")
    await shop.interrupt()
    shop.options["bind"] = {"pay": pay}
    with pytest.raises(RunError, match="may have run"):
        await shop.run()


class Till:
    def first(self, call: Call, value):
        return call.input + value

    async def __call__(self, value, *, call: frontend.Call | None = None):
        return call.input + value


def positional(extra, value, call: Call, /):
    return call.input + value + extra


@pytest.mark.parametrize("function", [Till().first, Till(), partial(positional, 0)])
@pytest.mark.parametrize("name", ["pay", "quick"])
def test_a_stage_gets_its_call_wherever_the_parameter_is(name, function):
    assert Shop(name).program.call_sync(2, bind={name: function}) == [4]


def refund(call: Call, order: int) -> str:
    """Refund an order."""
    return call.key


@pytest.mark.parametrize(
    "bound", [refund, lambda order, call: refund(call, order), lambda **given: refund(**given)]
)
def test_a_tools_call_is_never_the_models_to_give(bound):
    program = frontend.compile(f'let main : !int -> !int = agent {{tools: ["{__name__}:refund"]}}')
    calls = ("refund", {"order": 1}), ("refund", {"order": 1, "call": {"key": "k", "input": 1}})
    program.call_sync(1, script={"main": [use(*calls), 1]}, bind={"refund": bound}, journal="j")
    [(told,)] = sql("SELECT request FROM calls ORDER BY id DESC LIMIT 1")
    assert "(the arguments are order)" in told
    assert sql("SELECT key FROM calls WHERE kind = 'function' ORDER BY id")[0][0] in told


@pytest.mark.parametrize("tool", ['"shop:pay"', "paying", "paying_many"])
async def test_in_a_tool_a_calls_input_is_the_agents_and_not_the_models_argument(tool):
    inputs = []

    def pay(value: int, call: Call) -> int:
        inputs.append(call.input)
        return value

    program = frontend.compile(f"""{DECLARATIONS}
    let paying_many : int -> [int] = tool {{ process: many }}
    let main : !string -> !int = agent {{ tools: [{tool}] }}""")
    uses = use(("pay", {"value": 1}) if "shop" in tool else (tool, 1))
    for customer in "ann", "bob":
        inputs.clear()
        await program.call(customer, script={"main": [uses, 0]}, bind={"pay": pay})
        assert set(inputs) == {customer}


@pytest.mark.parametrize(("seconds", "status"), [(4, "done"), (6, "cancelled")])
def test_a_stop_waits_five_seconds_for_a_call_and_starts_no_other(seconds, status):
    grace = Grace()

    async def pay(value):
        await trio.sleep(1)
        grace.stop()
        await trio.sleep(seconds)
        return value

    async def note(value):
        await trio.sleep(2)
        return value

    async def main():
        with grace.open():
            await Shop("(pay * note ; quick) ; barrier", bind={"pay": pay, "note": note}).run()
        return trio.current_time()

    assert simulate(main, 0) == 1 + min(seconds, 5)
    assert sql("SELECT name, status FROM calls ORDER BY name") == [
        ("note", "done"),
        ("pay", status),
    ]


def test_sigterm_lets_a_stage_finish_and_records_its_result():
    Path("p.plumb").write_text('let main : !int -> !int = python { call: "till:pay" }')
    Path("till.py").write_text(
        "import os\ndef pay(n):\n    os.write(2, b'began\\n')\n    return n + len(os.read(0, 1))"
    )
    with spawn("run", "p.plumb", "--input", 1, "--journal", "j") as process:
        assert process.stderr.readline() == b"began\n"
        process.send_signal(signal.SIGTERM)
        assert b"5 s to finish" in process.stderr.readline()
        process.stdin.write(b"x")
        assert process.wait(30) == 130
    assert plumb("run", "p.plumb", "--input", 1, "--journal", "j").values == [2]


def test_a_failure_is_no_interruption_for_quoting_the_words_of_one():
    def pay(value):
        if value == 1:
            raise ValueError("another run's call was interrupted, and may have run")
        return value

    program = frontend.compile('let main : !int -> !int = python { call: "shop:pay" }')
    with program.session_sync("s", bind={"main": pay}) as chat:
        with pytest.raises(RunError) as raised:
            chat.send(1)
        assert (raised.value.may_have_run, chat.send(2)) == (False, [2])


async def test_a_try_is_told_no_value_of_an_interrupted_call():
    shop = Shop("guarded")
    await shop.interrupt()
    told = ["pay (<source>:2): the call was interrupted, and may have run"]
    assert await shop.run() == await shop.run() == told


async def test_a_resume_tells_a_try_no_more_of_a_misfit_than_the_first_run_did():
    shop = Shop("guarded", bind={"pay": lambda _: "secret"})
    told = ["pay (<source>:2): the function's result does not fit"]
    assert await shop.run() == await shop.run() == told
    [(stored,)] = sql("SELECT result FROM calls WHERE status = 'failed'")
    assert json.loads(stored) == {
        "message": 'the function\'s result does not fit: expected int, found "secret"',
        "reason": "invalid",
        "told": "the function's result does not fit",
    }
