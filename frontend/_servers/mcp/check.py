"""Checking a client's source, in a process of its own.

A thread would hold the interpreter's lock against other calls, and could not be stopped when the
client cancels.
"""

from __future__ import annotations

import subprocess
import sys

import msgspec

from kernel._types import BOOL, INT, STRING, Field, Json, List, Record
from kernel.errors import RunError

from ..._compiler import CompileError, Files, as_json, compile_graph

_NAME = "<source>"
_SECONDS = 60
_MOST_SHOWN = 50

_DIAGNOSTIC = Record(
    tuple(
        Field(name, INT if name in ("line", "column") else STRING)
        for name in ("file", "line", "column", "severity", "code", "message", "hint")
    )
)
INPUT = Record((Field("source", STRING),))
OUTPUT = Record((Field("compiles", BOOL), Field("diagnostics", List(_DIAGNOSTIC))))


async def check_in_subprocess(source: str) -> tuple[str, Json]:
    """Return the verdict, as text and as a value of the type `OUTPUT`."""
    import trio  # the child has no use for it

    # With -P, a folder named `frontend` or `kernel` where the server runs is not imported.
    argv = [sys.executable, "-P", "-m", __name__]
    try:
        with trio.fail_after(_SECONDS):
            child = await trio.run_process(argv, stdin=source.encode(), capture_stdout=True)
    except trio.TooSlowError:
        raise RunError(f"the check passed its limit of {_SECONDS} s: send less at once") from None
    except (OSError, subprocess.CalledProcessError) as error:
        raise RunError(f"the check could not be made: {error}") from None
    text, data = msgspec.json.decode(child.stdout)
    return text, data


def _verdict(source: str) -> tuple[str, Json]:
    try:
        (_, found), compiles = compile_graph(Files.sealed({_NAME: source}), _NAME), True
    except CompileError as error:
        found, compiles = error.diagnostics, False
    shown = found[:_MOST_SHOWN]
    texts = [f"The program {'compiles' if compiles else 'does not compile'}."]
    texts += [diagnostic.render() for diagnostic in shown]
    if shown != found:
        texts.append(f"These are the first {len(shown)} of {len(found)} diagnostics.")
    return "\n\n".join(texts), {"compiles": compiles, "diagnostics": [*map(as_json, shown)]}


if __name__ == "__main__":
    verdict = _verdict(sys.stdin.buffer.read().decode("utf-8-sig"))
    sys.stdout.buffer.write(msgspec.json.encode(verdict))
