"""The journal's private names, for the rest of this distribution."""

from ._calls import Call, batch_inputs, calls, run_inputs
from ._ledger import charges, unmetered_calls
from ._order import Unfinished
from ._outcomes import Outcomes
from ._recorder import Recorder, is_same, require_same_input, warn_of_fewer_inputs
from ._schema import ENDING, FORMAT
from ._store import Change, Store, convert, from_json, open_store, to_json
from ._watch import open_recorded_run

__all__ = [
    "ENDING",
    "FORMAT",
    "Call",
    "Change",
    "Outcomes",
    "Recorder",
    "Store",
    "Unfinished",
    "batch_inputs",
    "calls",
    "charges",
    "convert",
    "from_json",
    "is_same",
    "open_recorded_run",
    "open_store",
    "require_same_input",
    "run_inputs",
    "to_json",
    "unmetered_calls",
    "warn_of_fewer_inputs",
]
