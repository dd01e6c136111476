"""The charges that a journal keeps for a budget."""

import trio

from kernel.door import Charge, Door, Model, ModelCall, Reply, Site, Usage
from kernel.journal import Recorder, open_mirrored_store, to_json

MOST = Charge("m", Usage(100, 0, 100, 50), True)
REAL = Charge("m", Usage(10, 2, 3, 5), False)


async def reserve(site):
    id = site.record.ledger.add(MOST)
    await site.record.ledger.sync()
    return id


class Requests(Door):
    """Makes a request that is billed, one that is free, and one that is never settled."""

    async def call(self, site, request):
        site.record.ledger.settle(await reserve(site), REAL)
        site.record.ledger.settle(await reserve(site), None)
        await reserve(site)
        return Reply("", usage=REAL.usage)


def stored(changes):
    async def main():
        async with open_mirrored_store(changes) as store:
            return list(store.charges())

    return trio.run(main)


def flushes_of_a_call(before=()):
    flushes = []

    async def mirror(changes):
        flushes.append(changes)

    async def main():
        async with open_mirrored_store(list(before), mirror) as store:
            recorder = Recorder(Requests(), store, 1, 0, writes=True)
            await recorder.call(Site("a", "a", 0), ModelCall(Model(model="m"), "", ("",)))

    trio.run(main)
    return flushes


def test_each_request_is_charged_as_it_was_settled_or_else_as_it_was_reserved():
    changes, seen = [], []
    for flush in flushes_of_a_call():
        changes += flush
        seen.append([charge for _, charge in stored(changes)])
    assert seen == [[], [MOST], [REAL, MOST], [REAL, MOST], [REAL, MOST]]


def test_a_mirror_of_format_1_has_charges_derived_from_its_calls_beside_the_new_ones():
    old = []
    for id, status in enumerate(["done", "cancelled", "failed", "started", "suspended"], 1):
        result = to_json(Reply("", usage=REAL.usage) if status == "done" else None)
        old.append(("start", (id, 0, "a", id, 0, "model", "a", "m", "{}", 0)))
        old.append(("finish", (0, status, result, id)))
    derived = [(1, REAL), *[(id, Charge("m", Usage(), True)) for id in (2, 3, 4)]]
    assert stored(old)[::-1] == derived
    new = [change for flush in flushes_of_a_call(old) for change in flush]
    assert stored(old + new) == [*derived[::-1], (6, REAL), (6, MOST)]
