"""The two loops of the host's random stream that NumPy runs too slowly for a small model's step, compiled."""

import os
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .._core import internals, scope
from .._core.stream import xoshiro
from . import xla

Runs = Sequence[tuple[range, int]]
"""Positions to swap, each run of them with the mask that cuts a word down to an index."""

_WORDS = 2**15
_process = os.getpid()


def is_available() -> bool:
    """These loops must neither start JAX, which a script may yet configure, nor use it after a fork."""
    usable = os.getpid() == _process and internals.has_started()
    return usable and xla.on_cpu() and scope.is_eager() and not internals.is_jit_disabled()


def lane(state: jax.Array, steps: int) -> tuple[Any, jax.Array]:
    """The state after so many steps, and their words. XLA makes one kernel of a loop on scalars."""
    return lax.scan(lambda state, _: xoshiro.step(state), tuple(state), length=steps, unroll=4)


def block(state: xoshiro.States) -> tuple[np.ndarray, xoshiro.States]:
    """The words that follow one state, and the state after them."""
    with jax.enable_x64(True):
        words = np.asarray(_block(state[0]))
    return words[4:], words[None, :4].copy()


@jax.jit
def _block(state: jax.Array) -> jax.Array:
    end, words = lane(state, _WORDS)
    return jnp.hstack([*end, words])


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
