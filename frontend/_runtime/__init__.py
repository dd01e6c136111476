"""From a typed graph to a run in this process."""

from typing import TYPE_CHECKING

from kernel._util import late_names

if TYPE_CHECKING:
    from .assembly import assemble, open_agent, open_cache, open_doors, open_local
    from .audience import Agents, Speakers, bound_for_output
    from .compiled import Compiled
    from .feed import Feed, open_feed
    from .inputs import Chunk, InputReader, Inputs, Lines, Place, Single, count_lines
    from .journal.durable import DurableRunner
    from .journal.ending import early_stop
    from .journal.header import Header
    from .journal.queries import (
        ancestry,
        list_questions,
        put_answer,
        recorded_outputs,
    )
    from .journal.replay import Recording, Replayed, open_recording
    from .journal.usage import Spending, spending_by_call, spent_by_run, usage_by_agent
    from .python import Imports
    from .records import Failure, Record, Spent
    from .running import Runner, Running, call_once, collect_records, no_progress, start_batch
    from .session.conversation import Conversation, open_conversation
    from .settings import Options, RunSettings, TemporalTarget
    from .streams import OutputEvents, Receiver, RecordLines, Sink, pump, record_as_json
else:  # A check needs no engine, and a run without a journal does not need sqlite3.
    __getattr__, __dir__ = late_names(
        __name__,
        {
            ".assembly": ["assemble", "open_cache", "open_doors", "open_local", "open_agent"],
            ".audience": ["Agents", "Speakers", "bound_for_output"],
            ".compiled": ["Compiled"],
            ".feed": ["Feed", "open_feed"],
            ".inputs": [
                "Chunk",
                "Lines",
                "InputReader",
                "Inputs",
                "Place",
                "Single",
                "count_lines",
            ],
            ".journal.header": ["Header"],
            ".journal.queries": [
                "ancestry",
                "put_answer",
                "list_questions",
                "recorded_outputs",
            ],
            ".journal.replay": ["Recording", "Replayed", "open_recording"],
            ".journal.usage": ["Spending", "spending_by_call", "spent_by_run", "usage_by_agent"],
            ".journal.ending": ["early_stop"],
            ".journal.durable": ["DurableRunner"],
            ".records": ["Failure", "Record", "Spent"],
            ".python": ["Imports"],
            ".running": [
                "Runner",
                "Running",
                "call_once",
                "collect_records",
                "no_progress",
                "start_batch",
            ],
            ".session.conversation": ["Conversation", "open_conversation"],
            ".settings": ["Options", "RunSettings", "TemporalTarget"],
            ".streams": [
                "OutputEvents",
                "Receiver",
                "RecordLines",
                "Sink",
                "pump",
                "record_as_json",
            ],
        },
    )

__all__ = [
    "Agents",
    "Chunk",
    "Compiled",
    "Conversation",
    "DurableRunner",
    "Failure",
    "Feed",
    "Header",
    "Imports",
    "InputReader",
    "Inputs",
    "Lines",
    "Options",
    "OutputEvents",
    "Place",
    "Receiver",
    "Record",
    "RecordLines",
    "Recording",
    "Replayed",
    "RunSettings",
    "Runner",
    "Running",
    "Single",
    "Sink",
    "Speakers",
    "Spending",
    "Spent",
    "TemporalTarget",
    "ancestry",
    "assemble",
    "bound_for_output",
    "call_once",
    "collect_records",
    "count_lines",
    "early_stop",
    "list_questions",
    "no_progress",
    "open_agent",
    "open_cache",
    "open_conversation",
    "open_doors",
    "open_feed",
    "open_local",
    "open_recording",
    "pump",
    "put_answer",
    "record_as_json",
    "recorded_outputs",
    "spending_by_call",
    "spent_by_run",
    "start_batch",
    "usage_by_agent",
]
