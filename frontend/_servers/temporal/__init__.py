"""Batches on Temporal workers. Its SDK needs asyncio, which no other package touches."""

from importlib.util import find_spec

from kernel.errors import SettingsError

if find_spec("temporalio") is None:
    raise SettingsError("--temporal needs Temporal's SDK: pip install 'plumb-kernel[temporalio]'")
