"""Julia's random stream, under the names of its `Random` module. The same seed gives Julia's numbers.

One stream feeds initialisers, `DataLoader` and all sampling, so one seed repeats a whole run. Draws are NumPy
arrays, or traced arrays inside a loss, where each call of `train_` gets fresh ones. With `key=` a draw comes from
JAX's generator instead, and leaves the stream alone.
"""

import contextlib
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Literal, overload

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import PRNGKeyArray

from ._core import noise, scope
from ._core.inputs import checks
from ._core.inputs.absent import explaining
from ._core.inputs.arrays import is_traced, like_data
from ._core.noise import replay
from ._core.stream.generator import RELEASES, Stream
from .typing import Data, Key

__all__ = ["fresh_key", "rand", "randn", "randperm", "replay", "sample", "seed_", "seeded", "shuffle"]

Release = Literal["1.10", "1.12"]
Size = int | tuple[int, ...]
NumberType = type | np.dtype

_INDEX = np.dtype(np.int64)


def seed_(seed: int | None = None, *, julia: Release = "1.10") -> None:
    """Restarts the stream, as `Random.seed!(seed)` does.

    Args:
        seed: An integer of any size that is not negative. With None the stream starts anywhere.
        julia: The release whose numbers to give. They differ in `shuffle`, and in normals beyond ±3.65.
    """
    noise.seed(*_checked_seed(seed, julia))


@contextlib.contextmanager
def seeded(seed: int | None, *, julia: Release = "1.10") -> Iterator[None]:
    """Gives the block a stream of its own, which starts as after `seed_(seed)`.

    Everything inside uses it: initialisers, `fit`, checkpoints and `seed_`. The stream outside stands still,
    and other threads are not affected.
    """
    scope.require_eager("Random.seeded")
    with noise.aside(Stream(*_checked_seed(seed, julia))):
        yield


def fresh_key(*, key: Key = None) -> PRNGKeyArray:
    """A new key for `jax.random` or distreqx, from the stream. Inside a loss it is new at each step."""
    with noise.using(key):
        return noise.fresh_key()


@overload
def randn(*dims: Size, key: Key = None) -> Any: ...
@overload
def randn(dtype: NumberType, /, *dims: Size, key: Key = None) -> Any: ...
@like_data
def randn(*dims: Any, key: Key = None) -> Any:
    """Standard normal numbers: `randn(2, 100)` in float64, `randn(np.float32, 2, 100)`, or one from `randn()`.

    Inside a loss, and with a key, float64 values have float32's precision unless JAX's x64 mode is on.
    """
    return _numbers("normal", dims, key)


@overload
def rand(*dims: Size, key: Key = None) -> Any: ...
@overload
def rand(source: NumberType | Data, /, *dims: Size, key: Key = None) -> Any: ...
@like_data
def rand(*dims: Any, key: Key = None) -> Any:
    """Uniform numbers in [0, 1), with the arguments of `randn`.

    A type of integer gives any of its values: `rand(np.uint64)`. A range, list or array gives its elements:
    Julia's `rand(1:6, 10)` is `rand(range(1, 7), 10)`.
    """
    if dims and (isinstance(dims[0], range | list) or getattr(dims[0], "shape", None)) and not _is_type(dims[0]):
        return sample(dims[0], _shape(dims[1:]), key=key)
    return _numbers("uniform", dims, key)


@like_data
def randperm(n: int, *, key: Key = None) -> Any:
    """A random order of `range(n)`: Julia's `randperm(n)`, less one."""
    return _draw(noise.Draw("permutation", (checks.integer(n, "n", least=0),), _INDEX), key)


def shuffle(values: Data, *, key: Key = None) -> Any:
    """A copy of `values` with all its elements in a random order."""
    values, count = _population(values)
    shuffled = _take(values, _draw(noise.Draw("shuffle", (count,), _INDEX), key))
    return shuffled if isinstance(values, range) else shuffled.reshape(values.shape, order="F")


def sample(values: Data, n: Size | None = None, *, replace: bool = True, ordered: bool = False, key: Key = None) -> Any:
    """Random elements of `values`, as `StatsBase.sample` draws them.

    Args:
        values: A range, list or array.
        n: How many, or the shape of the result. Without it the result is one element.
        replace: Whether an element may be drawn again.
        ordered: Whether the elements keep the order that they have in `values`.
        key: Fixes the draw, in place of the stream.
    """
    (values, count), shape = _population(values), () if n is None else _shape((n,), "n")
    if math.prod(shape) > count and not (replace and count):
        raise ValueError(f"n must be at most the number of values, {count}, got {math.prod(shape)}")
    if not replace:
        return _take(values, _draw(noise.Draw("subset", shape, _INDEX, (count, bool(ordered))), key))
    index = _draw(noise.Draw("integers", shape, _INDEX, (max(count, 1),)), key)
    if ordered:
        index = (jnp if is_traced(index) else np).sort(index, axis=None).reshape(shape, order="F")
    return _take(values, index)


def _checked_seed(seed: int | None, julia: str) -> tuple[int | None, str]:
    checks.choice(julia, RELEASES, "julia")
    return None if seed is None else checks.integer(seed, "seed", least=0), julia


def _numbers(kind: Literal["normal", "uniform"], dims: tuple[Any, ...], key: Key) -> Any:
    dtype, dims = (np.dtype(dims[0]), dims[1:]) if dims and _is_type(dims[0]) else (np.dtype(float), dims)
    if dtype not in (np.float32, np.float64) and (kind == "normal" or dtype.kind not in "iu"):
        raise TypeError(f"the type must be float32 or float64{', or an integer' * (kind == 'uniform')}, got {dtype}")
    return _draw(noise.Draw(kind, _shape(dims), dtype, (dtype,)), key)[()]


def _draw(request: noise.Draw, key: Key) -> Any:
    """A draw in its own type on the host, and in the nearest that JAX has inside a trace."""
    if key is None and scope.is_eager():
        return noise.draw(request)
    dtype = jax.dtypes.canonicalize_dtype(request.dtype)
    if request.kind in ("integers", "subset") and request.arguments[0] > np.iinfo(dtype).max:
        raise ValueError(
            f"values must number less than 2**31 inside a loss or with a key, unless JAX's x64 mode is on, "
            f"got {request.arguments[0]}"
        )
    with noise.using(key):
        value = noise.draw(request._replace(dtype=dtype))
    return value if is_traced(value) else np.array(value, request.dtype)


def _is_type(value: Any) -> bool:
    return isinstance(value, type | np.dtype)


def _shape(dims: tuple[Any, ...], argument: str = "each size") -> tuple[int, ...]:
    dims = dims[0] if len(dims) == 1 and isinstance(dims[0], tuple) else dims
    return tuple(checks.integer(size, argument, least=0) for size in dims)


def _population(values: Data) -> tuple[Any, int]:
    """Something for `_take`, and the number of its elements. A range may be too long to write out."""
    if isinstance(values, range):
        return values, len(values)
    array = values if isinstance(values, jax.Array) else np.asarray(values)
    if not array.ndim:
        raise TypeError(f"values must be a range, a list or an array, got {checks.describe(values)}")
    return array, array.size


def _take(values: Any, index: Any) -> Any:
    if isinstance(values, range):
        return values.start + values.step * index
    flat = values.ravel(order="F")
    return jnp.take(flat, index) if is_traced(index) else flat[index]


if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = explaining(__name__)
