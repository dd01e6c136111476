"""How the files in `data` were made, with a checkout of the release and its environment:

    PYTHONPATH=CHECKOUT:. CHECKOUT/.venv/bin/python -P -m tests.stored.record

It writes only what is missing. Beside each store, it notes what the release makes of it.
With `--present` it records the formats of its own checkout on Temporal and PostgreSQL instead.
"""

import asyncio
import gzip
import json
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, contextmanager
from pathlib import Path

import frontend
from tests.frontend.cli.harness import spawn
from tests.frontend.servers.temporal.conftest import Cluster
from tests.stored import batches, histories, test_postgres
from tests.stored.cases import CACHES, JOURNALS, SESSIONS, STORE
from tests.stored.observe import DATA, PARTS, go_on, model_server, read, take, unpack, write
from tests.support.cluster import temporal_server

RELEASE = "913a5b0"
REPEATS = 3  # that must agree on how a store goes on


@contextmanager
def folder_with(files):
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        write(files)
        yield


def kill_when_idle(step):
    write(step.files)
    trace = Path("trace")
    with spawn(*step.args, "--trace", trace) as process:
        process.stdin.write(step.stdin.encode())
        process.stdin.close()
        seen = None
        while not seen or seen != trace.read_text():
            seen = trace.exists() and trace.read_text()
            time.sleep(2)
            assert process.poll() is None, process.stderr.read()


def make(name, case):
    """Store what the case's steps leave. Return the endpoint, and what the steps did."""
    with folder_with(case.files), model_server() as server:
        steps = [kill_when_idle(s) if s.killed else take(s, server.url) for s in case.made_by]
        assert not server.refusals
        for part, suffix in PARTS.items():
            if (file := Path(STORE + part)).exists():
                (DATA / f"{name}{suffix}").write_bytes(gzip.compress(file.read_bytes(), mtime=0))
    return server.url, steps


def on_a_copy(name, case, observe, *args):
    with folder_with(case.files):
        unpack(name)
        return observe(*args)


def record(name, case):
    url, steps = make(name, case)
    if name in CACHES:
        [step] = steps
        assert step["exit"] == 0
        return {"endpoint": url, "outputs": step["outputs"], "effects": step["effects"]}
    notes = {"read": on_a_copy(name, case, read)}
    if case.then:
        first, *others = (on_a_copy(name, case, go_on, case) for _ in range(REPEATS))
        assert all(other == first for other in others), (first, others)
        notes["then"] = first
    return notes


def record_batches(file, queue):
    with folder_with(batches.FILES), temporal_server() as address:
        cluster, slow = Cluster(address, queue), "slow a b"
        with batches.working(cluster, hangs_at=slow) as server:
            for args, stdin, code in batches.ENDED:
                assert cluster.run(*args, stdin=stdin).code == code
            with cluster.submit(*batches.TWO) as submitter:
                submitter.stdin.write(batches.CANCELLED.encode())
                submitter.stdin.close()
                server.wait_until(lambda: slow in map(batches.said, server.requests))
                submitter.send_signal(signal.SIGINT)
                assert submitter.wait() == 130
            server.wait_until(lambda: server.open == 0)
            time.sleep(3)  # for the workflow to end, and the server to list it
        stored = asyncio.run(histories.fetch(cluster))
    file.write_bytes(gzip.compress(json.dumps(stored).encode(), mtime=0))


def main():
    git = "git", "-C", Path(frontend.__file__).parent, "rev-parse", "HEAD"
    assert subprocess.check_output(git, text=True).startswith(RELEASE), __doc__
    for name, case in (JOURNALS | SESSIONS | CACHES).items():
        if not (file := DATA / f"{name}.json").exists():
            notes = record(name, case)
            lines = ",\n".join(f'  "{key}": {json.dumps(note)}' for key, note in notes.items())
            file.write_text(f"{{\n{lines}\n}}\n")
    if not batches.BATCHES[2][0].exists():
        record_batches(*batches.BATCHES[2])


def record_present():
    from tests.support.postgres import PG_CTL, running_postgres

    if not test_postgres.DUMP.exists():
        with running_postgres() as postgres:
            test_postgres.fill(url := postgres.new_database())
            command = Path(PG_CTL).resolve().with_name("pg_dump"), "--inserts", "--no-owner", url
            lines = subprocess.check_output(command, text=True).splitlines(keepends=True)
        noise = "--", "\\", "SET ", "SELECT ", "\n"
        test_postgres.DUMP.write_text("".join(x for x in lines if not x.startswith(noise)))
    if not batches.BATCHES[3][0].exists():
        record_batches(*batches.BATCHES[3])


if __name__ == "__main__":
    record_present() if "--present" in sys.argv else main()
