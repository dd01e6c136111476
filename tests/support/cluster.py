"""A real Temporal server on loopback, and `plumb worker` processes."""

import shutil
import socket
import subprocess
import sys
from contextlib import contextmanager

TEMPORAL = shutil.which("temporal")
MISSING = "Temporal's server is not installed: put `temporal` on the PATH (docs/distributed.md)"


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def _started(argv, ready, **options):
    """A process that has printed a line with `ready` in it."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    with subprocess.Popen([*map(str, argv)], text=True, **pipes, **options) as process:
        try:
            said = ""
            while ready not in said:
                line = process.stdout.readline()
                assert line, f"{argv[0]} ended early: {said}"
                said += line
            yield process
        finally:
            process.kill()


@contextmanager
def temporal_server(*flags):
    """Gives the address."""
    port = free_port()
    argv = TEMPORAL, "server", "start-dev", "--headless", "--ip", "127.0.0.1", "--port", port
    with _started([*argv, "--log-level", "never", *flags], "Server:", env={}):
        yield f"127.0.0.1:{port}"


def worker(*flags, key="dummy", env=None, cwd=None):
    argv = sys.executable, "-m", "frontend", "worker", *flags
    return _started(argv, "Waiting for inputs", env={"OPENAI_API_KEY": key, **(env or {})}, cwd=cwd)
