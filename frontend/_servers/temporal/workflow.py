"""One input's workflow, and what it is given and gives: each is JSON in a byte string."""

from __future__ import annotations

import hashlib
from datetime import timedelta
from typing import Any, Literal

import attrs
import msgspec
from temporalio import workflow
from temporalio.client import WorkflowFailureError, WorkflowHandle
from temporalio.common import RetryPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import ApplicationError, CancelledError, WorkflowAlreadyStartedError

from kernel._types import marked
from kernel.errors import BudgetSpent, OperatorNeeded, Reason, RunError, SettingsError
from kernel.journal import FORMAT

from ..._runtime import Header, RunSettings, Spent
from .connection import Connection

WORKFLOW, WAITING, ACTIVITY = "plumb.input", "plumb.waiting", "plumb.attempt"
PAYLOAD_BYTES = 2_000_000  # Temporal takes 2 MiB, with its own wrapping
_ATTEMPTS = 20  # so that an input which kills its worker does not go round for ever


@attrs.frozen
class Job:
    """The program and settings of a batch: all that its outputs depend on, except the inputs."""

    header: Header
    provider: str | None
    model: str | None
    endpoint: str | None
    script: dict[str, Any] | None
    format: int = FORMAT

    @property
    def settings(self) -> RunSettings:
        return RunSettings(
            provider=self.provider,
            model=self.model,
            endpoint=self.endpoint,
            script=self.script,
            overlap=self.header.overlap,
            each=True,
        )

    @property
    def identity(self) -> Job:
        """The job, in a form that is the same in every folder and every release."""
        files: dict[str, Any] = self.header._texts()
        if choices := self.header.files.get("choices"):
            files = {"texts": files, "choices": choices}
        header = attrs.evolve(self.header, name="", files=files)
        return attrs.evolve(self, header=header, format=1)


@attrs.frozen
class Limits:
    ledger: str  # the name of the batch's account
    max_calls: int | None
    max_tokens: int | None
    max_cost: float | None
    prices: dict[str, Any] | None


@attrs.frozen
class Ticket:
    """One input, as its workflow is given it."""

    job: Job
    number: int
    line: int
    value: Any
    limits: Limits | None
    previous: str | None = None  # an unfinished run of this workflow, which this one resumes
    answer: tuple[int, str] | None = None  # to a question of that run: its id, and JSON
    files: dict[str, bytes] = attrs.Factory(dict)  # the content for each hash in `value`


@attrs.frozen
class Outcome:
    ending: Literal["done", "failed", "waiting", "spent", "refused"]
    outputs: list[Any] = attrs.Factory(list)
    message: str = ""
    reason: Reason = "error"
    warnings: list[str] = attrs.Factory(list)
    spent: Spent = attrs.Factory(Spent)

    @classmethod
    def of(cls, error: RunError) -> Outcome:
        if isinstance(error, OperatorNeeded):
            return cls("waiting", error.outputs, str(error))
        ending: Literal["spent", "failed"] = "spent" if isinstance(error, BudgetSpent) else "failed"
        return cls(ending, error.outputs, str(error), error.reason)

    def unwrap(self) -> list[Any]:
        if self.ending == "done":
            return self.outputs
        if self.ending == "refused":
            raise SettingsError(f"a worker refuses this batch: {self.message}")
        kind = {"waiting": OperatorNeeded, "spent": BudgetSpent}.get(self.ending, RunError)
        error = kind(self.message, self.reason)
        error.outputs = self.outputs
        raise error


def pack(message: object, what: str) -> bytes:
    if len(data := msgspec.json.encode(message)) > PAYLOAD_BYTES:
        raise RunError(
            f"{what} come to {len(data):,} bytes, and Temporal carries {PAYLOAD_BYTES:,}: "
            "make them smaller, or use --journal in place of --temporal"
        )
    return data


def digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(marked(parts), order="sorted")).hexdigest()[:20]


class _Keeper:
    @workflow.signal
    def record(self, attempt: int, part: bytes, is_last: bool) -> None:
        """Do nothing: the signal is sent only to be stored in the history."""


@workflow.defn(name=WORKFLOW, sandboxed=False)
class Input(_Keeper):
    @workflow.run
    async def run(self, ticket: bytes) -> bytes:
        outcome: bytes = await workflow.execute_activity(
            ACTIVITY,
            ticket,
            start_to_close_timeout=timedelta(days=365),
            heartbeat_timeout=timedelta(seconds=10),
            retry_policy=RetryPolicy(
                maximum_attempts=_ATTEMPTS, maximum_interval=timedelta(seconds=30)
            ),
            # The history must stay open for the attempt's last records.
            cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
        )
        return outcome


@workflow.defn(name=WAITING, sandboxed=False)
class Waiting(_Keeper):
    """Stays open with a copy of a waiting input's record, as the server deletes closed runs."""

    @workflow.run
    async def run(self, ticket: bytes) -> None:
        await workflow.wait_condition(lambda: False)


async def start(connection: Connection, id: str, ticket: Ticket) -> tuple[str | None, bool]:
    """Start the workflow. Return its latest run, and whether this call started that."""
    policy = WorkflowIDReusePolicy
    reuse = policy.ALLOW_DUPLICATE_FAILED_ONLY if ticket.previous else policy.REJECT_DUPLICATE
    data = pack(ticket, "the program and this input")
    try:
        handle = await connection.client.start_workflow(
            Input.run, data, id=id, task_queue=connection.task_queue, id_reuse_policy=reuse
        )
    except WorkflowAlreadyStartedError as known:
        return known.run_id, False
    return handle.result_run_id, True


async def outcome_of(handle: WorkflowHandle[Any, Any]) -> Outcome:
    try:
        return msgspec.json.decode(await handle.result(), type=Outcome)
    except WorkflowFailureError as failure:
        cause: BaseException = failure
        while cause.__cause__ is not None and not isinstance(cause, ApplicationError):
            cause = cause.__cause__
    if isinstance(cause, ApplicationError) and cause.details:
        return msgspec.json.decode(cause.details[0], type=Outcome)
    how = "was cancelled" if isinstance(cause, CancelledError) else f"has failed: {cause}"
    return Outcome("failed", message=f"the workflow {handle.id} {how}")
