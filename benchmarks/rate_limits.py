"""How much of a server's rate limit a batch uses, and whether it loses an input.

`python -m benchmarks.rate_limits` sends 200 jobs at once to a token bucket, over HTTP on loopback.
It runs in real time, and takes about six minutes.
"""

from __future__ import annotations

import math
import os
import threading
import time
from typing import Literal

import attrs
import trio

import frontend
from tests.support.server import Request, Server, Status

JOBS, TARGET = 200, 0.9
PROGRAM = 'let main : !string -> !string = agent { prompt: "Echo." }'


@attrs.define
class Bucket:
    rate: float  # requests a second
    size: int
    latency: float  # seconds for a reply
    states: Literal["seconds", "milliseconds", "nothing"]  # the unit of the wait in a 429
    accepted: list[float] = attrs.Factory(list)  # when
    refusals: int = 0
    _tokens: float = 0
    _filled: float = -math.inf
    _lock: threading.Lock = attrs.Factory(threading.Lock)

    def respond(self, request: Request) -> str | Status:
        with self._lock:
            now = time.monotonic()
            self._tokens = min(self.size, self._tokens + (now - self._filled) * self.rate)
            self._filled = now
            if self._tokens < 1:
                self.refusals += 1
                wait = (1 - self._tokens) / self.rate
                headers = {
                    "seconds": {"retry-after": str(math.ceil(wait))},
                    "milliseconds": {"retry-after-ms": str(math.ceil(wait * 1000))},
                }
                return Status(429, "slow down", headers.get(self.states, {}))
            self._tokens -= 1
            self.accepted.append(now)
        time.sleep(self.latency)
        return str(request.body["messages"][-1]["content"])

    def share(self) -> float:
        """The least time in which the bucket could accept the requests, over the time taken."""
        least = (len(self.accepted) - self.size) / self.rate
        return least / (self.accepted[-1] - self.accepted[0])


async def lost(bucket: Bucket) -> int:
    """Run the batch, and count the inputs that have no output."""
    inputs = [f"job {number}" for number in range(JOBS)]
    with Server(respond=bucket.respond) as server:
        options = {"provider": "openai", "model": "m", "endpoint": server.url, "jobs": JOBS}
        async with frontend.compile(PROGRAM).open(each=True, **options) as batch:
            async with batch.inlet:
                await batch.inlet.send_batch(inputs)
            outputs = {output async for output in batch.outlet}
    return len({*inputs} - outputs)


def main() -> None:
    os.environ["OPENAI_API_KEY"] = "dummy"
    buckets = [
        Bucket(20, 20, 0.05, "seconds"),
        Bucket(20, 20, 0.05, "milliseconds"),
        Bucket(20, 20, 0.05, "nothing"),
        Bucket(5, 5, 1, "seconds"),
        Bucket(10, 2, 0.05, "seconds"),
        Bucket(5, 1, 0.05, "seconds"),
        Bucket(1, 1, 0.01, "nothing"),
    ]
    print("| Requests a second | Bucket | Reply, s | Wait stated in | Lost | 429s | Share | |")
    print("|---|---|---|---|---|---|---|---|")
    for bucket in buckets:
        missing, share = trio.run(lost, bucket), bucket.share()
        verdict = "met" if share >= TARGET and not missing else "**missed**"
        setting = bucket.rate, bucket.size, bucket.latency, bucket.states
        cells = *setting, missing, bucket.refusals, f"{share:.1%}", verdict
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    main()
