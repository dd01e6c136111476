"""Durable runs: what passed the door and the order of commits, in a store."""

from ._address import Address as Address
from ._address import is_url as is_url
from ._opening import delete_conversation as delete_conversation
from ._opening import list_conversations as list_conversations
from ._opening import open_mirrored_store as open_mirrored_store
from ._opening import open_store as open_store
from ._order import Unfinished as Unfinished
from ._recorder import Recorder as Recorder
from ._schema import FORMAT as FORMAT
from ._schema import Change as Change
from ._store import Attempt as Attempt
from ._store import JournalError
from ._store import Store as Store
from ._store import Turn as Turn
from ._store import convert as convert
from ._store import from_json as from_json
from ._store import is_same as is_same
from ._store import to_json as to_json

__all__ = ["JournalError"]
