"""Finds the accounts of earlier formats, which are read from their workflows' histories.

Format 1 names an account after its batch's first input, and its balance must be carried over.
Format 2 has today's ledgers, and one more workflow, which lists the accounts of all batches that
begin with the same input.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import attrs
from msgspec import msgpack
from temporalio.client import Client, WorkflowHandle

from kernel._doors import Account, Amounts

from .budget import open_ledger
from .connection import Connection

_OLD = "-budget"  # after the ID of the first input's workflow
_LIST = "-batches"  # after the same
_CARRIED = "-carried"  # after the ID of the old account


@attrs.frozen
class _Listed:
    count: int  # of inputs
    digests: dict[int, int]  # by length: of all the inputs, and of a few shorter beginnings
    account: str
    exact: bool = False  # a longer batch has continued this one, so no other can

    def fits(self, digests: Sequence[int], is_whole: bool) -> bool:
        count = len(digests) - 1
        if (is_whole and count < self.count) or (self.exact and count > self.count):
            return False
        return all(digests[n] == known for n, known in self.digests.items() if n <= count)


async def stored_account(
    connection: Connection, first: str, digests: Sequence[int], is_whole: bool
) -> str | None:
    """Return the name of a batch's account, if it has one of an earlier format.

    `first` is the ID of its first input's workflow. `digests` are of its first 0, 1, 2... inputs.
    """
    old = first + _OLD
    if await connection.open_run(old) or await connection.open_run(old + _CARRIED):
        return old
    if (run := await connection.open_run(first + _LIST)) is None:
        return None
    async for event in run.fetch_history_events():
        started = event.workflow_execution_started_event_attributes.input
        swapped = event.workflow_execution_update_completed_event_attributes.outcome.success
        if payloads := started.payloads or swapped.payloads:
            (data,) = await connection.client.data_converter.decode(payloads)
    fitting = [b for b in msgpack.decode(data, type=list[_Listed]) if b.fits(digests, is_whole)]
    return max(fitting, key=lambda batch: batch.count).account if fitting else None


async def ledger_of(connection: Connection, account: str) -> str:
    """Return the ID of the ledger that keeps an account, which is carried over if it is old."""
    if not account.endswith(_OLD):
        return account
    ledger = account + _CARRIED
    if run := await connection.open_run(account):
        await open_ledger(connection, ledger, await _balance(connection.client, run))
        await connection.terminate(account, f"carried over to {ledger}")
    return ledger


async def _balance(client: Client, run: WorkflowHandle[Any, Any]) -> Account:
    """Add up an old account. Holds that were never settled are charged in full."""
    decode, account = client.data_converter.decode, Account()
    holds: dict[tuple[str, ...], Amounts] = {}
    asks: dict[str, Any] = {}  # by the ID of the update
    async for event in run.fetch_history_events():
        if event.HasField("workflow_execution_started_event_attributes"):
            (data,) = await decode(event.workflow_execution_started_event_attributes.input.payloads)
            opening = msgpack.decode(data)
            account = account.charge(opening["calls"], opening["spent"])
            holds = {key: hold["amounts"] for key, hold in opening["holds"].items()}
        elif event.HasField("workflow_execution_update_accepted_event_attributes"):
            request = event.workflow_execution_update_accepted_event_attributes.accepted_request
            (data,) = await decode(request.input.args.payloads)
            asks[request.meta.update_id] = msgpack.decode(data)
        elif event.HasField("workflow_execution_update_completed_event_attributes"):
            completed = event.workflow_execution_update_completed_event_attributes
            ask = asks.pop(completed.meta.update_id)
            for data in await decode(completed.outcome.success.payloads):
                if (grant := msgpack.decode(data))["verdict"] == "go":
                    account = account.charge(1, {})
                    holds[tuple(ask["key"])] = {
                        flag: claim["fixed"] + claim["per_token"] * grant["length"]
                        for flag, (_, claim) in ask["meters"].items()
                    }
        elif (signal := event.workflow_execution_signaled_event_attributes).signal_name == "settle":
            *key, amounts = await decode(signal.input.payloads)
            if holds.pop(tuple(key), None) is not None:
                account = account.charge(0, amounts)
    for amounts in holds.values():
        account = account.charge(0, amounts)
    return account
