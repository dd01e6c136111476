"""The errors for wrong uses of the STM. Each names its remedy."""

from __future__ import annotations

from typing import Any, NoReturn

import trio


def async_body(body: Any) -> NoReturn:
    body.close()
    raise TypeError(
        "a transaction cannot be async: write it with plain `def`, and await before or after it"
    )


def ended() -> NoReturn:
    raise RuntimeError(
        "this transaction has ended: use `tx` only inside the function that received it, "
        "and call `atomically` again for a new one"
    )


def nesting() -> NoReturn:
    raise RuntimeError(
        "transactions do not nest: instead of `atomically(f)`, call `f(tx)` with the `tx` you have"
    )


def blind_retry() -> NoReturn:
    raise RuntimeError(
        "this transaction retried without reading a TVar, so nothing could wake it: "
        "read with `var.get(tx)`, not `var.value`"
    )


def outside_trio(name: str) -> NoReturn:
    raise RuntimeError(
        f"`{name}` works only in a trio task, and not under asyncio: start one with `trio.run`"
    ) from None


def other_thread() -> NoReturn:
    raise RuntimeError(
        "a transaction ran in another thread than the trio run that it shares variables with: "
        "use `trio.from_thread.run(atomically, f)`"
    )


def refuse_worker_thread() -> None:
    """Raise if this is a thread of `trio.to_thread`."""
    try:
        trio.from_thread.check_cancelled()
    except RuntimeError:
        return
    other_thread()
