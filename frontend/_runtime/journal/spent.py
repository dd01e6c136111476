"""What each input of a journal has cost so far."""

from __future__ import annotations

from collections import defaultdict

from kernel.journal._facade import Store, charges

from ..records import Spent


def spent_by_run(store: Store) -> defaultdict[int, Spent]:
    found: defaultdict[int, Spent] = defaultdict(Spent)
    runs = dict(store.query("SELECT id, run FROM calls WHERE model IS NOT NULL"))
    counted: set[int] = set()
    for call, charge in charges(store):
        spent = found[runs[call]]
        spent.calls += call not in counted
        counted.add(call)
        if not charge.is_assumed:
            spent.charges.append(charge)
    sql = "SELECT run, started, seconds FROM calls WHERE seconds IS NOT NULL ORDER BY run, started"
    ends: dict[int, float] = {}
    for run, started, seconds in store.query(sql):  # the time in which any call was under way
        counted_to = max(started, ends.get(run, started))
        ends[run] = max(counted_to, started + seconds)
        found[run].seconds += ends[run] - counted_to
    return found
