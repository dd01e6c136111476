"""What a journal says was spent: as reported, and as assumed."""

import json
import re
import threading

import pytest

import frontend
from kernel._providers import Prices
from kernel.door import Charge, Usage
from tests.frontend.cli.harness import plumb
from tests.kernel.journal.commands import ECHO, run, sql
from tests.support.server import Say, Server

RACE = """let a : !string -> !string = agent { prompt: "a", max_tokens: 100 }
let b : !string -> !string = agent { prompt: "b", max_tokens: 100 }
let main : !string -> !string = race(a, b)"""


def story(journal):
    return json.loads(re.search(r'>(\{"steps":.*?)</script>', journal.html())[1])


def test_a_loser_is_charged_as_assumed_and_a_resume_counts_it(program):
    loser_asked = threading.Event()

    def respond(request):
        if request.body["messages"][0]["content"].startswith("b"):
            loser_asked.set()
            return Say("late", mishap="hang")
        loser_asked.wait(30)
        return "won"

    with Server(respond=respond) as server:
        flags = "--provider", "openai", "--model", "m", "--endpoint", server.url
        args = "run", program(RACE), "--text", "--journal", "j", *flags
        assert plumb(*args, stdin="x\n").out == "won\n"
        usage = frontend.Journal("j").usage({"m": {"input": 1e6, "output": 2e6}})
        assumed = usage["b"].pop("assumed")
        assert usage == {
            "a": {"calls": 1, "input_tokens": 60, "output_tokens": 5, "cost": 70},
            "b": {"calls": 1, "input_tokens": 0, "output_tokens": 0, "cost": 0},
        }
        size = assumed["input_tokens"]
        assert assumed == {
            "requests": 1,
            "input_tokens": size,
            "output_tokens": 100,
            "cost": size + 200,
        }
        for limit in ("--max-calls", 2), ("--max-tokens", 65 + size + 100):
            assert plumb(*args, *limit, stdin="x\ny\n").code == 4
    assert len(server.requests) == 2
    reported, _, rest = plumb("show", "j").out.partition("assumed")
    assert re.search(r"^total +2 +60 +5 ", reported, re.MULTILINE)
    assert re.search(rf"^total +1 +{size} +100 ", rest, re.MULTILINE)
    most = [step["most"] for step in story(frontend.Journal("j"))["steps"] if "most" in step]
    assert most == [{"input_tokens": size, "output_tokens": 100, "cost": None}]


def test_the_table_and_the_page_use_the_price_of_the_endpoint_that_was_asked(program):
    program("let main : !int -> !int = agent { ... }")
    run({"main": [ECHO]}, inputs=[1])
    model, endpoint = "deepseek/deepseek-chat", "https://openrouter.ai/api/v1"
    sql(f"UPDATE charges SET model = '{model}', endpoint = '{endpoint}'")
    usage = Usage(*sql("SELECT * FROM charges")[0][3:7])
    price = Prices.load(None).cost(Charge(model, usage, False, endpoint))
    assert price not in (None, Prices.load(None).cost(Charge(model, usage, False)))
    journal = frontend.Journal("j")
    assert journal.usage()["main"]["cost"] == story(journal)["steps"][0]["cost"]
    assert journal.usage()["main"]["cost"] == pytest.approx(price)
