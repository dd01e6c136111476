"""Small tools that know nothing of transactions or agents."""

from .history import History
from .late import late_names
from .nursery import leaves, open_plain_nursery
from .text import inert

__all__ = ["History", "inert", "late_names", "leaves", "open_plain_nursery"]
