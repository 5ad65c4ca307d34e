"""Memory for the large arrays that a step replaces.

Fresh memory costs page faults: a fifth of a large step on a CPU. Overwriting the current arrays would lose them
to a failed or interrupted step. So a step writes into the arrays that the step before it replaced, provided
that they were never handed out: an array that a user holds stays valid for ever.
"""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax

from .graph import Graph
from .module import Latest

SMALLEST = 32 * 1024
"""In bytes. For a smaller array the extra argument costs more than it saves."""


class Recycled(NamedTuple):
    """What one step leaves for the next.

    Attributes:
        read: `Latest.read` when it began.
        made: The arrays that it made.
        spares: For each, the array that it replaced, or None if anyone may hold that.
        kinds: Their shapes and dtypes.
    """

    read: object
    made: Sequence[Any]
    spares: Sequence[Any]
    kinds: object


def take(graph: Graph, current: Sequence[Any], kinds: object) -> tuple[Sequence[Any], Sequence[Any]]:
    """The memory for the successors of `current`, and which of `current` may be recycled in their turn."""
    last, graph.recycled = graph.recycled, None
    if last is None or last.kinds is not kinds:
        last = Recycled(None, (), [None] * len(current), kinds)
    spares = last.spares
    if any(map(operator.is_, spares, [None] * len(spares))):
        spares = [
            jax.device_put(old, may_alias=False) if spare is None else spare
            for spare, old in zip(spares, current, strict=True)
        ]
    if last.read is not Latest.read:
        return spares, [None] * len(current)
    return spares, [old if old is made else None for old, made in zip(current, last.made, strict=True)]
