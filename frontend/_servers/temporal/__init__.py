"""Batches on Temporal workers. Its SDK needs asyncio, which no other package touches."""
# ruff: noqa: F401
# mypy: implicit-reexport

from importlib.util import find_spec
from typing import TYPE_CHECKING

from kernel._util import late_names
from kernel.errors import SettingsError

if find_spec("temporalio") is None:
    raise SettingsError("--temporal needs Temporal's SDK: pip install 'plumb-kernel[temporalio]'")

if TYPE_CHECKING:
    from .permits import Permits
    from .questions import answer_remote_question, list_remote_questions
    from .submit import open_remote_batch
    from .worker import serve
else:  # A submitter does not need a worker's modules.
    __getattr__, __dir__ = late_names(__name__)
