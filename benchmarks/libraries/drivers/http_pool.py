"""The connection pool of httpcore, or of its fork httpcore2."""

from importlib import import_module

import trio

from .servers import HOST, say_ok, serving


async def _the_pool_outlives_timeouts(library: str, callers: int) -> None:
    pool = import_module(library).AsyncConnectionPool(max_connections=1)

    async def get_or_give_up(url: str) -> None:
        with trio.move_on_after(0.05):
            await pool.request("GET", url)

    async with serving(say_ok) as port, pool:
        url = f"http://{HOST}:{port}/"
        async with trio.open_nursery() as nursery:
            for _ in range(callers):
                nursery.start_soon(get_or_give_up, url)
        response = await pool.request("GET", url, extensions={"timeout": {"pool": 1}})
        assert response.content == b"ok"


async def httpcore_outlives_a_timeout() -> None:
    await _the_pool_outlives_timeouts("httpcore", callers=1)


async def httpcore2_outlives_timeouts_in_its_queue() -> None:
    await _the_pool_outlives_timeouts("httpcore2", callers=3)
