"""Integers in a range, and samples without replacement, by the methods that Julia and StatsBase choose."""

from collections.abc import Iterator

import numpy as np
from jaxtyping import UInt64

from .words import BLOCK, Sequence
from .ziggurat import uniform

_LOW = 2**32 - 1


def below(words: Sequence, n: int) -> int:
    """An integer in `range(n)` (Lemire 2019, "Fast random integer generation in an interval")."""
    while (product := next(words) * n) % 2**64 < 2**64 % n:
        pass
    return product >> 64


def many_below(words: Sequence, n: int, count: int) -> Iterator[UInt64[np.ndarray, " block"]]:
    """As many draws of `below`, in blocks."""
    while count:
        block = words.take(min(count, BLOCK))
        block = block[block * np.uint64(n) >= 2**64 % n]
        count -= len(block)
        # The high half of a product of 128 bits.
        high, low = block >> 32, block & _LOW
        middle = high * (n & _LOW) + (low * (n & _LOW) >> 32)
        yield high * (n >> 32) + (middle >> 32) + (low * (n >> 32) + (middle & _LOW) >> 32)


def subset(words: Sequence, n: int, count: int) -> list[int]:
    """Distinct integers in `range(n)`, in a random order."""
    if count == 2:
        first, second = below(words, n), below(words, n - 1)
        return [first, n - 1 if second == first else second]
    if n < 24 * count:
        items = list(range(n))
        for i in range(count):
            j = i + below(words, n - i)
            items[i], items[j] = items[j], items[i]
        return items[:count]
    chosen: dict[int, None] = {}
    while len(chosen) < count:
        chosen[below(words, n)] = None
    return list(chosen)


def ordered_subset(words: Sequence, n: int, count: int) -> list[int]:
    """Distinct integers in `range(n)`, ascending (Vitter 1984, "Faster methods for random sampling": A and C)."""
    chosen, start = [], 0
    for wanted in range(count, 0, -1):
        left, skip = n - start, 0
        if wanted == 1:
            skip = int(left * uniform(next(words)))
        elif n > 10 * count**2:
            skip = int((np.arange(left, left - wanted, -1) * uniform(words.take(wanted))).min())
        else:
            u, chance = uniform(next(words)), (left - wanted) / left
            while chance > u:
                skip += 1
                chance *= (left - skip - wanted) / (left - skip)
        chosen.append(start + skip)
        start += skip + 1
    return chosen
