"""The shop's orders.

The functions are async so that they run on the server's loop, in the thread that owns the
connection. A plain function would get a thread of its own.
"""

import sqlite3
from dataclasses import dataclass
from pathlib import Path

SETUP = """
CREATE TABLE IF NOT EXISTS orders (
    id INTEGER PRIMARY KEY, customer TEXT, item TEXT, cents INTEGER, refunded INTEGER DEFAULT 0
);
INSERT OR IGNORE INTO orders (id, customer, item, cents)
VALUES (1, 'ada', 'teapot', 4200), (2, 'bob', 'lamp', 9900);
"""


@dataclass
class Order:
    item: str
    cents: int
    refunded: bool


def connect(path: Path) -> sqlite3.Connection:
    if not path.exists():
        path.touch(mode=0o600)
    db = sqlite3.connect(path, isolation_level=None)
    db.executescript(SETUP)
    return db


async def get_order(db: sqlite3.Connection, customer: str, order: int) -> Order | None:
    """Look up one of this customer's orders by its number. Null if there is no such order."""
    sql = "SELECT item, cents, refunded FROM orders WHERE id = ? AND customer = ?"
    row = db.execute(sql, (order, customer)).fetchone()
    return row and Order(row[0], row[1], bool(row[2]))


async def pay(db: sqlite3.Connection, customer: str, order: int) -> str:
    """Refund an order. A second call changes nothing, so support.plumb marks it `repeatable`."""
    sql = "UPDATE orders SET refunded = 1 WHERE id = ? AND customer = ? AND NOT refunded"
    if db.execute(sql, (order, customer)).rowcount:
        return "The order is refunded."
    if await get_order(db, customer, order):
        return "The order was refunded already."
    return "This customer has no such order."
