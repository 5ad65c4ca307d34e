"""Small tools for arrays whose last axis is the batch."""

import itertools
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ... import Random
from ..._core.compilation.compiled import compiled
from ..._core.inputs import checks
from ..._core.inputs.arrays import like_data
from ...typing import Array, Data, Key

Size = int | tuple[int, ...]


def chunk(
    x: Data, n: int | None = None, *, size: int | Sequence[int] | None = None, dims: int | None = None
) -> list[Any]:
    """Splits `x` into at most `n` pieces, or into pieces of `size`. The last may be shorter.

    Args:
        x: An array, list or range.
        n: The number of pieces. Each has the length of the axis divided by `n`, rounded up.
        size: The length of a piece, or of each piece.
        dims: The 1-based axis to split, by default the last.
    """
    x = x if isinstance(x, jax.Array) else np.asanyarray(x)
    length = x.shape[axis := checks.axis(x.ndim if dims is None else dims, x.ndim)]
    if (n is None) == (size is None):
        raise TypeError(f"chunk takes either n or size, got n={n} and size={size}")
    if isinstance(size, Sequence | np.ndarray):
        edges = [0, *itertools.accumulate(checks.integer(part, "each size", least=0) for part in size)]
        if edges[-1] != length:
            raise ValueError(f"size must add up to {length}, the length of the axis, got {edges[-1]}")
    else:
        step = checks.integer(size, "size") if n is None else max(-(-length // checks.integer(n, "n")), 1)
        edges = [*range(0, length, step), length]
    return [x[(slice(None),) * axis + (slice(*ends),)] for ends in itertools.pairwise(edges)]


@like_data
def randn_like(x: Data, dtype: Any = None, size: Size | None = None, *, key: Key = None) -> Any:
    """Standard normal numbers with the type and size of `x`, or those given: `randn_like(x, (2, 5))`."""
    return Random.randn(*_type_and_size(x, dtype, size), key=key)


@like_data
def rand_like(x: Data, dtype: Any = None, size: Size | None = None, *, key: Key = None) -> Any:
    """Uniform numbers in [0, 1), with the arguments of `randn_like`."""
    return Random.rand(*_type_and_size(x, dtype, size), key=key)


def _type_and_size(x: Data, dtype: Any, size: Size | None) -> tuple[Any, Any]:
    x = x if isinstance(x, jax.Array) else np.asarray(x)
    if size is None and isinstance(dtype, int | tuple):
        dtype, size = None, dtype
    return np.dtype(x.dtype if dtype is None else dtype), x.shape if size is None else size


@compiled
def batched_vec(A: Float[Array, "m n #batch"], b: Float[Array, "n *#batch"]) -> Float[Array, "m batch"]:
    """Each matrix `A[:, :, i]` times the column `b[:, i]`. One matrix, or one vector, serves the whole batch."""
    columns = b[:, None] if b.ndim == 1 else b
    fits = A.ndim == 3 and columns.ndim == 2 and A.shape[1] == len(b)
    if not fits or len({A.shape[2], columns.shape[1]} - {1}) > 1:
        raise ValueError(f"A and b must have shapes (m, n, batch) and (n, batch), got {A.shape} and {b.shape}")
    return jnp.sum(A * columns, 1)
