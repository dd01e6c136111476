"""Many conversations in one store: a SQLite file, or PostgreSQL."""

import asyncio
import itertools
import json
import math
import os
import signal
import subprocess
import sys
import traceback
from contextlib import contextmanager, suppress
from pathlib import Path

import psycopg
import pytest
import trio

import frontend
from frontend import Journal, Sessions, SettingsError
from kernel.journal import Address, JournalError, Store, _postgres, _sqlite, open_store
from tests.frontend.cli import harness
from tests.support.postgres import PASSWORD

EXAMPLES = Path(__file__).parents[4] / "examples"
SOURCE = 'let main : !string -> !string = agent { prompt: "Be brief." }'
PROGRAM = frontend.compile(SOURCE)
SCRIPT = {"main": ["one", "two", "three"]}

HOLDER = f"""
import sys, frontend
from kernel.journal import _postgres
_postgres._SILENCE, _postgres._BEAT = 1, 0.1

def hold(value):
    print("holding", flush=True)
    return input()

program = frontend.compile({SOURCE!r})
with program.session_sync(sys.argv[1], id="ada", bind={{"main": hold}}) as chat:
    try:
        print(chat.send("theirs"))
    except frontend.SettingsError as error:
        print(error)
"""

CROWD = f"""
import asyncio, resource, sys, frontend
resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
program = frontend.compile({SOURCE!r})

async def user(n):
    script = {{"main": ["$echo"]}}
    async with program.session(sys.argv[1].format(n), id=str(n), script=script) as chat:
        assert await chat.send(str(n)) == [str(n)]

async def main():
    await asyncio.gather(*map(user, range(70)))

asyncio.run(main())
"""


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(_postgres, "_BEAT", 0.1)


@pytest.fixture(params=["sqlite", "postgres"])
def store(request):
    if request.param == "sqlite":
        return "chats.db"
    return request.getfixturevalue("postgres").new_database()


def send(store, id, value="hi", **options):
    with PROGRAM.session_sync(store, id=id, **(options or {"script": SCRIPT})) as chat:
        return chat.send(value)


def plumb(*arguments):
    command = [sys.executable, "-m", "frontend", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert PASSWORD not in done.stdout + done.stderr
    return done


@contextmanager
def holding(store):
    """Another process, in a turn that ends when it is given a line."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", HOLDER, store], text=True, **pipes) as process:
        try:
            assert process.stdout.readline() == "holding\n"
            yield process
        finally:
            process.kill()


def test_conversations_share_nothing_and_can_be_listed_and_deleted(store):
    odd, sessions = "o'%s? --\N{SNOWMAN}\\", Sessions(store)
    assert (sessions.ids_sync(), sessions.delete_sync("ada")) == ([], False)
    assert [send(store, id) for id in ("ada", odd, "ada")] == [["one"], ["one"], ["two"]]
    assert asyncio.run(sessions.ids()) == ["ada", odd]
    assert Journal(store, id="ada").replay() == ["one", "two"]
    assert trio.run(sessions.delete, "ada")
    assert sessions.ids_sync() == [odd]
    with pytest.raises(SettingsError, match="there is no conversation 'ada'"):
        Journal(store, id="ada").replay()
    assert [send(store, id) for id in ("ada", odd)] == [["one"], ["two"]]


def test_any_text_and_any_file_are_kept(store):
    program = frontend.compile("let main : !{ a: string, b: file } -> !{ a: string, b: file } = id")
    value = {"a": "\0'; %s ? \\", "b": frontend.File(EXAMPLES / "extract/receipts/taxi.png")}
    with program.session_sync(store, id="ada") as chat:
        chat.send(value)
    [output] = Journal(store, id="ada").replay()
    assert (output["a"], output["b"].data) == (value["a"], value["b"].data)


def test_a_budget_counts_every_turn_and_reads_only_the_latest(store, monkeypatch):
    read, charges, echo = [], Store.charges, {"main": [{"$repeat": "$echo"}]}
    for _ in range(3):
        send(store, "ada", script=echo)
    send(store, "bob", script=echo)
    spy = lambda *args, **options: (read.append(c) or c for c in charges(*args, **options))  # noqa: E731
    monkeypatch.setattr(Store, "charges", spy)
    for _ in range(3):
        send(store, "ada", script=echo, max_calls=6)
    assert len(read) == 3 + 1 + 1
    for other_terms in {}, {"max_tokens": 10**6}:
        with pytest.raises(frontend.BudgetSpent):
            send(store, "ada", script=echo, max_calls=6, **other_terms)
    assert send(store, "ada", script=echo, max_calls=7) == ["hi"]
    with pytest.raises(frontend.BudgetSpent):
        send(store, "ada", script=echo, max_calls=7)


def test_a_later_turn_makes_sqlite_do_no_more_work(monkeypatch):
    steps, connect = [], _sqlite.connect

    def step():
        steps[-1] += 1

    def counting(*arguments):
        (connection := connect(*arguments)).set_progress_handler(step, 1)
        return connection

    monkeypatch.setattr(_sqlite, "connect", counting)
    program = frontend.compile(SOURCE.replace("}", ", max_history: 2 }"))
    options = {"script": {"main": [{"$repeat": "$echo"}]}, "max_calls": 99}
    with program.session_sync("chats.db", id="ada", **options) as chat:
        for _ in range(40):
            steps.append(0)
            chat.send("hi")
    # How commits fall into rows varies. A scan would add several steps for each earlier turn.
    assert min(steps[-10:]) < max(steps[5:15]) + 25


def test_the_commands_take_a_store_and_an_id(store, tmp_path):
    (tmp_path / "p.plumb").write_text('let main : !int -> !bool = human { prompt: "Yes?" }')
    ada = "--session", store, "--id", "ada"
    assert "--id ada`" in plumb("run", "p.plumb", *ada, "--input", "1").stderr
    id = json.loads(plumb("answer", store, "--id", "ada").stdout)["id"]
    assert plumb("answer", id, "yes", *ada).returncode == 0
    assert plumb("run", "p.plumb", *ada).stdout == plumb("replay", *ada).stdout == "true\n"
    assert "total" in plumb("show", *ada).stdout
    assert plumb("sessions", store).stdout == "ada\n"
    assert [plumb("sessions", store, "--delete", "ada").returncode for _ in "12"] == [0, 2]


@pytest.mark.parametrize("dies", [False, True])
async def test_a_sender_waits_for_a_holder_in_another_process(store, dies):
    async with PROGRAM.session(store, id="ada", bind={"main": str}) as chat:
        with holding(store) as holder:
            assert send(store, "bob") == ["one"]
            with trio.move_on_after(0.3) as waiting:
                await chat.send("too soon")
            assert waiting.cancelled_caught
            async with trio.open_nursery() as nursery:
                nursery.start_soon(chat.send, "ours")
                await trio.testing.wait_all_tasks_blocked()
                if dies:
                    holder.kill()
                else:
                    assert holder.communicate("done\n")[0] == "['done']\n"
        inputs = [turn.input for turn in await chat.history()]
    assert inputs == (["ours"] if dies else ["theirs", "ours"])


async def test_a_sender_waits_for_a_holder_on_another_loop(store):
    async with trio.open_nursery() as nursery, open_store(Address(store, "ada"), "create") as held:
        sent = trio.Event()

        async def sender():
            await trio.to_thread.run_sync(send, store, "ada")
            sent.set()

        nursery.start_soon(sender)
        with trio.move_on_after(0.5):
            await sent.wait()
        assert not sent.is_set()
        held.set("note", "it can still write")


def test_a_holder_that_was_only_slow_cannot_write_over_its_successor(postgres):
    with holding(store := postgres.new_database()) as holder:
        holder.send_signal(signal.SIGSTOP)
        assert send(store, "ada", "ours", bind={"main": str}) == ["ours"]
        holder.send_signal(signal.SIGCONT)
        assert "another sender has taken over" in holder.communicate("late\n")[0]
    with PROGRAM.session_sync(store, id="ada") as chat:
        assert [turn.outputs for turn in chat.history()] == [["ours"]]


def test_more_conversations_at_once_than_open_files(store):
    subprocess.run([sys.executable, "-c", CROWD, store], check=True)
    assert len(Sessions(store).ids_sync()) == 70


def test_more_files_at_once_than_may_be_open():
    subprocess.run([sys.executable, "-c", CROWD, "{}.db"], check=True)
    assert sorted(os.listdir()) == sorted(f"{n}.db" for n in range(70))


async def test_a_turn_holds_no_connection(postgres):
    store, inside, all_inside = postgres.new_database(), [], trio.Event()

    async def hold(id):
        async with open_store(Address(store, id), "create"):
            inside.append(id)
            if len(inside) == 50:
                all_inside.set()
            await trio.sleep_forever()

    async with trio.open_nursery() as nursery:
        for n in range(50):
            nursery.start_soon(hold, str(n))
        await all_inside.wait()
        sql = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database()"
        assert postgres.query(store, f"{sql} AND application_name = 'plumb'")[0][0] <= 6
        nursery.cancel_scope.cancel()
    assert postgres.query(store, "SELECT * FROM plumb.leases") == []


def test_a_turn_outlasts_a_restart_and_an_outage_loses_nothing(postgres):
    def restart(value):
        postgres.stop()
        postgres.start()
        return value

    store = postgres.new_database()
    assert send(store, "ada", "a", bind={"main": restart}) == ["a"]
    with PROGRAM.session_sync(store, id="ada", bind={"main": str}) as chat:
        postgres.stop()
        try:
            with pytest.raises(
                SettingsError, match="cannot reach the database postgresql://plumb@"
            ):
                chat.send("b")
        finally:
            postgres.start()
        assert chat.send("b") == ["b"]
        assert [turn.input for turn in chat.history()] == ["a", "b"]


@pytest.fixture
def on_the_loop(monkeypatch):
    """The statements that an event loop has waited for."""
    execute, on_the_loop = _postgres._execute, []

    def spy(connection, *statements):
        if trio.lowlevel.in_trio_run():
            on_the_loop.append(statements)
        return execute(connection, *statements)

    monkeypatch.setattr(_postgres, "_execute", spy)
    return on_the_loop


def test_no_query_of_a_new_turn_or_of_the_history_blocks_the_loop(postgres, on_the_loop):
    store = postgres.new_database()
    with PROGRAM.session_sync(store, id="ada", script=SCRIPT, max_calls=9) as chat:
        assert [chat.send(value) for value in "abc"] == [["one"], ["two"], ["three"]]
        assert len(chat.history()) == 3
    assert (Sessions(store).ids_sync(), on_the_loop) == (["ada"], [])


def test_nor_does_one_of_a_question_an_answer_a_retry_or_an_edit(postgres, on_the_loop):
    source = """
    let main : !file -> !bool = plumb(i, o) { i ; copy_of ; look ; ask ; check ; o }
    let copy_of : !file -> !file = python { call: "shop:copy_of" }
    let look : !file -> !string = agent { prompt: "Look." }
    let ask : !string -> !bool = human { prompt: "Yes?" }
    let check : !bool -> !bool = python { call: "shop:check" }
    """
    store, file = postgres.new_database(), frontend.File(EXAMPLES / "extract/receipts/taxi.png")
    results = iter([True, "misfit", False])
    bind = {"copy_of": lambda file: file, "check": lambda value: next(results)}
    options = {"id": "ada", "script": {"look": [{"$repeat": "seen"}]}, "bind": bind}

    def ask(chat):
        with pytest.raises(frontend.OperatorNeeded):
            chat.send(file)
        [question] = chat.questions()
        return question["id"]

    with frontend.compile(source).session_sync(store, **options) as chat:
        assert chat.answer(ask(chat), True) == [True]
        with pytest.raises(frontend.RunError):
            chat.answer(id := ask(chat), True)
        assert chat.answer(id, True) == [False]
        assert ask(chat) == ask(chat)
        assert chat.abandon()
    with frontend.compile(source.replace("Look", "See")).session_sync(store, **options) as chat:
        ask(chat)
    assert on_the_loop == []


def test_a_server_that_hangs_gives_an_error_and_loses_nothing(postgres, monkeypatch):
    store = postgres.new_database()
    assert send(store, "ada") == ["one"]
    monkeypatch.setattr(_postgres, "_PATIENCE", 0.3)
    with psycopg.connect(store) as other:
        other.execute("LOCK plumb.meta")
        with pytest.raises(SettingsError, match=r"cannot reach the database .* has not answered"):
            send(store, "ada")
    monkeypatch.setattr(_postgres, "_PATIENCE", 10)
    _postgres._server(store, Address(store).store_name, os.getpid())._silent_until = 0
    assert send(store, "ada") == ["two"]


@pytest.mark.parametrize("method", ["send", "questions"])
def test_any_read_may_fail_and_the_turn_still_waits(monkeypatch, method):
    program = frontend.compile('let main : !int -> !bool = human { prompt: "Yes?" }')
    select, left = Store.select, math.inf

    def failing(*arguments):
        nonlocal left
        if (left := left - 1) < 0:
            raise JournalError("the database has gone")
        return select(*arguments)

    monkeypatch.setattr(Store, "select", failing)
    with program.session_sync("chats.db", id="ada") as chat:
        with pytest.raises(frontend.OperatorNeeded):
            chat.send(1)
        for reads in itertools.count():
            left = reads
            with suppress(JournalError, frontend.OperatorNeeded):
                chat.send(1) if method == "send" else chat.questions()
            if left >= 0:
                break
        left = math.inf
        [question] = chat.questions()
        assert reads > 5 and chat.answer(question["id"], True) == [True]


def test_a_later_format_is_refused(postgres):
    store = postgres.new_database()
    postgres.query(store, "CREATE SCHEMA plumb; CREATE TABLE plumb.format AS SELECT 99 AS version")
    with pytest.raises(SettingsError, match="has format 99"):
        send(store, "ada")


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://plumb:{}@{}/postgres",
        "postgres://plumb@{1}/postgres?password={0}&sslmode=disable",
        "postgresql://plumb@{1}/postgres?pass%77ord={0}",
        "postgresql://plumb@{1}/postgres?password=a&{0}",
        "postgresql://plumb:a@{}@{}/postgres",
        "postgresql://plumb:a/{}@{}/postgres",
        "postgresql://plumb:%zz{}@{}/postgres",
        "postgresql:/plumb:{}@{}/postgres",
        "postgresql+psycopg://plumb:{}@{}/postgres",
        "password={} host={}",
    ],
)
def test_a_password_reaches_no_message(postgres, url):
    url = url.format("swordfish", f"127.0.0.1:{postgres.port}")
    for attempt in (
        lambda: send(url, "ada"),
        lambda: send(url, None),
        lambda: PROGRAM.call_sync("a", journal=url, script=SCRIPT),
        lambda: Journal(url, id="ada").usage(),
        lambda: Sessions(url).ids_sync(),
    ):
        with pytest.raises(SettingsError) as caught:
            attempt()
        assert "swordfish" not in "".join(traceback.format_exception(caught.value))
    assert "swordfish" not in repr(Journal(url, id="ada"))
    assert os.listdir() == []


@pytest.mark.parametrize("place", [(), ("p.plumb",), ("p.plumb", "--input", "1", "--cache")])
@pytest.mark.parametrize("url", ["u:swordfish@127.0.0.1/d", "127.0.0.1/d?password=swordfish"])
def test_nor_does_it_where_a_url_is_misplaced(place, url):
    Path("p.plumb").write_text("let main : !int -> !int = id")
    refused = harness.plumb("run", *place, f"postgresql://{url}")
    assert refused.code == 2 and "127.0.0.1" in refused.err and "swordfish" not in refused.err


@pytest.mark.parametrize("id", ["", "a\0", "a\n", "\ud800", "a" * 257, 7])
def test_an_id_is_a_line_of_text(id):
    with pytest.raises(SettingsError, match="a conversation's id is a string"):
        send("chats.db", id)
