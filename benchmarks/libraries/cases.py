"""The bugs: where each is documented, the releases around its fix, and the test that drives it."""

import attrs

WEBSOCKET = ("wsproto==1.2.0", "exceptiongroup==1.3.0")
HTTPX = ("httpx==0.28.1", "httpcore==1.0.9")


@attrs.frozen
class Case:
    """`driver` is `module:function` in `drivers`. `needs` adds to the project's own packages."""

    library: str
    old: str
    fixed: str
    bug: str
    source: str
    driver: str
    needs: tuple[str, ...] = ()


CASES = [
    Case(
        "anyio",
        "4.3.0",
        "4.4.0",
        "an item sent to a cancelled receiver is lost",
        "agronholm/anyio/blob/4.17.0/docs/versionhistory.rst",
        "anyio_tasks:a_polling_worker_gets_every_job",
    ),
    Case(
        "anyio",
        "4.12.1",
        "4.13.0",
        "a cancelled waiter swallows a notification",
        "agronholm/anyio/pull/1075",
        "anyio_tasks:a_job_is_taken_though_one_worker_gives_up",
    ),
    Case(
        "httpcore",
        "1.0.2",
        "1.0.3",
        "a cancelled request keeps its place in the pool",
        "encode/httpcore/pull/880",
        "http_pool:httpcore_outlives_a_timeout",
    ),
    Case(
        "httpcore2",
        "2.5.0",
        "2.6.0",
        "a request cancelled in the queue orphans a connection",
        "encode/httpcore/issues/1093",
        "http_pool:httpcore2_outlives_timeouts_in_its_queue",
    ),
    Case(
        "trio-websocket",
        "0.10.0",
        "0.10.1",
        "a send during the closing handshake raises wsproto's error",
        "python-trio/trio-websocket/issues/175",
        "websocket:a_sender_learns_that_the_server_has_closed",
        WEBSOCKET,
    ),
    Case(
        "trio-websocket",
        "0.10.3",
        "0.10.4",
        "a reader hangs if the peer closes and hangs up",
        "python-trio/trio-websocket/pull/182",
        "websocket:a_reader_learns_that_the_server_has_gone",
        WEBSOCKET,
    ),
    Case(
        "httpx-ws",
        "0.6.2",
        "0.8.2",
        "a ping collides with a message, or with the close",
        "kr8s-org/kr8s/issues/543",
        "httpx_websocket:messages_echo_while_pings_keep_the_line_alive",
        (*HTTPX, *WEBSOCKET, "trio-websocket==0.12.2"),
    ),
    Case(
        "hypercorn",
        "0.15.0",
        "0.16.0",
        "a send after the client's close raises wsproto's error",
        "pgjones/hypercorn/issues/177",
        "asgi_server:a_client_may_close_before_its_echo",
        (*WEBSOCKET, "trio-websocket==0.12.2", "h2==4.2.0", "hyperframe==6.1.0", "priority==2.0.0"),
    ),
    Case(
        "starlette",
        "0.38.2",
        "0.38.3",
        'a disconnection under middleware raises "No response returned"',
        "Kludex/starlette/issues/2516",
        "middleware:a_client_may_leave_before_its_answer",
    ),
    Case(
        "mcp",
        "1.26.0",
        "1.27.0",
        "the server crashes if its client leaves during a request",
        "modelcontextprotocol/python-sdk/pull/2334",
        "mcp_session:the_server_ends_cleanly_when_its_client_gives_up",
        (*HTTPX, "httpx-sse==0.4.1", "pydantic-settings==2.10.1", "python-dotenv==1.1.1"),
    ),
]
