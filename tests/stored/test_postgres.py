"""A PostgreSQL store of format 3, from a dump that is never made again."""

import pytest

import frontend
from tests.stored.observe import DATA
from tests.support.server import Server

DUMP = DATA / "postgres-3.sql"
PROGRAM = frontend.compile("""
let clerk : !string -> !string = agent { prompt: "Serve." }
let pay : !string -> !string = python { call: "shop:pay" }
let boss : !string -> !string = human { prompt: "What shall we say?" }
let main : !string -> !string = plumb(i, o) { i ; clerk ; pay ; boss ; o }
""")


def chat(store, id, server, paid):
    def pay(value):
        paid.append(value)
        return value

    options = {"provider": "openai", "model": "small", "endpoint": server.url, "max_calls": 3}
    return PROGRAM.session_sync(store, id=id, bind={"pay": pay}, **options)


def ask(chat, value):
    with pytest.raises(frontend.OperatorNeeded):
        chat.send(value)
    [question] = chat.questions()
    return question["id"]


def fill(store):
    """What the dump holds: a finished turn and a waiting one of Ada's, and one of Bob's."""
    with Server("one", "two", "three") as server:
        with chat(store, "ada", server, []) as ada:
            ada.answer(ask(ada, "a"), "first")
            ask(ada, "b")
        with chat(store, "bob", server, []) as bob:
            bob.answer(ask(bob, "c"), "third")


@pytest.fixture
def store(postgres):
    postgres.query(url := postgres.new_database(), DUMP.read_text())
    return url


def test_its_conversations_are_listed_and_replayed(store):
    assert frontend.Sessions(store).ids_sync() == ["ada", "bob"]
    assert frontend.Journal(store, id="bob").replay() == ["third"]


def test_a_waiting_turn_goes_on_with_its_history_its_effect_and_its_budget(store):
    with Server("four") as server, chat(store, "ada", server, paid := []) as ada:
        [question] = ada.questions()
        assert ada.answer(question["id"], "second") == ["second"]
        assert (question["value"], paid, server.requests) == ("two", [], [])
        ada.answer(ask(ada, "d"), "fourth")
        assert [turn.outputs for turn in ada.history()] == [["first"], ["second"], ["fourth"]]
        with pytest.raises(frontend.BudgetSpent):
            ada.send("e")
    said = [message["content"] for message in server.requests[0].body["messages"]]
    assert said == ["Serve.", "a", "one", "b", "two", "d"]


def test_it_has_the_tables_of_a_new_store(postgres, store):
    assert frontend.Sessions(new := postgres.new_database()).ids_sync() == []
    for query in (
        "SELECT table_name, column_name, data_type, is_nullable, column_default "
        "FROM information_schema.columns WHERE table_schema = 'plumb' ORDER BY 1, ordinal_position",
        "SELECT indexdef FROM pg_indexes WHERE schemaname = 'plumb' ORDER BY 1",
        "SELECT version FROM plumb.format",
    ):
        assert postgres.query(store, query) == postgres.query(new, query)
