"""A batch's budget: the local one on each worker, with its `Account` in a workflow, the ledger.

Temporal allows a workflow ten updates in flight, and any number of workers may be waiting for room.
So a request arrives as a signal, and its answer goes back as an activity, to the worker's mailbox.
"""

from __future__ import annotations

import asyncio
import uuid
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import partial
from itertools import count

import attrs
import trio
from msgspec import msgpack
from temporalio import activity, workflow
from temporalio.common import RetryPolicy, WorkflowIDConflictPolicy
from temporalio.exceptions import ActivityError, TimeoutType
from temporalio.exceptions import TimeoutError as ActivityTimeout
from temporalio.service import RPCError

from kernel._doors import Account, Amounts, Ask, Budget, Grant
from kernel._providers import Prices
from kernel.door import Door, Site

from ..._loops import Job
from .connection import GRACE_SECONDS, Connection, on_loop
from .workflow import Limits

_DELIVER = "plumb.deliver"
_KEPT = timedelta(days=366)  # at least, after the last use
_MOST_EVENTS = 4_000  # in one run of the workflow; a worker may have to replay them all
_PICKUP = timedelta(seconds=5)  # a worker that takes no answer for this long is taken for dead
_LEASE = 45.0  # seconds. Holds are renewed, and waiting requests repeated, three times as often
_MOST_WAITING = 8  # of one attempt's requests at the ledger, whose state must fit in a payload


@attrs.frozen
class Answer:
    slot: str
    key: str  # of the ask, and so of its hold
    grant: Grant
    is_call: bool  # whether the account has counted it as a call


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
        expiry = asyncio.create_task(workflow.sleep(_KEPT))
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
                _DELIVER,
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


@attrs.define
class _Slot:
    answer: Answer | None = None
    filled: trio.Event = attrs.Factory(trio.Event)


class Mailbox:
    """Where a worker receives the ledgers' answers: an activity, on a task queue of its own."""

    def __init__(self) -> None:
        self.task_queue = f"plumb-mailbox-{uuid.uuid4().hex}"
        self.slots: dict[str, _Slot] = {}  # each takes the first answer that comes for it
        self._token = trio.lowlevel.current_trio_token()

    @activity.defn(name=_DELIVER)
    async def deliver(self, data: bytes) -> list[str]:
        """Return the keys of the answers that nobody expects any longer."""
        job = Job(partial(self._hand_out, msgpack.decode(data, type=list[Answer])))
        job.start(self._token)
        return await asyncio.wrap_future(job.result)

    async def _hand_out(self, answers: list[Answer]) -> list[str]:
        unwanted = []
        for answer in answers:
            if (slot := self.slots.pop(answer.slot, None)) is None:
                unwanted.append(answer.key)
            else:
                slot.answer = answer
                slot.filled.set()
        return unwanted


class SharedBudget(Budget):
    """The door of one `attempt` at an input: the ID of its workflow, its run and its number."""

    def __init__(
        self, inner: Door, limits: Limits, connection: Connection, mailbox: Mailbox, attempt: str
    ) -> None:
        calls, tokens, cost = limits.max_calls, limits.max_tokens, limits.max_cost
        super().__init__(inner, calls, tokens, cost, Prices.load(limits.prices))
        self._connection = connection
        self._mailbox = mailbox
        self._ledger = limits.ledger
        self._attempt = attempt
        self._waiting = trio.Semaphore(_MOST_WAITING)
        self._holds: dict[str, str] = {}  # the ledger's key, by this budget's

    async def write_off(self, id: str) -> None:
        await self._tell(Ledger.write_off, f"{id} ")

    async def keep_renewing(self) -> None:
        while True:
            await trio.sleep(_LEASE / 3)
            if self._holds:
                await self._tell(Ledger.renew, list(self._holds.values()), _LEASE)

    async def _reserve(self, site: Site, ask: Ask) -> Grant:
        if ask.max_calls is None and not ask.claims:
            return Grant("go", ask.wanted)
        name = f"{self._attempt} {ask.key}"
        slot = self._mailbox.slots[name] = _Slot()
        try:
            async with self._waiting:
                answer = await self._ask(name, ask, slot)
        except BaseException:
            self._mailbox.slots.pop(name, None)  # the ledger itself takes back a later answer
            if slot.answer is not None:
                await self._tell_surely(Ledger.settle, slot.answer.key, {})
                if slot.answer.is_call:
                    await self._refund(site)
            raise
        if answer.grant.verdict == "go" and ask.claims:
            self._holds[ask.key] = answer.key
        return answer.grant

    async def _settle(self, site: Site, key: str, amounts: Amounts) -> None:
        if (held := self._holds.pop(key, None)) is not None:
            await self._tell_surely(Ledger.settle, held, amounts)

    async def _refund(self, site: Site) -> None:
        await self._tell_surely(Ledger.refund)

    async def _ask(self, name: str, ask: Ask, slot: _Slot) -> Answer:
        """Repeating a request shows that its worker lives, and has the ledger check the leases."""
        repeats = count()
        while slot.answer is None:
            keyed = attrs.evolve(ask, key=f"{name} {next(repeats)}")
            request = Request(keyed, name, self._mailbox.task_queue, _LEASE)
            await on_loop(open_ledger, self._connection, self._ledger, Account(), request)
            with trio.move_on_after(_LEASE / 3):
                await slot.filled.wait()
        return slot.answer

    async def _tell_surely(self, signal: Callable[..., None], *args: object) -> None:
        with trio.move_on_after(GRACE_SECONDS, shield=True):
            await self._tell(signal, *args)

    async def _tell(self, signal: Callable[..., None], *args: object) -> None:
        """A signal that is refused loses nothing: what it would have released stays counted."""
        with suppress(RPCError):
            await on_loop(lambda: self._connection.workflow(self._ledger).signal(signal, args=args))
