"""Random orders, by the Fisher–Yates shuffle as Julia runs it: each index is a masked word, redrawn until it fits."""

import math
import operator

import numpy as np
from jaxtyping import Int, UInt32

from ..._cpu import swaps
from .words import Sequence

Order = Int[np.ndarray, " n"]


def order(words: Sequence, n: int, *, forwards: bool) -> Order:
    """`range(n)` after each position has been swapped with one at or before it, from the first or from the last."""
    runs = _runs(n, forwards)
    swapped = swaps.swapped if swaps.pays(n) else _swapped
    count = 3 * n // 2 + 8 * math.isqrt(n)  # nearly always enough
    while (found := swapped(n, runs, (words.peek(count) >> 12).astype(np.uint32))) is None:
        count *= 2
    words.spent += found[1]
    return found[0]


def _runs(n: int, forwards: bool) -> swaps.Runs:
    """The positions in their turn, in runs that share a mask."""
    bits = range(2, max((n - 1).bit_length(), 2) + 1)
    if forwards:
        return [(range(1 if k == 2 else 2 ** (k - 1), min(2**k, n)), 2**k - 1) for k in bits]
    if n == 2:
        return [(range(1, 0, -1), 1)]
    return [(range(n - 1 if k == bits[-1] else 2**k - 2, 2 ** (k - 1) - 2, -1), 2**k - 1) for k in reversed(bits)]


def _swapped(n: int, runs: swaps.Runs, bits: UInt32[np.ndarray, " words"]) -> tuple[Order, int] | None:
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
