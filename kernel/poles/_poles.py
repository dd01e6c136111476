"""A pair of ends: one consumes, and one produces."""

from __future__ import annotations

from typing import Generic, TypeVar

import attrs
from trio.abc import ReceiveChannel, SendChannel

A = TypeVar("A", contravariant=True)
B = TypeVar("B", covariant=True)

In = SendChannel
Out = ReceiveChannel


@attrs.frozen(eq=False)
class Poles(Generic[A, B]):
    """Values of type `A` go in at `inlet`, and values of type `B` come out at `outlet`."""

    inlet: In[A]
    outlet: Out[B]
