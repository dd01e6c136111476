"""Copying workflows from one Temporal server to another.

`restore` plays the parts of the client and the worker, event by event. So the server gets the
histories that were stored, and none of today's code has a hand in them.
"""

import uuid

from google.protobuf.json_format import MessageToDict, ParseDict
from temporalio.api.command.v1 import Command
from temporalio.api.history.v1 import History
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client

COMMANDS = {  # by the event that each causes
    "activity_task_scheduled": "schedule_activity_task",
    "activity_task_cancel_requested": "request_cancel_activity_task",
    "timer_started": "start_timer",
    "workflow_execution_completed": "complete_workflow_execution",
    "workflow_execution_failed": "fail_workflow_execution",
    "workflow_execution_canceled": "cancel_workflow_execution",
}
LIST = "plumb.batches"  # its history is of updates, so it goes on from the state that they left


async def fetch(cluster):
    """The history of each workflow on the task queue, as JSON, by ID."""
    client, found = await Client.connect(cluster.address), {}
    async for run in client.list_workflows(f"TaskQueue = '{cluster.queue}'"):
        assert run.id not in found
        history = await client.get_workflow_handle(run.id).fetch_history()
        found[run.id] = MessageToDict(History(events=history.events))
    return found


async def restore(cluster, stored):
    client, lists = await Client.connect(cluster.address), []
    for id, history in stored.items():
        events = _events(ParseDict(history, History(), ignore_unknown_fields=True))
        if events[0][1].workflow_type.name == LIST:
            lists.append((id, events))
            continue
        await _play(client, id, events)
        copy = _events(await client.get_workflow_handle(id).fetch_history())
        assert _kinds(copy) == _kinds(events)
    for id, events in lists:  # last, as their first tasks stay on the queue
        *_, last = (e for kind, e in events if kind == "workflow_execution_update_completed")
        [state] = await client.data_converter.decode(last.outcome.success.payloads)
        await client.start_workflow(LIST, state, id=id, task_queue=cluster.queue)


def _events(history):
    fields = [(event, event.WhichOneof("attributes")) for event in history.events]
    return [(name.removesuffix("_event_attributes"), getattr(e, name)) for e, name in fields]


def _kinds(events):
    return [kind for kind, _ in events if not kind.startswith("workflow_task")]


def _like(event, message):
    """Fill a request or a command with the fields that it shares with its event."""
    fields = MessageToDict(event)
    fields.pop("workerVersion", None)
    return ParseDict(fields, message, ignore_unknown_fields=True)


def _commands(events):
    """The commands that caused the first of these events."""
    for kind, event in events:
        if kind not in COMMANDS:
            return
        command = Command(command_type=f"COMMAND_TYPE_{COMMANDS[kind].upper()}")
        _like(event, getattr(command, f"{COMMANDS[kind]}_command_attributes")).SetInParent()
        yield command


async def _play(client, id, events):
    service, handle = client.workflow_service, client.get_workflow_handle(id)
    here = {"namespace": client.namespace}
    queue, activities = events[0][1].task_queue, {}
    for number, (kind, event) in enumerate(events, 1):
        match kind:
            case "workflow_execution_started":
                start = api.StartWorkflowExecutionRequest(request_id=str(uuid.uuid4()), **here)
                await service.start_workflow_execution(_like(event, start))
            case "workflow_execution_signaled":
                args = await client.data_converter.decode(event.input.payloads)
                await handle.signal(event.signal_name, args=args)
            case "workflow_execution_cancel_requested":
                await handle.cancel()
            case "workflow_task_completed":
                poll = api.PollWorkflowTaskQueueRequest(task_queue=queue, **here)
                done = api.RespondWorkflowTaskCompletedRequest(
                    task_token=(await service.poll_workflow_task_queue(poll)).task_token,
                    commands=_commands(events[number:]),
                    sdk_metadata=event.sdk_metadata,
                    **here,
                )
                await service.respond_workflow_task_completed(done)
            case "activity_task_scheduled":
                poll = api.PollActivityTaskQueueRequest(task_queue=event.task_queue, **here)
                activities[number] = (await service.poll_activity_task_queue(poll)).task_token
            case "activity_task_completed" | "activity_task_failed" | "activity_task_canceled":
                request = getattr(api, f"Respond{kind.title().replace('_', '')}Request")
                ending = request(task_token=activities[event.scheduled_event_id], **here)
                await getattr(service, f"respond_{kind}")(_like(event, ending))
