"""How checking scales, and how soon it refuses a program that is too large.

    python benchmarks/checking.py [SHAPE ...]

Times are CPU seconds for `frontend.compile`, the least of several runs. Exits 1 on a miss.
"""

from __future__ import annotations

import gc
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import frontend

RUNS = 5
MAX_RATIO = 12
MAX_REFUSAL_SECONDS = 2
MEMORY_CAP = 1 << 30


def program(chains: str, lets: str = "") -> str:
    return f"{lets}\nlet main : !int -> !int = plumb(input, output) {{\n{chains}\n}}"


def repeated(nodes: int, size: int, piece: str) -> str:
    """A piece that makes `size` nodes, numbered by `{n}`, as often as makes `nodes` in all."""
    return "".join(piece.format(n=n, next=n + 1) for n in range(nodes // size))


def chain(nodes: int, size: int, piece: str, lets: str = "") -> str:
    return program(f"input ; {repeated(nodes, size, piece)} output", repeated(nodes, size, lets))


def ring(nodes: int) -> str:
    lets = repeated(nodes + 2, 2, "let a{n} : !int -> !int = agent {{ ... }}\n")
    wires = repeated(nodes, 2, "a{n} ; buffer(single) ; a{next}\n")
    return program(f"input ; a0 ; output\n{wires} a{nodes // 2} ; buffer(single) ; a0", lets)


SHAPES: dict[str, Callable[[int], str]] = {
    "ids": lambda nodes: chain(nodes, 1, "id ;\n"),
    "maps": lambda nodes: chain(nodes, 1, "map(. + {n}) ;\n"),
    "agents": lambda nodes: chain(nodes, 1, "a{n} ;\n", "let a{n} : !int -> !int = agent {{}}\n"),
    "splits": lambda nodes: chain(nodes, 3, "(filter(. < {n}) * filter(. >= {n})) ; merge ;\n"),
    "gaps": lambda nodes: chain(nodes, 3, "(filter(. < {n}) * filter(. > {n})) ; merge ;\n"),
    "joins": lambda nodes: chain(nodes, 4, "(id * filter(. > {n})) ; barrier ; map(.[0]) ;\n"),
    "fan": lambda nodes: program(repeated(nodes, 1, "input ; filter(. = {n}) ; output\n")),
    "subgraphs": lambda nodes: chain(
        nodes, 3, "p{n} ;\n", "let p{n} : !int -> !int = plumb(i, o) {{ i ; id ; o }}\n"
    ),
    "ring": ring,
}

_FIRST = "let p0 : !int -> !int = id\n"
REFUSED = {
    "doubling": program(
        "input ; p45 ; output",
        _FIRST
        + repeated(45, 1, "let q{n} : !int -> !int = plumb(i, o) {{ i ; p{n} ; o }}\n")
        + repeated(45, 1, "let p{next} : !int -> !int = plumb(i, o) {{ i ; p{n} ; q{n} ; o }}\n"),
    ),
    "doubling races": program(
        "input ; p60 ; output",
        _FIRST + repeated(60, 1, "let p{next} : !int -> !int = race(p{n}, p{n})\n"),
    ),
    "nested instances": program(
        "input ; p1000 ; output",
        _FIRST + repeated(1000, 1, "let p{next} : !int -> !int = plumb(i, o) {{ i ; p{n} ; o }}\n"),
    ),
    "nested parentheses": program(f"input ; map({'(' * 10**6}1{')' * 10**6}) ; output"),
}


def seconds_to_check(source: str) -> float:
    gc.collect()
    start = time.process_time()
    frontend.compile(source)
    return time.process_time() - start


def scales(name: str) -> bool:
    sources = SHAPES[name](1_000), SHAPES[name](10_000)
    runs = [[seconds_to_check(source) for source in sources] for _ in range(RUNS)]
    small, large = (min(run[size] for run in runs) for size in (0, 1))
    print(f"{name:20} 1,000: {small:.3f} s   10,000: {large:.3f} s   {large / small:.1f}×")
    return large <= MAX_RATIO * small


def is_refused(name: str) -> bool:
    """Times the whole command, start-up included."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "p.plumb")
        path.write_text(REFUSED[name], "utf-8")
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        done = subprocess.run(
            [sys.executable, "-m", "frontend", "check", path],
            capture_output=True,
            preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP)),
        )
    seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    refused = done.returncode == 1 and b"error[limit]" in done.stderr
    print(f"{name:20} {'refused' if refused else 'NOT REFUSED'} in {seconds:.2f} s")
    return refused and seconds <= MAX_REFUSAL_SECONDS


def main(names: list[str]) -> int:
    names = names or [*SHAPES, *REFUSED]
    missed = [name for name in names if not (scales if name in SHAPES else is_refused)(name)]
    if missed:
        print(f"missed: {', '.join(missed)}")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
