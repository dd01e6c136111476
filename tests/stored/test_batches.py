"""Batches that formats 2 and 3 left on a Temporal server go on, and pay for nothing twice."""

import asyncio
import gzip
import json

import pytest

from tests.frontend.cli.harness import plumb
from tests.frontend.servers.temporal.conftest import Cluster, _in_a_fresh_folder, address
from tests.stored.batches import ASK, BATCHES, CANCELLED, FILES, TWO, said, working
from tests.stored.histories import restore
from tests.stored.observe import write

__all__ = ["_in_a_fresh_folder", "address"]


@pytest.fixture(scope="module", params=BATCHES)
def stored(address, request):
    file, queue = BATCHES[request.param]
    cluster = Cluster(address, queue)
    asyncio.run(restore(cluster, json.loads(gzip.decompress(file.read_bytes()))))
    with working(cluster) as server:
        yield cluster, server


@pytest.fixture
def run(stored, _in_a_fresh_folder):
    """Runs a batch, and gives its exit code, its outputs, and the test's model calls so far."""
    cluster, server = stored
    write(FILES)
    server.requests.clear()

    def run(*args, stdin):
        result = cluster.run(*args, stdin=stdin)
        return result.code, result.out.splitlines(), [*map(said, server.requests)]

    return run


def answer(cluster, value, text):
    listings = (plumb("answer", *cluster.flags).values for _ in range(100))  # the list can lag
    id = next(q["id"] for listing in listings for q in listing if q["value"] == value)
    assert plumb("answer", *cluster.flags, id, text).code == 0


def test_a_finished_batch_gives_its_outputs_with_no_call(run):
    assert run(*TWO, stdin="done\ntoo\n") == (0, ["done a b", "too a b"], [])


@pytest.mark.parametrize(
    ("name", "first", "second"), [(("--batch", "named"), "one", "two"), ((), "three", "four")]
)
def test_the_calls_of_a_stopped_batch_are_still_counted(run, name, first, second):
    stdin, outputs = f"{first}\n{second}\n", [f"{first} a b", f"{second} a b"]
    assert run(*TWO, *name, "--max-calls", 3, stdin=stdin) == (4, outputs[:1], [])
    assert run(*TWO, *name, "--max-calls", 4, stdin=stdin) == (0, outputs, outputs[1:])


def test_a_cancelled_batch_makes_only_the_call_that_was_under_way(run):
    assert run(*TWO, stdin=CANCELLED) == (0, ["quick a b", "slow a b"], ["slow a b"])


def test_a_waiting_input_takes_its_answer(stored, run):
    answer(stored[0], "free a", "yes")
    assert run(*ASK, stdin="free\n") == (0, ["yes b"], ["yes b"])


def test_a_waiting_input_keeps_its_reply_and_its_account(stored, run):
    answer(stored[0], "paid a", "no")
    paid = *ASK, "--batch", "paid", "--max-calls"
    assert run(*paid, 1, stdin="paid\n") == (4, [], [])
    assert run(*paid, 2, stdin="paid\n") == (0, ["no b"], ["no b"])
