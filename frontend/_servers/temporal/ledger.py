"""The workflow that keeps a batch's `Account`.

Temporal allows a workflow ten updates in flight, and any number of workers may be waiting for room.
So a request arrives as a signal, and its answer goes back as an activity, to the worker's mailbox.
"""

from __future__ import annotations

import asyncio
from collections import defaultdict
from datetime import timedelta

import attrs
from msgspec import msgpack
from temporalio import workflow
from temporalio.common import RetryPolicy, WorkflowIDConflictPolicy
from temporalio.exceptions import ActivityError, TimeoutType
from temporalio.exceptions import TimeoutError as ActivityTimeout

from kernel._doors import Account, Ask

from .connection import Connection
from .mailbox import DELIVER, Answer

KEPT = timedelta(days=366)  # at least, after the last use
_MOST_EVENTS = 4_000  # in one run of the workflow; a worker may have to replay them all
_PICKUP = timedelta(seconds=5)  # a worker that takes no answer for this long is taken for dead


@attrs.frozen
class Request:
    ask: Ask
    slot: str  # the same each time that one request is repeated, while the ask's key is new
    mailbox: str
    # Seconds that others wait for its hold, unless that is renewed. A dead worker's holds cannot be
    # left to its inputs' next attempts: those need slots, which the inputs that wait may fill.
    lease: float


@attrs.define
class Books:
    account: Account = attrs.Factory(Account)
    # When each hold's lease ends: the amounts then stay held, but nobody waits for them.
    due: dict[str, float] = attrs.Factory(dict)
    queue: dict[str, Request] = attrs.Factory(dict)  # by slot, oldest first


@workflow.defn(name="plumb.account", sandboxed=False)
class Ledger:
    @workflow.init
    def __init__(self, books: bytes) -> None:
        self._books = msgpack.decode(books, type=Books)
        self._has_news = False
        self._is_used = False
        self._undelivered: set[str] = set()  # the keys of the answers that are on their way

    @workflow.run
    async def run(self, books: bytes) -> None:
        expiry = asyncio.create_task(workflow.sleep(KEPT))
        deliveries: list[asyncio.Task[None]] = []
        while not expiry.done() and workflow.info().get_current_history_length() < _MOST_EVENTS:
            self._has_news = False
            for mailbox, answers in self._answer().items():
                deliveries.append(asyncio.create_task(self._deliver(mailbox, answers)))
            await workflow.wait_condition(lambda: self._has_news or expiry.done())
            self._is_used |= self._has_news
        await workflow.wait_condition(lambda: not self._undelivered)
        if self._is_used or self._has_news or not expiry.done():
            workflow.continue_as_new(msgpack.encode(self._books))

    def _answer(self) -> dict[str, list[Answer]]:
        """Decide each request that need not wait. Return the answers, by mailbox."""
        books, now = self._books, workflow.time()
        last_due = max(books.due.values(), default=0)
        answers: dict[str, list[Answer]] = defaultdict(list)
        for request in list(books.queue.values()):
            ask = request.ask
            books.account, grant = books.account.reserve(ask, may_wait=last_due > now)
            if grant.verdict == "wait":
                continue
            if ask.key in books.account.holds:
                books.due[ask.key] = now + request.lease
                last_due = max(last_due, now + request.lease)
            del books.queue[request.slot]
            self._undelivered.add(ask.key)
            is_call = grant.verdict == "go" and ask.max_calls is not None
            answers[request.mailbox].append(Answer(request.slot, ask.key, grant, is_call))
        return answers

    async def _deliver(self, mailbox: str, answers: list[Answer]) -> None:
        """Send answers to a worker, and take back those that are known to have reached nobody."""
        unwanted: list[str] = []
        try:
            unwanted = await workflow.execute_activity(
                DELIVER,
                msgpack.encode(answers),
                task_queue=mailbox,
                schedule_to_start_timeout=_PICKUP,
                start_to_close_timeout=2 * _PICKUP,
                retry_policy=RetryPolicy(maximum_attempts=1),
            )
        except ActivityError as error:
            cause = error.cause
            if isinstance(cause, ActivityTimeout) and cause.type == TimeoutType.SCHEDULE_TO_START:
                unwanted = [answer.key for answer in answers]
                queue = self._books.queue  # a worker that was only slow repeats its requests
                self._books.queue = {s: r for s, r in queue.items() if r.mailbox != mailbox}
        for answer in answers:
            self._undelivered.remove(answer.key)
            if answer.key in unwanted:
                self.settle(answer.key, {})
                if answer.is_call:
                    self.refund()

    @workflow.signal
    def ask(self, data: bytes) -> None:
        request = msgpack.decode(data, type=Request)
        self._books.queue[request.slot] = request
        self._has_news = True

    @workflow.signal
    def settle(self, key: str, amounts: dict[str, float]) -> None:
        self._books.account = self._books.account.settle(key, amounts)
        self._books.due.pop(key, None)
        self._has_news = True

    @workflow.signal
    def refund(self) -> None:
        self._books.account = self._books.account.refund()
        self._has_news = True

    @workflow.signal
    def renew(self, keys: list[str], lease: float) -> None:
        for key in keys:
            if key in self._books.due:
                self._books.due[key] = workflow.time() + lease
        self._has_news = True

    @workflow.signal
    def write_off(self, prefix: str) -> None:
        """Charge the holds of an input's earlier attempts in full, as their cost is unknown."""
        books = self._books
        books.queue = {s: r for s, r in books.queue.items() if not s.startswith(prefix)}
        for key, hold in books.account.holds.items():
            if key.startswith(prefix) and key not in self._undelivered:
                self.settle(key, hold)


async def open_ledger(
    connection: Connection, id: str, opening: Account, request: Request | None = None
) -> None:
    """Start the workflow with the `opening` balance, unless it is open, and send it a request."""
    await connection.client.start_workflow(
        Ledger.run,
        msgpack.encode(Books(opening)),
        id=id,
        task_queue=connection.task_queue,
        id_conflict_policy=WorkflowIDConflictPolicy.USE_EXISTING,
        start_signal=None if request is None else "ask",
        start_signal_args=[] if request is None else [msgpack.encode(request)],
    )
