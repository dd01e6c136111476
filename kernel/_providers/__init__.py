"""Real models: Anthropic's, and those behind any OpenAI-compatible server."""

from .address import DEFAULT_MODEL, address, base_url
from .connections import Providers, refuses_temperature, require
from .prices import Prices, model_name
from .size import prompt_bound, prompt_size, usage_bound
from .text import as_text, read_reply

__all__ = [
    "DEFAULT_MODEL",
    "Prices",
    "Providers",
    "address",
    "as_text",
    "base_url",
    "model_name",
    "prompt_bound",
    "prompt_size",
    "read_reply",
    "refuses_temperature",
    "require",
    "usage_bound",
]
