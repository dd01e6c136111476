"""From a typed graph to a run in this process."""
# ruff: noqa: F401
# mypy: implicit-reexport

from typing import TYPE_CHECKING

from kernel._util import late_names

if TYPE_CHECKING:
    from .assembly import open_agent, open_cache, open_doors, open_local
    from .audience import Agents, Speakers, bound_for_output
    from .batches import Failure, Record, Spent, collect_records, no_progress, start_batch
    from .compiled import Compiled
    from .inputs import (
        Chunk,
        InputReader,
        Inputs,
        Lines,
        Place,
        Single,
        count_stdin,
        fields_of,
        warn_of_dropped,
    )
    from .journal.durable import DurableRunner, places_of
    from .journal.header import Header
    from .journal.replay import (
        Recording,
        Replayed,
        ancestry,
        early_stop,
        list_questions,
        open_recording,
        put_answer,
        recorded_outputs,
    )
    from .journal.usage import Spending, spending_by_call, spent_by_run, usage_by_agent
    from .python import Imports
    from .running import Runner, Running, call_once
    from .session.conversation import Conversation, Finished, open_conversation
    from .settings import Options, RunSettings, TemporalTarget
    from .streams import Receiver, RecordLines, Sink, pump, record_as_json
else:  # A check needs no engine, and a run without a journal does not need sqlite3.
    __getattr__, __dir__ = late_names(__name__)
