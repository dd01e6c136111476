"""Serve two channels, the urgent one first, and stop after a silence."""

import trio

from kernel import Channel, Linear, Timer, Tx, after, atomically, open_channel

urgent: Channel[str, Linear] = open_channel()
routine: Channel[str, Linear] = open_channel()


def next_job(tx: Tx, silence: Timer) -> str | None:
    # One branch commits, so no job is ever taken and then lost to the timeout.
    return tx.or_else(urgent.outlet.read, routine.outlet.read, silence.wait)


async def produce() -> None:
    await trio.sleep(0.2)
    await routine.inlet.send("water the plants")


async def main() -> None:
    await routine.inlet.send("sweep the floor")
    await urgent.inlet.send("put out the fire")
    async with trio.open_nursery() as nursery:
        nursery.start_soon(produce)
        # The timer is made outside the transaction, which may run many times.
        while job := await atomically(next_job, after(1)):
            print(job)
    print("nothing for a second")


if __name__ == "__main__":
    trio.run(main)
