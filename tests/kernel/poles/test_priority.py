import random
from math import log2, nan

import pytest
import trio

from kernel import Priority, atomically_nowait, open_channel
from kernel.net import Buffer


@pytest.mark.parametrize(
    ("good", "bad", "error"),
    [
        ([], None, TypeError),
        ([], nan, ValueError),
        ([2, 1, 3], nan, ValueError),
        ([2, 1, 3], "x", TypeError),
        *[([(n, 0) for n in range(20)], (n, "x"), TypeError) for n in (0, 7, 19)],
    ],
)
def test_a_key_with_no_order_fails_its_send_and_no_read(good, bad, error):
    channel = open_channel(Priority())
    for value in good:
        channel.inlet.send_nowait(value)
    with pytest.raises(error):
        channel.inlet.send_nowait(bad)
    assert atomically_nowait(channel.outlet.drain) == sorted(good)


def test_a_key_that_raises_takes_no_room_even_if_the_transaction_goes_on():
    channel = open_channel(Priority(key=lambda n: 1 / n, capacity=1))

    def write(tx):
        with pytest.raises(ZeroDivisionError):
            channel.inlet.write(tx, 0)
        channel.inlet.write(tx, 1)

    atomically_nowait(write)
    with pytest.raises(trio.WouldBlock):
        channel.inlet.send_nowait(2)
    assert atomically_nowait(channel.outlet.drain) == [1]


@pytest.mark.parametrize("key", [lambda n: n, lambda n: -n, lambda n: 0, lambda n: n * 7919 % 1009])
def test_a_send_compares_few_keys_in_any_order_of_arrival(key):
    class Counted(int):
        comparisons = 0

        def __lt__(self, other):
            Counted.comparisons += 1
            return int(self) < int(other)

    channel, size = open_channel(Priority(key=lambda n: Counted(key(n)))), 3000
    for n in range(size):
        channel.inlet.send_nowait(n)
    assert Counted.comparisons < 2 * size * log2(size)
    assert atomically_nowait(channel.outlet.drain) == sorted(range(size), key=key)


def test_a_branch_that_is_undone_leaves_the_order_as_it_was():
    channel, values = open_channel(Priority()), random.Random(0).sample(range(100), 50)

    def undone(tx):
        channel.inlet.write(tx, -1)
        channel.outlet.read(tx)
        channel.outlet.read(tx)
        tx.retry()

    for value in values:
        atomically_nowait(
            lambda tx, n: tx.or_else(undone, lambda tx: channel.inlet.write(tx, n)), value
        )
    assert atomically_nowait(channel.outlet.drain) == sorted(values)


def test_bad_settings_and_a_network_s_buffer_are_refused():
    with pytest.raises(TypeError, match="'key' must be callable"):
        Priority(8)
    with pytest.raises(ValueError, match="Priority needs room"):
        Priority(capacity=0)
    with pytest.raises(TypeError, match="a Buffer cannot be Priority"):
        Buffer(Priority())
