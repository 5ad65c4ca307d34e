"""Random orders, by the Fisher–Yates shuffle as Julia runs it: each index is a masked word, redrawn until it fits."""

import functools
import math
import operator

import numpy as np
from jaxtyping import Int

from ..._cpu import stream as compiled
from .words import Sequence
from .ziggurat import Words

Order = Int[np.ndarray, " n"]

_WORTH_COMPILING = range(512, 2**29)


def order(words: Sequence, n: int, *, forwards: bool) -> Order:
    """`range(n)` after each position has been swapped with one at or before it, from the first or from the last."""
    runs = _runs(n, forwards)
    swapped = compiled.swapped if n in _WORTH_COMPILING and compiled.is_available() else _swapped
    count = 3 * n // 2 + 8 * math.isqrt(n)  # nearly always enough
    while (found := swapped(n, runs, words.peek(count) >> 12 & runs[-forwards][1])) is None:  # the widest mask
        count *= 2
    words.spent += found[1]
    return found[0]


@functools.lru_cache(maxsize=64)
def _runs(n: int, forwards: bool) -> compiled.Runs:
    """The positions in their turn, in runs that share a mask."""
    bits = range(2, max((n - 1).bit_length(), 2) + 1)
    if forwards:
        return [(range(1 if k == 2 else 2 ** (k - 1), min(2**k, n)), 2**k - 1) for k in bits]
    if n == 2:
        return [(range(1, 0, -1), 1)]
    return [(range(n - 1 if k == bits[-1] else 2**k - 2, 2 ** (k - 1) - 2, -1), 2**k - 1) for k in reversed(bits)]


def _swapped(n: int, runs: compiled.Runs, bits: Words) -> tuple[Order, int] | None:
    """The order and the number of words that it took, or None if there were too few."""
    items, unread = list(range(n)), iter(bits.tolist())
    for positions, mask in runs:
        for i in positions:
            for word in unread:
                if (j := word & mask) <= i:
                    break
            else:
                return None
            items[i], items[j] = items[j], items[i]
    return np.array(items, int), len(bits) - operator.length_hint(unread)
