from concurrent.futures import ThreadPoolExecutor

import pytest
import trio

from kernel import TVar, Tx, after, atomically, atomically_nowait


@pytest.mark.parametrize("inner", [atomically, atomically_nowait])
async def test_a_nested_transaction_is_refused_and_the_outer_undone(inner):
    x = TVar(0)
    with pytest.raises(RuntimeError, match=r"do not nest.*call `f\(tx\)`"):
        await atomically(lambda tx: x.set(tx, 1) or inner(x.get))
    assert await atomically(x.get) == 0


async def test_an_async_body_or_branch_is_refused():
    async def body(tx):
        pass

    for fn in (body, lambda tx: body(tx), lambda tx: [tx.or_else(body)]):
        with pytest.raises(TypeError, match="plain `def`"):
            await atomically(fn)


async def test_a_tx_is_useless_past_its_end():
    x = TVar(0)
    tx, *savepoints = await atomically(lambda tx: (tx, tx.savepoint(), tx.savepoint()))
    for use in (
        x.get,
        lambda tx: x.set(tx, 1),
        lambda tx: x.modify(tx, abs),
        lambda tx: tx.check(True),
        lambda tx: savepoints.pop().__enter__(),
        Tx.retry,
        Tx.or_else,
        lambda tx: tx.savepoint().__enter__(),
        after(0).wait,
    ):
        with pytest.raises(RuntimeError, match="call `atomically` again"):
            use(tx)
        with pytest.raises(RuntimeError, match="call `atomically` again"):
            await atomically(lambda _, use=use: use(tx))
    assert x.value == 0


@pytest.mark.parametrize("run", [atomically_nowait, lambda *args: trio.run(atomically, *args)])
async def test_another_thread_is_refused_during_a_run(run):
    x = TVar(0)
    with pytest.raises(RuntimeError, match=r"trio\.from_thread\.run"):
        await trio.to_thread.run_sync(run, x.set, 1)
    with ThreadPoolExecutor(1) as pool, pytest.raises(RuntimeError, match=r"from_thread\.run"):
        pool.submit(run, x.set, 1).result()
    assert x.value == 0


async def test_the_remedy_for_threads_works():
    x = TVar(0)
    await trio.to_thread.run_sync(trio.from_thread.run, atomically, x.set, 1)
    assert x.value == 1


def test_a_variable_serves_before_between_and_after_runs():
    x = TVar(0)
    for _ in range(2):
        atomically_nowait(x.modify, lambda n: n + 1)
        trio.run(atomically, x.modify, lambda n: n + 1)
    assert atomically_nowait(x.get) == 4


async def test_a_retry_that_read_nothing_is_refused():
    x = TVar(False)
    with pytest.raises(RuntimeError, match=r"read with `var\.get\(tx\)`"):
        await atomically(lambda tx: tx.check(x.value))


async def test_a_timer_made_in_a_transaction_is_refused():
    with pytest.raises(RuntimeError, match="call `after` before `atomically`"):
        await atomically(lambda tx: after(1).wait(tx))
