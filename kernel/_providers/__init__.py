"""Real models: Anthropic's, and those behind any OpenAI-compatible server."""

from .address import DEFAULT_MODEL, address, base_url
from .connections import Providers, refuses_temperature, require
from .metering import Outcome
from .prices import Prices, model_name, priced_endpoint
from .size import prompt_bound, prompt_size, reply_bound
from .text import as_text, read_reply

__all__ = [
    "DEFAULT_MODEL",
    "Outcome",
    "Prices",
    "Providers",
    "address",
    "as_text",
    "base_url",
    "model_name",
    "priced_endpoint",
    "prompt_bound",
    "prompt_size",
    "read_reply",
    "refuses_temperature",
    "reply_bound",
    "require",
]
