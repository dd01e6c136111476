"""How the journals in this folder were made, with a checkout of the release (commit fc3d970):

    python -m tests.kernel.journal.released.record CHECKOUT [CASE ...]

It writes only journals that are missing. Beside each, it notes what the release makes of it.
"""

import gzip
import json
import sqlite3
import subprocess
import sys
import tempfile
import time
from contextlib import chdir, closing
from pathlib import Path

from tests.kernel.journal.released.cases import CASES

HERE = Path(__file__).resolve().parent
TICK = 0.1  # seconds
SEEDS = 8  # that must agree on a resume


def start(checkout, *args):
    argv = sys.executable, "-m", "frontend", *args
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(argv, env={"PYTHONPATH": checkout}, text=True, **pipes)


def plumb(checkout, *args, stdin="", codes=(0,)):
    with start(checkout, *args) as process:
        out, err = process.communicate(stdin)
    assert process.returncode in codes, (args, process.returncode, err)
    return out.splitlines()


def kill_when_idle(checkout, case):
    trace = Path("trace")
    with start(checkout, *case.command(TICK, case.killed_at), "--trace", trace) as process:
        process.stdin.write(case.stdin)
        process.stdin.close()
        seen = None
        while not seen or seen != trace.read_text():
            seen = trace.exists() and trace.read_text()
            time.sleep(15 * TICK)
            assert process.poll() is None, process.stderr.read()
        process.kill()
    with closing(sqlite3.connect("j")) as journal:
        journal.execute("PRAGMA wal_checkpoint(TRUNCATE)")


def resume(checkout, case, journal, seed):
    Path("j").write_bytes(journal)
    args = *case.command(1), "--seed", str(seed), "--trace", "trace"
    outputs = plumb(checkout, *args, stdin=case.stdin)
    events = map(json.loads, Path("trace").read_text().splitlines())
    return outputs, sorted(f"{e['path']} {e['input']}" for e in events if e["event"] == "call")


def record(checkout, case, ending):
    """Return a journal, and what the release makes of it."""
    if ending == "killed":
        kill_when_idle(checkout, case)
    elif ending == "stopped":
        plumb(checkout, *case.command(TICK), *case.stopped_by, stdin=case.stdin, codes=[4])
    else:
        plumb(checkout, *case.command(TICK), stdin=case.stdin)
    journal = Path("j").read_bytes()
    replayed = plumb(checkout, "replay", "j", codes=[0, 3, 4, 5])
    usage = [" ".join(row.split()[:4]) for row in plumb(checkout, "show", "j")[1:]]
    why = plumb(checkout, "show", "j", "--why", str(len(replayed)))
    first, *others = (resume(checkout, case, journal, seed) for seed in range(SEEDS))
    assert all(other == first for other in others), (first, others)
    resumed, calls = first
    return journal, {
        "replayed": replayed,
        "usage": usage,
        "why": why,
        "resumed": resumed,
        "calls": calls,
    }


def main(checkout, *names):
    checkout = str(Path(checkout).resolve())
    for name in names or CASES:
        case = CASES[name]
        for ending in ["finished", "killed", *["stopped"] * bool(case.stopped_by)]:
            if (file := HERE / f"{name}.{ending}.journal.gz").exists():
                continue
            with tempfile.TemporaryDirectory() as folder, chdir(folder):
                journal, facts = record(checkout, case, ending)
            file.write_bytes(gzip.compress(journal, mtime=0))
            lines = ",\n".join(f'  "{key}": {json.dumps(fact)}' for key, fact in facts.items())
            (HERE / f"{name}.{ending}.json").write_text(f"{{\n{lines}\n}}\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
