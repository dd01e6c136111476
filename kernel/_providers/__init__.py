"""Real models: Anthropic's, and those behind any OpenAI-compatible server."""
# ruff: noqa: F401
# mypy: implicit-reexport

from .address import DEFAULT_MODEL, address, base_url, endpoint_of, is_foreign, read_key, with_room
from .connections import Providers, is_offline, refuses_temperature, require
from .conversation import files_of, shrunk, with_replies, with_results
from .failures import classify
from .prices import Prices, charge_of, is_hourly, model_name, total_cost
from .size import (
    cut,
    prompt_bound,
    prompt_size,
    prompt_with_uses,
    reply_bound,
    web_tools,
    weight,
    weight_of_settings,
    with_uses,
)
from .speech import split_thinking
from .text import as_text, dumps, read_reply, with_value
from .tools import with_plain_arguments
