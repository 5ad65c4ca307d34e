"""Bounded memory for work on many independent samples."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from .._core import scope


def in_blocks(function: Callable[[Any], Any], samples: Any, size: int) -> Any:
    """`function(samples)`, computed for at most `size` samples at a time.

    Its argument and result are trees of arrays with the samples on their last axis.
    """
    n, size = jax.tree.leaves(samples)[0].shape[-1], max(size, 1)
    if n <= size:
        return function(samples)
    count = -(-n // size)
    size = min(size, -(-n // (64 * count)) * 64)  # whole vector registers, and little padding

    def split(array: jax.Array) -> jax.Array:
        padded = jnp.pad(array, [(0, 0)] * (array.ndim - 1) + [(0, count * size - n)], mode="edge")
        return jnp.moveaxis(padded.reshape(*array.shape[:-1], count, size), -2, 0)

    def join(blocks: jax.Array) -> jax.Array:
        return jnp.moveaxis(blocks, 0, -2).reshape(*blocks.shape[1:-1], count * size)[..., :n]

    return jax.tree.map(join, jax.lax.map(scope.repeated(function), jax.tree.map(split, samples)))
