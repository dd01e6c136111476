"""A write to a `TMap` should cost the same at any size. Run: python benchmarks/tmap.py"""

from __future__ import annotations

import random
import time
from collections.abc import Callable

import trio

from kernel import TMap, Tx, atomically_nowait

SMALL, LARGE = 100, 100_000
WRITES = 20_000
REPEATS = 7

Write = Callable[[Tx, TMap[int, int], int], None]


def replace(tx: Tx, map: TMap[int, int], key: int) -> None:
    map.set(tx, key, -key)


def pop_and_add(tx: Tx, map: TMap[int, int], key: int) -> None:
    map.set(tx, key, map.pop(tx, key))


def microseconds(write: Write, size: int, spread: int) -> float:
    """The least processor time of a few runs, for one transaction on one of `spread` keys."""
    map: TMap[int, int] = TMap()
    for key in range(size):
        atomically_nowait(map.set, key, key)
    rng, times = random.Random(0), []
    for _ in range(REPEATS):
        keys = rng.choices(range(0, size, size // spread), k=WRITES)
        start = time.process_time()
        for key in keys:
            atomically_nowait(write, map, key)
        times.append(time.process_time() - start)
    return min(times) / WRITES * 1e6


async def main() -> None:
    print(f"{'keys':24}{SMALL:>12,}{LARGE:>12,}{'ratio':>8}")
    for write in replace, pop_and_add:
        # Writes all over a large map also miss the processor's cache, as a dict's would.
        for label, spread in (f"{SMALL} keys", SMALL), ("any key", LARGE):
            small, large = microseconds(write, SMALL, SMALL), microseconds(write, LARGE, spread)
            name = f"{write.__name__}, {label}"
            print(f"{name:24}{small:9.2f} µs{large:9.2f} µs{large / small:8.2f}")


if __name__ == "__main__":
    trio.run(main)
