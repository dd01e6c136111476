import attrs
import pytest
import trio

from kernel import (
    Bounded,
    Channel,
    HaltChannel,
    Linear,
    Newest,
    Poles,
    SingleSlot,
    atomically,
    atomically_nowait,
    open_channel,
    until_halt,
)


@pytest.mark.parametrize("adapt", [lambda c: c, lambda c: Poles(c.inlet, c.outlet)])
def test_adapted_ends_work_in_a_transaction(adapt):
    poles = adapt(open_channel(SingleSlot())).codec(int, str).prefix(str.strip).suffix(list)
    with pytest.raises(trio.WouldBlock):
        atomically_nowait(lambda tx: poles.inlet.write(tx, "1") or poles.inlet.write(tx, "2"))
    atomically_nowait(poles.inlet.write, " 012 ")
    assert atomically_nowait(poles.outlet.read) == ["1", "2"]
    poles.inlet.send_nowait("3")
    assert atomically_nowait(poles.inlet.is_closed) is False
    atomically_nowait(poles.inlet.close)
    assert atomically_nowait(poles.outlet.is_closed) is True
    assert poles.outlet.receive_nowait() == ["3"]
    with pytest.raises(trio.EndOfChannel):
        atomically_nowait(poles.outlet.read)


async def test_a_failing_suffix_undoes_a_read_but_not_a_receive():
    channel = open_channel()
    outlet = channel.suffix(lambda n: 1 // n).outlet
    await channel.inlet.send(0)
    for call, left in (lambda: atomically(outlet.read), 1), (outlet.receive, 0):
        with pytest.raises(ZeroDivisionError):
            await call()
        assert channel.statistics().size == left


def test_adapting_a_trio_channel_promises_no_transactions():
    poles = Poles(*trio.open_memory_channel(1)).codec(int, str)
    assert (hasattr(poles.inlet, "write"), hasattr(poles.outlet, "read")) == (False, False)


def test_a_channel_cannot_claim_another_policy():
    lossy, bounded = open_channel(Newest(1)), open_channel(Bounded(1))
    with pytest.raises(TypeError, match=r"ends of a Newest\(n=1\) channel"):
        Channel(lossy.inlet, lossy.outlet, Linear())
    with pytest.raises(TypeError, match=r"ends of a Bounded\(n=1\) channel"):
        attrs.evolve(bounded, policy=Bounded(2))


def test_a_channel_has_the_two_ends_of_one_queue():
    a, b = open_channel(), open_channel()
    for ends in (a.inlet, b.outlet), (a.outlet, a.inlet), trio.open_memory_channel(1):
        with pytest.raises(TypeError, match=r"Poles\(inlet, outlet\)"):
            Channel(*ends, Linear())
    halt = HaltChannel(Channel(a.inlet.clone(), a.outlet, Linear()))
    halt.inlet.send_nowait(1)
    assert a.outlet.receive_nowait() == 1


def test_a_subclass_cannot_forge_a_halt_channel():
    class Narrow(Linear):
        _capacity = 1

    class Unchecked(HaltChannel):
        def __init__(self, channel):
            Poles.__init__(self, channel.inlet, channel.outlet)

    with pytest.raises(TypeError, match="open_halt_channel"):
        HaltChannel(open_channel(Narrow()))
    with pytest.raises(TypeError, match="open_halt_channel"):
        until_halt(Unchecked(open_channel(Newest(1))), bool)
