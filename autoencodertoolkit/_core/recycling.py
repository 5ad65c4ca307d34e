"""Memory for the large arrays that a step replaces.

Fresh memory costs page faults: a fifth of a large step on a CPU. Overwriting the current arrays would lose them
to a failed or interrupted step. So a step writes into the arrays that the step before it replaced, provided
that they were never handed out: an array that a user holds stays valid for ever.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from . import xla
from .arguments import Arguments
from .graph import Graph
from .module import Latest
from .structure import Structure

_SMALLEST = 32 * 1024  # bytes; for a smaller array the extra argument costs more than it saves


class Plan(NamedTuple):
    """Which arrays a program recycles.

    Attributes:
        replaced: Their indices among its arguments.
        made: The indices of their successors among its outputs.
        kinds: Their shapes and dtypes.
        keeper: The index of the graph that keeps the spares, so that they go when their model does.
    """

    replaced: list[int]
    made: list[int]
    kinds: Structure
    keeper: int


def plan(arguments: Arguments, changed: Sequence[int]) -> Plan | None:
    """The plan for a program that replaces the arrays `changed`, or None if there is nothing to gain."""
    avals, slots = arguments.avals(), arguments.slots
    made = [
        n for n, i in enumerate(changed) if slots[i].watched and avals[i].size * avals[i].dtype.itemsize >= _SMALLEST
    ]
    if not made or not xla.on_cpu():
        return None
    replaced = [changed[n] for n in made]
    keeper = next(n for n, graph in enumerate(arguments.graphs) if any(s is slots[replaced[-1]] for s in graph.slots))
    return Plan(replaced, made, Structure.of(tuple(avals[i] for i in replaced)), keeper)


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
        spares = [new if spare is None else spare for spare, new in zip(spares, _allocate(current), strict=True)]
    if last.read is not Latest.read:
        return spares, [None] * len(current)
    return spares, [old if old is made else None for old, made in zip(current, last.made, strict=True)]


@functools.partial(jax.jit, keep_unused=True)  # the arguments say on which device
def _allocate(arrays: Sequence[Any]) -> list[Any]:
    return [jnp.zeros_like(array) for array in arrays]
