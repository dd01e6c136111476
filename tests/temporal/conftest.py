import uuid

import attrs
import pytest

from tests.cli.harness import plumb, spawn
from tests.support.cluster import MISSING, TEMPORAL, temporal_server, worker


@attrs.frozen
class Cluster:
    """One task queue of the server."""

    address: str
    queue: str = attrs.Factory(lambda: uuid.uuid4().hex)

    @property
    def flags(self):
        return "--temporal", self.address, "--task-queue", self.queue

    def worker(self, *flags, **options):
        return worker(*self.flags, *flags, **options)

    def run(self, *args, stdin):
        return plumb("run", *args, "--each", *self.flags, stdin=stdin)

    def submit(self, *args, **streams):
        return spawn("run", *args, "--each", *self.flags, **streams)


@pytest.fixture(scope="session")
def address():
    if TEMPORAL is None:
        pytest.skip(MISSING)
    with temporal_server("--namespace", "other") as address:
        yield address


@pytest.fixture
def cluster(address):
    """A queue with no worker yet."""
    return Cluster(address)


@pytest.fixture(scope="session")
def staffed(address):
    """A queue with one worker, which allows nothing."""
    cluster = Cluster(address)
    with cluster.worker():
        yield cluster


@pytest.fixture(autouse=True)
def _in_a_fresh_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in "API_KEY", "NAMESPACE", "TLS":
        monkeypatch.delenv(f"TEMPORAL_{name}", raising=False)
