"""Running `plumb`, in this process or in one of its own."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout

import attrs
import pytest

from frontend.cli import main


@attrs.frozen
class Result:
    code: int
    out: str
    err: str

    @property
    def values(self):
        return [json.loads(line) for line in self.out.split("\n")[:-1]]


def plumb(*args, stdin=b""):
    """Run the command in this process, with files as its three streams and no key."""
    with ExitStack() as stack:
        patch = stack.enter_context(pytest.MonkeyPatch.context())
        for name in [n for n in os.environ if n.startswith(("ANTHROPIC_", "OPENAI_", "PLUMB_"))]:
            patch.delenv(name)
        patch.setattr(sys, "path", [*sys.path])
        files = [stack.enter_context(tempfile.TemporaryFile(buffering=0)) for _ in range(3)]
        files[0].write(stdin.encode() if isinstance(stdin, str) else stdin)
        files[0].seek(0)
        for descriptor, file in enumerate(files):
            saved = os.dup(descriptor)
            stack.callback(os.close, saved)
            stack.callback(os.dup2, saved, descriptor)
            os.dup2(file.fileno(), descriptor)
        for descriptor, redirect in (1, redirect_stdout), (2, redirect_stderr):
            stream = open(descriptor, "w", 1, "utf-8", "backslashreplace", closefd=False)  # noqa: SIM115
            stack.enter_context(redirect(stack.enter_context(stream)))
        with pytest.raises(SystemExit) as ending:
            main([*map(str, args)])
        for file in files:
            file.seek(0)
        return Result(ending.value.code, files[1].read().decode(), files[2].read().decode())


@contextmanager
def spawn(*args, **streams):
    """Start the command as a process, with pipes unless told otherwise, and a dummy key."""
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE) | streams
    argv = [sys.executable, "-m", "frontend", *map(str, args)]
    with subprocess.Popen(argv, bufsize=0, env={"OPENAI_API_KEY": "dummy"}, **streams) as process:
        try:
            yield process
        finally:
            process.kill()
