"""Real models: Anthropic's, and those behind any OpenAI-compatible server."""
# ruff: noqa: F401
# mypy: implicit-reexport

from .address import DEFAULT_MODEL, address, base_url, endpoint_of, is_foreign, read_key, with_room
from .attachments import files_of, shrunk
from .caching import is_hourly
from .connections import Providers, is_offline, refuses_temperature, require
from .failures import classify
from .prices import Prices, charge_of, model_name, total_cost
from .prose import with_value
from .searches import prompt_with_uses, web_tools, with_uses
from .size import cut, prompt_bound, prompt_size, reply_bound, weight, weight_of_settings
from .speech import split_thinking
from .text import as_text, dumps, read_reply
from .tools import with_plain_arguments
