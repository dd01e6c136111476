"""How many tokens a call will send."""

from __future__ import annotations

from itertools import chain

import msgspec

from ...door import ModelCall, Reply


def prompt_size(request: ModelCall, *, bytes_per_token: int) -> int:
    """What the last reply's usage says, and an estimate for what has been added since.

    It looks no further back than that, so a long conversation costs no more than a short one.
    """
    size = 0
    for message in chain.from_iterable(map(reversed, chain([request.turn], request.history))):
        if isinstance(message, Reply) and message.usage.input_tokens:
            known = message.usage.input_tokens + message.usage.output_tokens
            return known + size // bytes_per_token + 1
        size += len(msgspec.json.encode(message.text if isinstance(message, Reply) else message))
    return (size + len(request.model.prompt.encode())) // bytes_per_token + 1
