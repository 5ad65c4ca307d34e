"""The swaps of a shuffle as one compiled loop. In Python they take longer than a small model's whole epoch."""

import os
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._core import internals, scope
from . import xla

Runs = list[tuple[range, int]]
"""Positions to swap, each run of them with the mask that cuts a word down to an index."""

_SHORTEST = 256  # below this, the dispatch costs more than the loop saves
_process = os.getpid()


def pays(n: int) -> bool:
    """Whether to use `swapped`. It must neither start JAX, which a script may yet configure, nor run after a fork."""
    return (
        _SHORTEST <= n <= 2**29
        and os.getpid() == _process
        and internals.has_started()
        and xla.on_cpu()
        and scope.is_eager()
        and not internals.is_jit_disabled()
    )


def swapped(n: int, runs: Runs, bits: np.ndarray) -> tuple[np.ndarray, int] | None:
    """`range(n)` after the swaps and the number of `bits` that they took, or None if there were too few."""
    size, first = 1 << n.bit_length(), runs[0][0]
    # One array is the quickest to pass, and its length is rounded up so that few sizes are compiled.
    packed = np.empty(4 + size + (size + size // 2 << (len(bits) > size + size // 2)), np.int32)
    count = min(len(bits), len(packed) - 4 - size)
    packed[:4] = first.start, first.step, n - 1, count
    packed[4 : 3 + n] = np.repeat([mask for _, mask in runs], [len(positions) for positions, _ in runs])
    packed[4 + size : 4 + size + count] = bits[:count]
    result = np.asarray(_loops(packed, size))
    if not (taken := result.item(-1)):
        return None
    order = result[:n].astype(int)
    if first.step < 0:  # the same swaps in the opposite order make the inverse
        order[result[:n]] = np.arange(n)
    return order, taken


@jax.jit(static_argnums=1)
def _loops(packed: jax.Array, size: int) -> jax.Array:
    """The order after the swaps from the first position on, and last the number of words taken, or else zero."""

    def at(array: jax.Array, index: Any) -> jax.Array:
        return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)

    def put(array: jax.Array, index: Any, value: Any) -> jax.Array:
        return lax.dynamic_update_index_in_dim(array, value, index, 0, allow_negative_indices=False)

    def attempt(carry: tuple[Any, ...]) -> tuple[Any, ...]:
        partners, done, taken = carry
        i, j = start + step * done, at(packed, 4 + size + taken) & at(packed, 4 + done)
        return put(partners, i, j), done + (j <= i), taken + 1

    def swap(i: Any, items: jax.Array) -> jax.Array:
        return put(put(items, i, at(items, j := at(partners, i))), j, i)

    start, step, swaps, count = packed[:4]
    zeros, zero = jnp.zeros(size, jnp.int32), jnp.int32(0)
    partners, done, taken = lax.while_loop(lambda c: (c[1] < swaps) & (c[2] < count), attempt, (zeros, zero, zero))
    return lax.fori_loop(zero, swaps + 1, swap, zeros).at[-1].set(jnp.where(done == swaps, taken, 0))
