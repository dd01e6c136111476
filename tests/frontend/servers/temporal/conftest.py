import uuid
from contextlib import asynccontextmanager

import attrs
import pytest
import trio

from frontend._runtime import TemporalTarget
from tests.frontend.cli.harness import plumb, spawn
from tests.support.cluster import MISSING, TEMPORAL, temporal_server, worker

SHORT_RETENTION_ALLOWED = (
    'system.namespaceMinRetentionLocal="1s"',
    'history.retentionTimerJitterDuration="1ms"',
    'system.namespaceCacheRefreshInterval="500ms"',
)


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

    @asynccontextmanager
    async def working(self, slots=4):
        """Run a worker in this process. Gives the options that reach it."""
        from frontend._servers.temporal import Permits, serve

        place = TemporalTarget(self.address, task_queue=self.queue)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(serve, place, Permits.of([], [], []), slots, 16, lambda: None)
            yield {"each": True, "temporal": self.address, "task_queue": self.queue}
            nursery.cancel_scope.cancel()

    def run(self, *args, stdin):
        return plumb("run", *args, "--each", *self.flags, stdin=stdin)

    def submit(self, *args, **streams):
        return spawn("run", *args, "--each", *self.flags, **streams)


@pytest.fixture(scope="session")
def address():
    if TEMPORAL is None:
        pytest.skip(MISSING)
    settings = (f"--dynamic-config-value={setting}" for setting in SHORT_RETENTION_ALLOWED)
    with temporal_server("--namespace", "other", *settings) as address:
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
