"""Take one sample in this process, as a profiler needs.

    python -m cProfile -s tottime -m benchmarks.speed.sample graphs.review
    python -m benchmarks.speed.sample channels.ours 100 100 16

With no arguments, it takes one for each line of its input.
"""

import sys
from importlib import import_module


def sample(name: str, *words: str) -> float:
    module, _, function = name.rpartition(".")
    measure = getattr(import_module(f"benchmarks.speed.{module}"), function)
    return float(measure(*(int(word) if word.isdigit() else word for word in words)))


if __name__ == "__main__":
    for words in [sys.argv[1:]] if sys.argv[1:] else map(str.split, sys.stdin):
        print(sample(*words), flush=True)
