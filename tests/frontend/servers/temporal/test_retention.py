"""A question stays open when the server deletes the closed workflow that asked it."""

import asyncio
import subprocess
from pathlib import Path

import pytest
from temporalio.client import Client

from frontend._servers.temporal.connection import Connection
from tests.frontend.cli.harness import plumb
from tests.support.cluster import TEMPORAL

from .conftest import Cluster

TWO_QUESTIONS = """
let draft  : !int -> !int = agent { prompt: "Guess.", provider: "random" }
let first  : !int -> !int = human { prompt: "How much?" }
let second : !int -> !bool = human { prompt: "Are you sure?" }
let main : !int -> !bool = plumb(input, output) { input ; draft ; first ; second ; output }
"""


@pytest.fixture
def cluster(address, monkeypatch, _in_a_fresh_folder):
    """A queue in a namespace whose retention is two seconds."""
    create = "operator", "namespace", "create", "--namespace", "short", "--retention", "2s"
    subprocess.run([TEMPORAL, *create, "--address", address], env={"HOME": "."}, check=True)
    monkeypatch.setenv("TEMPORAL_NAMESPACE", "short")
    return Cluster(address)


async def until_deleted(address, id):
    client = await Client.connect(address, namespace="short")
    while await Connection(client, "").latest(id):  # the server offers nothing to wait on
        await asyncio.sleep(0.1)


async def has_copy(address, id):
    client = await Client.connect(address, namespace="short")
    return await Connection(client, "").open_run(id + "-waiting") is not None


def test_questions_answers_and_replies_outlive_their_workflows(cluster):
    def listed(prompt):
        listings = (plumb("answer", *cluster.flags).values for _ in range(1000))
        return next(q for listing in listings for q in listing if q["question"] == prompt)

    Path("p.plumb").write_text(TWO_QUESTIONS)
    args = "p.plumb", "--max-calls", 1  # so a second draft would end the batch with exit 4
    with cluster.worker("--namespace", "short"):
        assert cluster.run(*args, stdin="1\n").code == 5
        first = listed("How much?")
        id = first["id"].partition(":")[0]
        asyncio.run(until_deleted(cluster.address, id))
        assert listed("How much?") == first
        assert plumb("answer", *cluster.flags, first["id"], "70").code == 0

        second = listed("Are you sure?")
        assert second["value"] == 70
        asyncio.run(until_deleted(cluster.address, id))
        assert cluster.run(*args, stdin="1\n").code == 5
        assert plumb("answer", *cluster.flags, second["id"], "yes").code == 0
        whole = cluster.run(*args, stdin="1\n")
    assert (whole.code, whole.values) == (0, [True])
    assert not asyncio.run(has_copy(cluster.address, id))
