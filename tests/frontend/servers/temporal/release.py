"""Puts on a server what the first release stored there.

`release.json` holds the payloads of its histories. To run the release itself instead, and write
that file again, set `PLUMB_RELEASE` to a checkout of commit fc3d970.
"""

import asyncio
import json
import subprocess
import sys
from base64 import b64decode, b64encode
from pathlib import Path

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.exceptions import ApplicationError
from temporalio.worker import Worker

from frontend._servers.temporal.workflow import ACTIVITY, WORKFLOW, Input, outcome_of

STORED = Path(__file__).with_name("release.json")


def run_release(checkout, cluster, batches):
    """Run each batch, given as arguments and input, and store the histories."""
    env = {"PYTHONPATH": checkout}
    with cluster.worker(env=env):
        for args, stdin in batches:
            argv = sys.executable, "-m", "frontend", "run", *args, "--each", *cluster.flags
            ended = subprocess.run([*map(str, argv)], input=stdin, text=True, env=env, timeout=60)
            assert ended.returncode in (0, 4, 5)
    histories = asyncio.run(_histories(cluster))
    STORED.write_text(
        "[\n" + ",\n".join(json.dumps(each, default=_wrap) for each in histories) + "\n]\n"
    )


def _wrap(data):
    try:
        return {"text": data.decode()}
    except UnicodeDecodeError:
        return {"base64": b64encode(data).decode()}


def _unwrap(value):
    if value.keys() == {"text"}:
        return value["text"].encode()
    return b64decode(value["base64"]) if value.keys() == {"base64"} else value


async def _histories(cluster):
    client, found = await Client.connect(cluster.address), []
    async for run in client.list_workflows(f"TaskQueue = '{cluster.queue}'"):
        steps = []
        async for event in client.get_workflow_handle(run.id).fetch_history_events():
            update = event.workflow_execution_update_accepted_event_attributes.accepted_request
            signal = event.workflow_execution_signaled_event_attributes
            failure = event.activity_task_failed_event_attributes.failure
            for name, payloads in {
                "start": event.workflow_execution_started_event_attributes.input,
                signal.signal_name: signal.input,
                "ask": update.input.args,
                "grant": event.workflow_execution_update_completed_event_attributes.outcome.success,
                "return": event.activity_task_completed_event_attributes.result,
                "fail": failure.application_failure_info.details,
            }.items():
                if payloads.payloads:
                    steps.append([name, *await client.data_converter.decode(payloads.payloads)])
        found.append({"id": run.id, "type": run.workflow_type, "steps": steps})
    return sorted(found, key=lambda history: history["id"])


@workflow.defn(name="plumb.budget", sandboxed=False)
class _OldLedger:
    @workflow.run
    async def run(self, account: bytes) -> None:
        await workflow.wait_condition(lambda: False)

    @workflow.update
    def reserve(self, ask: bytes) -> bytes:
        return _GRANTS.pop()


_GRANTS = []


async def restore(cluster):
    client, queue = await Client.connect(cluster.address), cluster.queue
    histories = {each["id"]: each for each in json.loads(STORED.read_text(), object_hook=_unwrap)}

    @activity.defn(name=ACTIVITY)
    async def attempt(ticket: bytes) -> bytes:
        id = activity.info().workflow_id
        _, *signals, (ending, outcome) = histories[id]["steps"]
        for name, *args in signals:
            await client.get_workflow_handle(id).signal(name, args=args)
        if ending == "fail":
            raise ApplicationError("stopped", outcome, non_retryable=True)
        return outcome

    async with Worker(
        client, task_queue=queue, workflows=[Input, _OldLedger], activities=[attempt]
    ):
        inputs = []
        for id, history in histories.items():
            (_, argument), *steps = history["steps"]
            handle = await client.start_workflow(history["type"], argument, id=id, task_queue=queue)
            if history["type"] == WORKFLOW:
                inputs.append(outcome_of(handle))
                continue
            asks = []
            for name, *args in steps:
                if name == "ask":
                    asks += args
                elif name == "grant":
                    _GRANTS.extend(args)
                    await handle.execute_update("reserve", asks.pop(0))
                else:
                    await handle.signal(name, args=args)
        await asyncio.gather(*inputs)
