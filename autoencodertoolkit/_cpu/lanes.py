"""Julia's bulk fill of uniform numbers inside a program, from the few words that it takes of the main stream.

A dropout mask is as large as the activations, and the host would take longer over it than the step does.
"""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, UInt32

from .._core import internals
from .._core.stream import xoshiro
from .._core.stream.generator import uniform_of
from .._core.stream.words import layout
from .stream import lane


def words_for(shape: tuple[int, ...]) -> int:
    """How many words a float32 array takes."""
    return sum(layout(4 * math.prod(shape))[1:])


def uniform(words: UInt32[Array, "words 2"], shape: tuple[int, ...]) -> Float[Array, "..."]:
    """`rand(Float32, shape...)`, given the halves of its words."""
    steps, forking, _ = layout(4 * math.prod(shape))
    parts = [run_lanes(words[:forking], steps=steps)] if steps else []
    bits = jnp.concatenate([*parts, words[forking:].ravel()])[: math.prod(shape)]
    return uniform_of(bits, np.dtype(np.float32)).reshape(shape[::-1]).T


def _run(halves: Array, *, steps: int) -> Array:
    # One loop on vectors of all the lanes is ten times slower.
    states = xoshiro.forked(lax.bitcast_convert_type(halves, jnp.uint64))
    words = lax.map(lambda state: lane(state, steps)[1], states.T)
    return lax.bitcast_convert_type(words.T, jnp.uint32).ravel()


# The generator needs 64-bit integers, which only a primitive's lowering can turn on for itself alone.
run_lanes = internals.wide_primitive("xoshiro_lanes", _run, lambda steps: (2 * xoshiro.LANES * steps,))
