"""Memory for the large arrays that a step replaces.

Fresh memory costs page faults: a fifth of a large step on a CPU. Overwriting the current arrays would lose them
to a failed or interrupted step. So a step donates to XLA the arrays that the step before it replaced, provided
that a step made them and that nobody else holds them: an array that a user holds stays valid for ever.
"""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from .._core.compilation.arguments import Arguments, picker
from .._core.mutation.structure import Structure
from .ownership import handed_out

_SMALLEST = 32 * 1024  # bytes; for a smaller array the extra argument costs more than it saves


class _LastStep(NamedTuple):
    """The large arrays that a step made, and those that it replaced, with None for any that no step had made."""

    made: Sequence[Any]
    replaced: list[Any]


class Recycler:
    """Runs a program that replaces the arrays `changed`. The memory waits in a graph, and goes when its model does.

    Attributes:
        count: How many of them are large, and so how many donated arrays the program takes first.
    """

    def __init__(self, arguments: Arguments, changed: Sequence[int]) -> None:
        avals, slots = arguments.avals(), arguments.slots
        sizes = [avals[i].size * avals[i].dtype.itemsize if slots[i].recyclable else 0 for i in changed]
        large = [n for n, size in enumerate(sizes) if size >= _SMALLEST]
        last = slots[changed[-1]]
        self.count = len(large)
        self._changed, self._large = picker(changed), picker(large)
        self._small = picker([n for n in range(len(changed)) if n not in large])
        self._kinds = Structure.of(tuple(avals[changed[n]] for n in large))
        self._keeper = next(n for n, graph in enumerate(arguments.graphs) if any(s is last for s in graph.slots))

    def run(self, executable: Callable[..., Any], inputs: Sequence[Any], arguments: Arguments) -> Any:
        """Starts a step. If it fails, its results never enter the model, and the next step donates none of these."""
        memo, replaced = arguments.graphs[self._keeper].memo, self._changed(arguments.arrays)
        if self.count:
            current = self._large(replaced)
            last = memo.pop(self._kinds, None) or _LastStep([None] * self.count, [None] * self.count)
            outputs = executable(*_donations(last.replaced, current), *inputs)
            ours = [array if array is made else None for array, made in zip(current, last.made, strict=True)]
            memo[self._kinds] = _LastStep(self._large(outputs), ours)
        else:
            outputs = executable(*inputs)
        memo[Recycler] = self._small(replaced)  # frees those of the last step now, while this one runs
        return outputs


def _donations(candidates: list[Any], current: Sequence[Any]) -> list[Any]:
    """The candidates that only this list holds, and fresh memory in place of the others.

    A call in another thread holds the arrays that it read, and so does a model whose last step failed.
    """
    candidates.append(object())
    *references, unshared = map(sys.getrefcount, candidates)
    free = [n == unshared and id(array) not in handed_out for array, n in zip(candidates, references, strict=False)]
    if all(free):
        return candidates[:-1]
    return [old if ok else new for old, new, ok in zip(candidates, _allocate(current), free, strict=False)]


@functools.partial(jax.jit, keep_unused=True)  # the arguments say on which device
def _allocate(arrays: Sequence[Any]) -> list[Any]:
    return [jnp.zeros_like(array) for array in arrays]
