import gc
import weakref

import pytest
import trio
from hypothesis import given
from hypothesis import strategies as st

from kernel import TMap, atomically, atomically_nowait
from kernel.sim import outcomes
from tests.kernel.poles.calls import settled, start

commands = st.tuples(
    st.sampled_from(["get", "set", "setdefault", "pop"]),
    st.integers(0, 4),
    st.none() | st.integers(0, 9),
)
transactions = st.tuples(st.lists(commands, max_size=5), st.sampled_from(["commit", "undo"]))


@given(st.lists(transactions, max_size=10))
def test_a_map_behaves_as_a_dict_and_is_undone_with_its_transaction(script):
    map, model = TMap(), {}

    def agrees(tx, model):
        assert (map.items(tx), map.size(tx)) == (list(model.items()), len(model))

    def play(tx, steps, ending):
        draft = dict(model)
        for verb, key, value in steps:
            expected = getattr(draft, "__setitem__" if verb == "set" else verb)(key, value)
            assert getattr(map, verb)(tx, key, value) == expected
            assert map.contains(tx, key) == (key in draft)
            agrees(tx, draft)
        tx.check(ending == "commit")
        return draft

    for steps, ending in script:
        try:
            model = atomically_nowait(play, steps, ending)
        except trio.WouldBlock:
            assert ending == "undo"
        atomically_nowait(agrees, model)


def test_an_absent_key_is_none_to_get_and_an_error_to_pop_or_modify():
    map = TMap()
    assert atomically_nowait(map.get, "key") is None
    with pytest.raises(KeyError, match="key"):
        atomically_nowait(map.pop, "key")
    with pytest.raises(KeyError, match="key"):
        atomically_nowait(map.modify, "key", str)
    atomically_nowait(map.modify, "key", str, None)
    atomically_nowait(map.modify, "key", len)
    assert atomically_nowait(map.items) == [("key", 4)]


async def test_a_write_wakes_only_those_whom_it_concerns(nursery):
    map = TMap()
    await atomically(map.set, "present", 0)

    def watch(tx, read, *args):
        read(tx, *args)
        tx.retry()

    reads = {key: (map.get, key) for key in ("present", "absent")}
    reads |= {"size": (map.size,), "items": (map.items,)}
    calls = {name: await start(nursery, watch, *read) for name, read in reads.items()}

    async def woken_by(*write):
        before = {name: call.attempts for name, call in calls.items()}
        gc.collect()
        await atomically(*write)
        await settled()
        return [name for name, call in calls.items() if call.attempts > before[name]]

    assert await woken_by(map.set, "present", 1) == ["present", "items"]
    assert await woken_by(map.set, "other", 1) == ["size", "items"]
    assert await woken_by(map.pop, "other") == ["size", "items"]
    assert await woken_by(map.pop, "absent", None) == []
    assert await woken_by(map.pop, "present") == ["present", "size", "items"]
    assert await woken_by(map.set, "absent", 1) == ["absent", "size", "items"]
    assert await woken_by(map.set, "present", 2) == ["present", "size", "items"]


class Thing:
    pass


@pytest.mark.parametrize("use", ["looked up", "popped", "undone", "waited for"])
async def test_a_map_lets_go_of_a_key_that_is_absent(use, autojump_clock):
    map, key, value = TMap(), Thing(), Thing()
    await atomically(map.set, "other", 0)
    if use == "looked up":
        await atomically(map.get, key)
    elif use == "popped":
        await atomically(map.set, key, value)
        await atomically(map.pop, key)
    elif use == "undone":
        with pytest.raises(ZeroDivisionError):
            await atomically(lambda tx, *item: map.set(tx, *item) or 1 // 0, key, value)
    else:
        with trio.move_on_after(1):
            await atomically(lambda tx, key: tx.check(map.get(tx, key)), key)
    await trio.lowlevel.checkpoint()  # trio holds what it last threw into this task
    references = weakref.ref(key), weakref.ref(value)
    del key, value
    gc.collect()
    assert [reference() for reference in references] == [None, None]
    assert await atomically(map.items) == [("other", 0)]


@pytest.mark.parametrize("reduce", [True, False])
def test_the_simulator_finds_every_order_around_an_absent_key(reduce):
    async def main():
        map, seen = TMap(), {}

        async def call(name, *args):
            seen[name] = await atomically(getattr(map, name), "key", *args)

        async with trio.open_nursery() as nursery:
            nursery.start_soon(call, "get")
            nursery.start_soon(call, "set", 1)
            nursery.start_soon(call, "pop", None)
        return seen["get"], seen["pop"]

    assert outcomes(main, reduce=reduce) == {(None, None), (None, 1), (1, None), (1, 1)}
