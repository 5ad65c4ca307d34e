"""Normal numbers from words, by a ziggurat of 256 layers (Marsaglia & Tsang 2000), with Julia's use of the bits.

A word picks a layer and a point in it. About 1.5% of points fall outside the layer's core, and take further words.
"""

import decimal
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int, UInt64

Words = UInt64[np.ndarray, " words"]
Normals = Float[np.ndarray, " normals"]
Logarithm = Callable[[float], float]
"""Makes the logarithm of a uniform number from one. Releases of Julia differ in it."""

_EDGE = "3.6541528853610087963519472518"  # where the tail begins
_R = float(_EDGE)


class _Tables(NamedTuple):
    """`cores` and `widths` have two entries for each layer, for the positive side and the negative."""

    cores: np.ndarray
    widths: np.ndarray
    heights: np.ndarray


@functools.cache
def _tables() -> _Tables:
    """Layers of equal area under exp(-x²/2), with enough digits that every entry is rounded correctly."""
    with decimal.localcontext(decimal.Context(prec=34)):
        edge = fraction = decimal.Decimal(_EDGE)
        for term in range(200, 0, -1):  # Laplace's continued fraction for the area of the tail
            fraction = edge + term / fraction
        heights, edges = [(-edge * edge / 2).exp()], [edge]
        area, unit = heights[0] * (edge + 1 / fraction), 2**51
        while len(edges) < 255:
            heights.insert(0, heights[0] + area / edges[0])
            edges.insert(0, (-2 * heights[0].ln()).sqrt())
        outer, inner = [area / heights[-1], *edges], [edge, 0 * edge, *edges[:-1]]
        cores = [int(unit * a / b) for a, b in zip(inner, outer, strict=True)]
        widths = [sign * x / unit for x in outer for sign in (1, -1)]
        return _Tables(np.repeat(cores, 2), np.array(widths, float), np.array([1, *heights], float))


def _points(words: Words) -> tuple[Normals, Int[np.ndarray, " outside"]]:
    """The point of each word, and the indices of those outside their cores."""
    cores, widths, _ = _tables()
    bits = (words >> 12).view(np.int64)
    layer, size = bits & 511, bits >> 1  # the layer with the sign
    return size * widths.take(layer), np.flatnonzero(size >= cores.take(layer))


def _is_under_curve(layer: Any, x: Any, word: Any) -> Any:
    heights = _tables().heights
    return (heights[layer - 1] - heights[layer]) * uniform(word) + heights[layer] < np.exp(-0.5 * x * x)


def _tail(word: int, words: Iterator[int], log: Logarithm) -> float:
    while True:
        x, y = -(1 / _R) * log(uniform(next(words))), -log(uniform(next(words)))
        if y + y > x * x:
            return -_R - x if word >> 21 & 1 else _R + x


def uniform(word: Any) -> Any:
    """The float64 in [0, 1) of a word, or of each of an array."""
    return (word >> 11) * 2.0**-53


def in_sequence(words: Words, log: Logarithm) -> tuple[Normals, Int[np.ndarray, " normals"]]:
    """The normals that successive scalar draws make of `words`, and the index of the last word of each."""
    values, outside = _points(words)
    is_last = np.ones(len(words), bool)
    wedges, free, end = [], 0, len(words) - 1
    for index, layer in zip(outside.tolist(), (words[outside] >> 13 & 255).tolist(), strict=True):
        if index < free:  # an earlier point has taken this word
            continue
        if layer and index < end:
            wedges.append(index)
            free = index + 2
            continue
        rest = iter(range(index + 1, len(words)))
        try:
            value = _tail(words.item(index), map(words.item, rest), log)
        except StopIteration:  # the words end within this draw
            is_last[index:] = False
            break
        free = next(rest, len(words))
        is_last[index : free - 1], values[free - 1] = False, value
    at = np.array(wedges, int)
    is_last[at], values[at + 1] = False, values[at]
    is_last[at + 1] = _is_under_curve(words[at] >> 13 & 255, values[at], words[at + 1])
    last = np.flatnonzero(is_last)
    return values.take(last), last


def in_bulk(words: Words, further: Iterator[int], log: Logarithm) -> Normals:
    """One normal for each of `words`. A point outside its core takes what it needs from `further`."""
    values, outside = _points(words)
    for index in outside.tolist():
        values[index] = settled(words.item(index), further, log)
    return values


def settled(word: int, further: Iterator[int], log: Logarithm) -> float:
    """The normal that begins with `word`."""
    cores, widths, _ = _tables()
    while True:
        size, layer = word >> 13, word >> 13 & 255
        x = size * widths.item(word >> 12 & 511)
        if size < cores.item(2 * layer) or (layer and _is_under_curve(layer, x, next(further))):
            return x
        if not layer:
            return _tail(word, further, log)
        word = next(further)
