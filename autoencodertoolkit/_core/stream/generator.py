"""`Stream`: the arrays that Julia's default generator gives, bit for bit."""

import math
import secrets
import threading
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from jax.typing import DTypeLike

from . import sampling, shuffling, xoshiro, ziggurat
from .words import BLOCK, Sequence

Shape = tuple[int, ...]

RELEASES = "1.10", "1.12"
_LOGARITHMS: dict[str, ziggurat.Logarithm] = {
    "1.10": lambda u: math.log(u) if u else -math.inf,
    "1.12": lambda u: math.log1p(-u),
}
_NO_NORMALS = np.empty(0), np.empty(0, int), 0


class Stream:
    """A seeded stream. Each draw is atomic among threads, and fills its array in column-major order.

    Args:
        seed: With None, the system's entropy.
        julia: The release whose algorithms to follow.
    """

    def __init__(self, seed: int | None, julia: str = RELEASES[0]) -> None:
        self.lock = threading.Lock()
        self.seed(seed, julia)

    def seed(self, seed: int | None, julia: str = RELEASES[0]) -> None:
        """Restarts the stream."""
        self._start(xoshiro.seeded(secrets.randbits(256) if seed is None else seed), julia)

    def restart(self, shape: Shape, seed: int | None, julia: str) -> np.ndarray:
        """`seed` in the form of a draw."""
        self.seed(seed, julia)
        return np.empty(shape)

    def position(self) -> np.ndarray:
        """Where the stream stands, as bytes for `resume`."""
        with self.lock:
            return np.append(self._words.state().view(np.uint8), np.uint8(RELEASES.index(self.julia)))

    def resume(self, position: np.ndarray) -> None:
        """Returns to a `position`. Any other bytes, such as an earlier release's position, act as a seed."""
        if len(position) == 33:
            self._start(np.frombuffer(position[:32].tobytes(), np.uint64)[None], RELEASES[position[32]])
        else:
            self.seed(int.from_bytes(position.tobytes(), "little"), self.julia)

    def _start(self, state: xoshiro.States, julia: str) -> None:
        with self.lock:
            self._words, self._normals, self.julia = Sequence(state), _NO_NORMALS, julia

    def words(self, shape: Shape, dtype: DTypeLike = np.uint32) -> np.ndarray:
        """The bytes of the next words, in row-major order."""
        with self.lock:
            return self._words.take(math.prod(shape) * np.dtype(dtype).itemsize // 8).view(dtype).reshape(shape)

    def uniform(self, shape: Shape, dtype: DTypeLike) -> np.ndarray:
        """`rand(T, shape...)`: floats in [0, 1), or any value of a type of integer."""
        size = (dtype := np.dtype(dtype)).itemsize
        with self.lock:
            # An array takes all the bytes of each word, and a scalar the highest.
            blocks = self._words.fill(math.prod(shape) * size) if shape else [self._words.take(1) >> 64 - 8 * size]
        return _filled(shape, dtype, (uniform_of(block.view(f"u{size}"), dtype) for block in blocks))

    def normal(self, shape: Shape, dtype: DTypeLike) -> np.ndarray:
        """`randn(T, shape...)`."""
        count = math.prod(shape)
        with self.lock:
            if count >= 7 and dtype == np.float64:
                blocks, log = self._words.fill(8 * count), _LOGARITHMS[self.julia]
                return _filled(shape, dtype, (ziggurat.in_bulk(block, self._words, log) for block in blocks))
            if len(block := self._some_normals(count)) == count:  # as in nearly every training step
                return block.astype(dtype).reshape(shape[::-1]).T.copy()
            return _filled(shape, dtype, self._further_normals(block, count))

    def _further_normals(self, block: np.ndarray, count: int) -> Iterator[np.ndarray]:
        yield block
        while count := count - len(block):
            yield (block := self._some_normals(count))

    def _some_normals(self, most: int) -> np.ndarray:
        """Successive scalar draws. They are made ahead, and serve whenever the stream stands just after one."""
        words, log, (values, last, offset) = self._words, _LOGARITHMS[self.julia], self._normals
        if not most:
            return values[:0]
        if (first := int(last.searchsorted(words.spent - offset))) == len(values):
            ahead = words.peek(min(max(most + most // 16, words.spent), BLOCK // 2) + 16)
            first, offset, (values, last) = 0, words.spent, ziggurat.in_sequence(ahead, log)
            self._normals = values, last, offset
        if not len(values) or words.spent != offset + (first and last.item(first - 1) + 1):
            return np.array([ziggurat.settled(next(words), words, log)])
        block = values[first : first + most]
        words.spent = offset + last.item(first + len(block) - 1) + 1
        return block

    def integers(self, shape: Shape, n: int) -> np.ndarray:
        """`rand(0:n-1, shape...)`."""
        with self.lock:
            if not shape:
                return np.array(sampling.below(self._words, n))
            return _filled(shape, np.int64, sampling.many_below(self._words, n, math.prod(shape)))

    def subset(self, shape: Shape, n: int, ordered: bool = False) -> np.ndarray:
        """`StatsBase.sample(0:n-1, shape; replace=false, ordered)`."""
        with self.lock:
            chosen = (sampling.ordered_subset if ordered else sampling.subset)(self._words, n, math.prod(shape))
        return _filled(shape, np.int64, [np.array(chosen, np.int64)])

    def permutation(self, shape: tuple[int]) -> np.ndarray:
        """`randperm(n)`, counted from 0."""
        with self.lock:
            return shuffling.order(self._words, *shape, forwards=True)

    def shuffle(self, shape: tuple[int]) -> np.ndarray:
        """`shuffle(0:n-1)`."""
        with self.lock:
            return shuffling.order(self._words, *shape, forwards=self.julia != "1.10")


def uniform_of(bits: Any, dtype: np.dtype) -> Any:
    """The uniform values of unsigned integers that are as wide as `dtype`, in NumPy or JAX."""
    if dtype == np.float32:
        return (bits >> 8).view(np.int32).astype(np.float32) * 2.0**-24
    return ziggurat.uniform(bits) if dtype == np.float64 else bits.view(dtype)


def _filled(shape: Shape, dtype: DTypeLike, blocks: Iterable[np.ndarray]) -> np.ndarray:
    """A row-major array whose elements, in column-major order, are the first of those in `blocks`."""
    array, start = np.empty(shape, dtype), 0
    for block in blocks:
        _write(array.T, start, block[: array.size - start])
        start += len(block)
    return array


def _write(array: np.ndarray, start: int, values: np.ndarray) -> None:
    """`array.flat[start:] = values`, many times faster for a transposed array."""
    if len(values) == array.size:
        array[...] = values.reshape(array.shape)
    elif len(values):
        width = array.size // len(array)
        head = min(-start % width, len(values))
        _write(array[start // width, ...], start % width, values[:head])
        first, (rows, tail) = -(-start // width), divmod(len(values) - head, width)
        _write(array[first : first + rows], 0, values[head : head + rows * width])
        if tail:
            _write(array[first + rows], 0, values[-tail:])
