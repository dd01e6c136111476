"""The provider "openai": which of its two protocols to speak, and when to send the schema."""

from __future__ import annotations

from functools import partial

import attrs

from .._types import STRING
from ..door import ModelCall, Reply
from . import chat, conversation, responses
from .address import habits_of
from .choice import forced
from .dialect import Attempt, Dialect
from .exchange import Exchange
from .text import read_reply
from .tools import Toolbox


async def ask(exchange: Exchange) -> Reply:
    request = exchange.request
    toolbox = Toolbox(request.tools)
    mixes = habits_of(request.model).mixes_schema_and_tools

    async def send(*, tools: bool, schema: bool) -> Reply:
        build = partial(_attempt, toolbox, tools, schema)
        return exchange.decoded(await exchange.send(build))

    if not request.tools or request.output == STRING or mixes:
        return await send(tools=True, schema=True)
    # A local server that is given a schema never calls a tool, and says nothing of that. So the
    # schema is held back until the model is done with its tools, and is needed only if its answer
    # does not fit as it is.
    draft = await send(tools=True, schema=False)
    if draft.stop != "end" or draft.fault == conversation.BROKEN_ARGUMENTS or forced(request):
        return draft
    try:
        read_reply(draft, request.output)
    except ValueError:
        exchange.retract()
        return await send(tools=False, schema=True)
    return draft


def _attempt(
    toolbox: Toolbox, tools: bool, schema: bool, request: ModelCall, dialect: Dialect
) -> Attempt:
    if not schema or request.output == STRING:
        dialect = attrs.evolve(dialect, format="none")
    protocol = responses if (request.model.api or dialect.api) == "responses" else chat
    attempt: Attempt = protocol.attempt(request, toolbox, dialect)
    if not tools:
        del attempt.body["tools"]
    return attempt
