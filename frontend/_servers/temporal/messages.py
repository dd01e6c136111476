"""What passes between a submitter and a worker. Temporal sees each as JSON in a byte string."""

from __future__ import annotations

import hashlib
from typing import Any, Literal

import attrs
import msgspec

from kernel._types import marked
from kernel.errors import BudgetSpent, OperatorNeeded, Reason, RunError, SettingsError
from kernel.journal import FORMAT

from ..._runtime import Header, RunSettings, Spent

PAYLOAD_BYTES = 2_000_000  # Temporal takes 2 MiB, with its own wrapping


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


def workflow_id(batch: str, number: int, value: object) -> str:
    return f"{batch}-{number + 1}-{digest(value)}"


def digest(*parts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(marked(parts), order="sorted")).hexdigest()[:20]
