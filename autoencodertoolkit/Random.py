"""The global random stream, under the names of Julia's `Random` and `StatsBase.sample`.

One stream feeds initialisers, `DataLoader` and all sampling, so one seed repeats a whole run. Draws are
NumPy arrays, or traced arrays inside a loss, where each call of `train_` gets fresh ones.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from ._core import noise
from ._core.inputs import checks
from ._core.inputs.arrays import Data, is_traced, like_data
from ._core.noise import Key, replay

__all__ = ["rand", "randn", "randperm", "replay", "sample", "seed_", "shuffle"]


def seed_(seed: int | None = None) -> None:
    """Restarts the stream. The same seed gives the same run, though not the numbers that Julia draws."""
    noise.seed(None if seed is None else checks.integer(seed, "seed", least=0))


@like_data
def randn(*shape: Any, key: Key = None) -> Any:
    """Standard normal numbers: `randn(2, 100)`, or `randn(np.float64, 2, 100)` for other than float32."""
    return _floats("normal", shape, key)


@like_data
def rand(*shape: Any, key: Key = None) -> Any:
    """Uniform numbers in [0, 1), with the arguments of `randn`."""
    return _floats("uniform", shape, key)


@like_data
def randperm(n: int, *, key: Key = None) -> Any:
    """A random order of `range(n)`."""
    with noise.using(key):
        return noise.permutation(checks.integer(n, "n", least=0))


def shuffle(values: Data, *, key: Key = None) -> Any:
    """A copy of `values` with all its elements in a random order."""
    values = _as_array(values)
    return _take(values, randperm(values.size, key=key)).reshape(values.shape, order="F")


def sample(values: Data, n: int | None = None, *, replace: bool = True, key: Key = None) -> Any:
    """One random element of `values`, or an array of `n`."""
    values = _as_array(values)
    count = 1 if n is None else checks.integer(n, "n", least=0)
    if count > values.size and not (replace and values.size):
        raise ValueError(f"n must be at most the number of values, {values.size}, got {count}")
    with noise.using(key):
        if replace:
            index = noise.draw(noise.Draw("bits", (count,), np.dtype(np.uint32))) % max(values.size, 1)
        else:
            index = noise.permutation(values.size)[:count]
    return _take(values, index[0] if n is None else index)


def _floats(kind: Any, shape: tuple[Any, ...], key: Key) -> Any:
    dtype, shape = (shape[0], shape[1:]) if shape and isinstance(shape[0], type | np.dtype) else (np.float32, shape)
    shape = shape[0] if len(shape) == 1 and isinstance(shape[0], tuple) else shape
    sizes = tuple(checks.integer(size, "each size", least=0) for size in shape)
    with noise.using(key):
        return noise.draw(noise.Draw(kind, sizes, np.dtype(dtype)))[()]


def _as_array(values: Data) -> Any:
    if isinstance(values, range):
        return np.arange(values.start, values.stop, values.step)
    return values if isinstance(values, jax.Array) else np.asarray(values)


def _take(values: Any, index: Any) -> Any:
    flat = values.ravel(order="F")
    return jnp.take(flat, index) if is_traced(index) else flat[np.asarray(index)]
