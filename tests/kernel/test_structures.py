"""`TSemaphore`, `TPromise` and `TMap` beside plain models, as tasks wait and are cancelled."""

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from kernel import TMap, TPromise, TSemaphore, atomically, atomically_nowait
from tests.support.tasks import on_both_loops


def scripts(*verbs):
    return st.lists(st.tuples(st.sampled_from(verbs), st.integers(0, 3)), max_size=20)


@on_both_loops
@given(st.integers(0, 2), scripts("enter", "enter", "leave", "cancel", "release", "try"))
def test_a_semaphore_serves_the_oldest_and_loses_no_permit(loop, n, script):
    async def main(tasks):
        semaphore, inside, running = TSemaphore(n), set(), {}
        free, holders, queue = n, [], []

        async def hold(id, done):
            async with semaphore:
                inside.add(id)
                try:
                    await atomically(done.get)
                finally:
                    inside.remove(id)

        for id, (verb, pick) in enumerate(script):
            if verb == "enter":
                running[id] = tasks.start(hold, id, done := TPromise()), done
                queue.append(id)
            elif verb == "release":
                await atomically(semaphore.release)
                free += 1
            elif verb == "try" and free:
                atomically_nowait(semaphore.acquire)
                free -= 1
            elif verb == "try":
                with pytest.raises(trio.WouldBlock):
                    atomically_nowait(semaphore.acquire)
            elif pick < len(among := holders if verb == "leave" else holders + queue):
                task, done = running[chosen := among[pick]]
                task.cancel() if verb == "cancel" else atomically_nowait(done.set, None)
                free += chosen in holders
                (holders if chosen in holders else queue).remove(chosen)
            while free and queue:
                holders.append(queue.pop(0))
                free -= 1
            await tasks.settle()
            assert (inside, semaphore.value) == (set(holders), free)

    loop.run(main)


@on_both_loops
@pytest.mark.parametrize("steps", range(4))
@pytest.mark.parametrize("cancel_first", [True, False])
def test_a_permit_survives_a_cancellation_in_the_turn_of_its_release(loop, steps, cancel_first):
    async def main(tasks):
        semaphore = TSemaphore(0)

        async def hold():
            async with semaphore:
                await atomically(TPromise().get)

        task = tasks.start(hold)
        for _ in range(steps):
            await tasks.step()
        events = [task.cancel, lambda: atomically_nowait(semaphore.release)]
        for event in events if cancel_first else reversed(events):
            event()
        await tasks.settle()
        assert semaphore.value == 1

    loop.run(main)


async def test_ctrl_c_at_the_end_of_a_block_loses_no_permit(monkeypatch):
    semaphore, release = TSemaphore(1), TSemaphore.release
    await semaphore.__aenter__()
    semaphore.__aexit__(None, None, None)  # interrupted before its `await`
    assert semaphore.value == 1

    def interrupted(self, tx):
        monkeypatch.undo()
        release(self, tx)
        raise KeyboardInterrupt

    monkeypatch.setattr(TSemaphore, "release", interrupted)
    with pytest.raises(KeyboardInterrupt):
        async with semaphore:
            pass
    assert semaphore.value == 1


@on_both_loops
def test_a_release_runs_one_waiter_however_many_there_are(loop):
    async def main(tasks):
        semaphore, attempts = TSemaphore(0), []

        def acquire(tx):
            attempts.append(None)
            semaphore.acquire(tx)

        async def pass_on():
            await atomically(acquire)
            await atomically(semaphore.release)

        for _ in range(500):
            tasks.start(pass_on)
        await tasks.settle()
        await atomically(semaphore.release)
        await tasks.settle()
        assert (len(attempts), semaphore.value) == (1000, 1)

    loop.run(main)


@pytest.mark.parametrize(("n", "error"), [(-1, ValueError), (1.5, TypeError), ("1", TypeError)])
def test_a_semaphore_counts_whole_permits(n, error):
    with pytest.raises(error):
        TSemaphore(n)


@on_both_loops
@given(scripts("get", "get", "cancel", "set", "undo", "offer"))
def test_a_promise_gives_its_first_value_to_every_reader(loop, script):
    async def main(tasks):
        promise, got, readers, model = TPromise(), {}, {}, []

        async def read(id):
            got[id] = await atomically(promise.get)

        def offer(tx, value):
            tx.or_else(promise.get, lambda tx: promise.set(tx, value))

        for id, (verb, pick) in enumerate(script):
            value = [None, 0, (), "text"][pick]
            if verb == "get":
                readers[id] = tasks.start(read, id)
            elif verb == "cancel":
                if readers and not model:
                    readers.pop(list(readers)[pick % len(readers)]).cancel()
            elif verb == "undo":
                with pytest.raises(trio.WouldBlock):
                    atomically_nowait(lambda tx, value: offer(tx, value) or tx.retry(), value)
            elif verb == "set" and model:
                with pytest.raises(RuntimeError, match="set already"):
                    await atomically(promise.set, value)
            else:
                await atomically(offer if verb == "offer" else promise.set, value)
                model.append(value)
            await tasks.settle()
            assert got == (dict.fromkeys(readers, model[0]) if model else {})

    loop.run(main)


@on_both_loops
@given(scripts("take", "take", "modify", "setdefault"))
def test_a_key_goes_to_the_oldest_who_waits_for_it(loop, script):
    async def main(tasks):
        map, got = TMap(), {}
        model, expected, queues = {}, {}, {key: [] for key in range(4)}

        async def take(id, key):
            got[id] = await atomically(
                lambda tx: tx.check(map.contains(tx, key)) or map.pop(tx, key)
            )

        for id, (verb, key) in enumerate(script):
            if verb == "take":
                tasks.start(take, id, key)
                queues[key].append(id)
            elif verb == "modify":
                await atomically(map.modify, key, lambda n: n + 1, 100)
                model[key] = model.get(key, 100) + 1
            else:
                assert await atomically(map.setdefault, key, id) == model.setdefault(key, id)
            if key in model and queues[key]:
                expected[queues[key].pop(0)] = model.pop(key)
            await tasks.settle()
            assert (got, await atomically(map.items)) == (expected, list(model.items()))

    loop.run(main)
