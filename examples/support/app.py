"""A support chat: replies stream as server-sent events, and a manager approves each refund.

    pip install fastapi uvicorn
    SUPPORT_SCRIPT=script.json uvicorn app:app
    curl 127.0.0.1:8000/chat/ada --json '{"text": "Order 1 arrived broken."}'
    curl 127.0.0.1:8000/chat/ada
    curl 127.0.0.1:8000/approvals
    curl 127.0.0.1:8000/approvals/ada/4 --json '{"approved": true}'

Leave out the script to use a real model. The orders and the chats are kept in ./data, so the server
may be killed, and support.plumb edited, while an approval waits. Any number of servers can share
the chats; on several hosts, set SUPPORT_STORE to a postgresql:// URL. Nobody logs in here: a real
shop takes the customer from its login, and lets only managers reach /approvals.
"""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, closing
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import fastapi
import shop
from fastapi.sse import EventSourceResponse, ServerSentEvent

import frontend

PROGRAM = frontend.load(Path(__file__).with_name("support.plumb"))
DATA = Path("data")
STORE = os.environ.get("SUPPORT_STORE", DATA / "chats.db")

Customer = Annotated[str, fastapi.Path(pattern="^[a-z0-9]{1,40}$")]
log = logging.getLogger("support")


@asynccontextmanager
async def lifespan(app: fastapi.FastAPI) -> AsyncIterator[None]:
    DATA.mkdir(mode=0o700, exist_ok=True)  # for the server's own user alone
    with closing(shop.connect(DATA / "shop.db")) as app.state.db:
        yield


app = fastapi.FastAPI(lifespan=lifespan)


def open_chat(customer: str) -> AbstractAsyncContextManager[frontend.Chat]:
    """The model cannot choose what is bound here, so it reaches only this customer's orders."""
    bind = {
        "get_order": partial(shop.get_order, app.state.db, customer),
        "pay": partial(shop.pay, app.state.db, customer),
    }
    script = os.environ.get("SUPPORT_SCRIPT")
    return PROGRAM.session(STORE, id=customer, bind=bind, script=script)


@app.exception_handler(frontend.SettingsError)
async def unavailable(request: fastapi.Request, error: Exception) -> fastapi.Response:
    log.error("%s", error)
    return fastapi.Response("Please try again.", 503)


@app.get("/chat/{customer}")
async def history(customer: Customer) -> list[dict[str, Any]]:
    """What a page shows when it is reloaded."""
    async with open_chat(customer) as chat:
        return [{"text": turn.input, "replies": turn.outputs} for turn in await chat.history()]


@app.post("/chat/{customer}", response_class=EventSourceResponse)
async def say(
    customer: Customer, text: Annotated[str, fastapi.Body(embed=True, min_length=1)]
) -> AsyncIterator[ServerSentEvent]:
    """Run one turn. If the client leaves, the turn stops, and the same text goes on with it.

    `stream` gives only text that is bound for the output, so a guard that is added to support.plumb
    is not bypassed. Thinking and tool calls are not for the customer.
    """
    try:
        async with open_chat(customer) as chat, chat.stream(text) as events:
            async for event in events:
                match event:
                    case frontend.Text():
                        yield ServerSentEvent(event="text", data=event.text)
                    case frontend.Retracted():
                        yield ServerSentEvent(event="retracted", data="")
                    case frontend.Output():
                        yield ServerSentEvent(event="reply", data=event.value)
    except frontend.OperatorNeeded:
        yield ServerSentEvent(event="waiting", data="A manager is looking at your refund.")
    except (frontend.InputError, frontend.RunError, frontend.SettingsError) as error:
        log.error("%s: %s", customer, error)  # the message is not for the customer
        yield ServerSentEvent(event="error", data="Something went wrong. Please try again.")


@app.get("/approvals")
async def approvals() -> list[dict[str, Any]]:
    waiting = []
    for customer in await frontend.Sessions(STORE).ids():
        async with open_chat(customer) as chat:
            for question in await chat.questions():
                waiting.append({"customer": customer, "id": question["id"], **question["value"]})
    return waiting


@app.post("/approvals/{customer}/{id}")
async def decide(
    customer: Customer, id: int, approved: Annotated[bool, fastapi.Body(embed=True)]
) -> list[str]:
    """Finish the turn that waits, and give its reply, which a real shop would send on."""
    try:
        async with open_chat(customer) as chat:
            return await chat.answer(id, approved)
    except frontend.InputError:
        raise fastapi.HTTPException(404, "no such approval waits") from None
    except frontend.OperatorNeeded:  # the model has asked for another refund
        return []
    except frontend.RunError as error:
        log.error("%s: %s", customer, error)
        raise fastapi.HTTPException(502, "the turn failed: send the same decision again") from None
