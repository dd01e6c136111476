"""The errors for wrong uses of the STM. Each names its remedy."""

from inspect import getcoroutinelocals, iscoroutinefunction
from typing import Any

import trio

ENDED = (
    "this transaction has ended: use `tx` only inside the function that received it, "
    "and call `atomically` again for a new one"
)
NESTED = "transactions do not nest: instead of `atomically(f)`, call `f(tx)` with the `tx` you have"
BLIND_RETRY = (
    "this transaction retried without reading a TVar, so nothing could wake it: "
    "read with `var.get(tx)`, not `var.value`"
)
NO_LOOP = "only a task of trio or asyncio can wait: start one with `trio.run` or `asyncio.run`"
LATE_TIMER = (
    "a timer made in a transaction would start again at each retry: "
    "call `after` before `atomically`"
)
OTHER_THREAD = (
    "a transaction ran in another thread than the event loop that it shares variables with: "
    "use `trio.from_thread.run(atomically, f)`, or `asyncio.run_coroutine_threadsafe`"
)


def refuse_async(fn: object, result: Any, tx: object) -> None:
    """`result` is a coroutine. A transaction may pass one on, but may not be one."""
    if iscoroutinefunction(fn) or any(tx is each for each in getcoroutinelocals(result).values()):
        result.close()
        raise TypeError(
            "a transaction cannot be async: write it with plain `def`, and await before or after it"
        )


def refuse_worker_thread() -> None:
    """Raise if this is a thread of `trio.to_thread`."""
    try:
        trio.from_thread.check_cancelled()
    except RuntimeError:
        return
    raise RuntimeError(OTHER_THREAD)
