"""A web handler that sorts tickets with the triage program, on any ASGI server.

    pip install starlette uvicorn
    python web.py ../triage/script.json
    curl http://127.0.0.1:8000/triage --data '{"id": 1, "text": "You charged me twice."}'

Leave out the script to use a real model.
"""

import asyncio
import sys
from pathlib import Path
from typing import Any

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

import frontend

PROGRAM = frontend.load(Path(__file__).resolve().parents[1] / "triage" / "triage.plumb")


def make_app(**options: Any) -> Starlette:
    async def answer(ticket: Any) -> Response:
        try:
            async with asyncio.timeout(60):
                return JSONResponse(await PROGRAM.call(ticket, max_calls=5, **options))
        except frontend.InputError as error:
            return JSONResponse({"error": str(error)}, 422)
        except frontend.RunError as error:  # its message is for the operator, not the client
            return JSONResponse({"error": error.reason}, 502)
        except TimeoutError:
            return JSONResponse({"error": "timeout"}, 504)

    async def triage(request: Request) -> Response:
        try:
            ticket = await request.json()
        except (ValueError, RecursionError):
            return JSONResponse({"error": "the body is not JSON"}, 400)
        # A server lets a handler go on when its client leaves, and the run would go on spending.
        async with asyncio.TaskGroup() as group:
            answered = group.create_task(answer(ticket))
            left = group.create_task(request.receive())  # all that can follow the body
            answered.add_done_callback(lambda _: left.cancel())
            left.add_done_callback(lambda _: answered.cancel())
        return Response(status_code=499) if answered.cancelled() else answered.result()

    return Starlette(routes=[Route("/triage", triage, methods=["POST"])])


if __name__ == "__main__":
    import uvicorn

    uvicorn.run(make_app(script=sys.argv[1] if sys.argv[1:] else None))
