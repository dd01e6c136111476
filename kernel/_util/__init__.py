"""Small tools that know nothing of transactions or agents."""

from .files import create_private
from .history import History
from .late import late_names
from .nursery import leaves, open_plain_nursery
from .per_loop import per_loop
from .text import inert, without_secrets
from .threads import in_own_thread

__all__ = [
    "History",
    "create_private",
    "in_own_thread",
    "inert",
    "late_names",
    "leaves",
    "open_plain_nursery",
    "per_loop",
    "without_secrets",
]
