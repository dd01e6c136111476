"""What is taken back and what is kept. Most of these were once a bug in some other STM."""

from contextlib import suppress

import pytest
import trio

from kernel import TVar, Tx, atomically, atomically_nowait


def write_then_retry(variable, *values):
    def branch(tx):
        for value in values:
            variable.set(tx, value)
        tx.retry()

    return branch


def test_a_branch_that_writes_and_then_retries_is_undone():
    x = TVar(0)
    assert atomically_nowait(lambda tx: tx.or_else(write_then_retry(x, 1), x.get)) == 0
    assert x.value == 0


@pytest.mark.parametrize("side", [0, 1])
async def test_when_both_branches_retry_a_write_to_the_reads_of_either_wakes(side, start, settle):
    flags = TVar(False), TVar(False)
    branches = [lambda tx, i=i: tx.check(flags[i].get(tx)) or i for i in (0, 1)]
    call = await start(lambda tx: tx.or_else(*branches))
    await atomically(flags[side].set, True)
    assert await settle(call) == [side]


async def test_the_reads_of_a_retried_branch_wake_a_later_retry(start, settle):
    x = TVar(False)
    call = await start(
        lambda tx: tx.check(tx.or_else(lambda tx: tx.check(x.get(tx)) or True, lambda tx: False))
    )
    await atomically(x.set, True)
    assert await settle(call) == [None]


def test_an_outer_write_survives_a_branch_that_reads_it_and_retries():
    x = TVar(0)

    def body(tx):
        x.set(tx, 1)
        return tx.or_else(lambda tx: tx.check(x.get(tx) != 1), x.get)

    assert (atomically_nowait(body), x.value) == (1, 1)


def test_a_branch_that_puts_back_the_original_value_has_written():
    x = TVar(0)

    def body(tx):
        x.set(tx, 1)
        tx.or_else(lambda tx: x.set(tx, 0), Tx.retry)

    atomically_nowait(body)
    assert x.value == 0


def test_a_retry_after_two_writes_brings_back_the_first_value():
    x = TVar(0)
    with pytest.raises(trio.WouldBlock):
        atomically_nowait(write_then_retry(x, 1, 2))
    assert x.value == 0


async def test_an_exception_in_a_branch_undoes_everything_and_skips_the_next_branch():
    x, ran = TVar(0), []

    def body(tx):
        x.set(tx, 1)
        tx.or_else(lambda tx: x.set(tx, 2) or 1 / 0, ran.append)

    with pytest.raises(ZeroDivisionError):
        await atomically(body)
    assert (x.value, ran) == (0, [])


async def test_what_a_failed_savepoint_read_wakes_a_handler_that_retries(start, settle):
    x = TVar(0)

    def body(tx):
        try:
            with tx.savepoint():
                return 1 / x.get(tx)
        except ZeroDivisionError:
            tx.retry()

    call = await start(body)
    await atomically(x.set, 2)
    assert await settle(call) == [0.5]


def test_a_savepoint_undoes_only_the_writes_of_its_block():
    x = TVar(0)

    def body(tx):
        savepoint = tx.savepoint()
        x.set(tx, 1)
        with suppress(KeyError), savepoint:
            x.set(tx, 2)
            raise KeyError

    atomically_nowait(body)
    assert x.value == 1


async def test_a_variable_made_in_an_undone_transaction_has_its_first_value():
    def body(tx):
        x = TVar("first")
        x.set(tx, "second")
        raise KeyError(x)

    with pytest.raises(KeyError) as caught:
        await atomically(body)
    [x] = caught.value.args
    await atomically(x.modify, str.upper)
    assert x.value == "FIRST"


def test_except_exception_does_not_catch_a_retry():
    def body(tx):
        with suppress(Exception):
            tx.retry()

    with pytest.raises(trio.WouldBlock):
        atomically_nowait(body)


def test_value_is_read_only():
    with pytest.raises(AttributeError):
        TVar(0).value = 1
