"""Julia's bulk fill of uniform numbers inside a program, from the few words that it takes of the main stream.

A dropout mask is as large as the activations, and the host would take longer over it than the step does.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.interpreters import batching, mlir
from jaxtyping import Array, Float, UInt32

from .._core import internals
from .._core.stream import xoshiro
from .._core.stream.generator import uniform_of
from .._core.stream.words import layout
from .stream import lane

# A primitive, because the generator needs 64-bit integers, which only its lowering can turn on for itself alone.
_lanes_p = internals.Primitive("xoshiro_lanes")


def words_for(shape: tuple[int, ...]) -> int:
    """How many words a float32 array takes."""
    return sum(layout(4 * math.prod(shape))[1:])


def uniform(words: UInt32[Array, "words 2"], shape: tuple[int, ...]) -> Float[Array, "..."]:
    """`rand(Float32, shape...)`, given the halves of its words."""
    steps, forking, _ = layout(4 * math.prod(shape))
    parts = [_lanes_p.bind(words[:forking], steps=steps)] if steps else []
    bits = jnp.concatenate([*parts, words[forking:].ravel()])[: math.prod(shape)]
    return uniform_of(bits, np.dtype(np.float32)).reshape(shape[::-1]).T


def _run(halves: Array, *, steps: int) -> Array:
    # One loop on vectors of all the lanes is ten times slower.
    states = xoshiro.forked(lax.bitcast_convert_type(halves, jnp.uint64))
    words = lax.map(lambda state: lane(state, steps)[1], states.T)
    return lax.bitcast_convert_type(words.T, jnp.uint32).ravel()


def _lowering(context: Any, halves: Any, *, steps: int) -> Any:
    with jax.enable_x64(True), jax.disable_jit(False):
        return mlir.lower_fun(_run, multiple_results=False)(context, halves, steps=steps)


def _batched(arguments: Any, axes: Any, *, steps: int) -> tuple[Array, int]:
    return lax.map(functools.partial(_lanes_p.bind, steps=steps), jnp.moveaxis(arguments[0], axes[0], 0)), 0


@jax.jit(static_argnames="steps")
def _alone(halves: Array, *, steps: int) -> Array:
    return _lanes_p.bind(halves, steps=steps)


_lanes_p.def_impl(jax.disable_jit(False)(_alone))
_lanes_p.def_abstract_eval(lambda halves, *, steps: halves.update(shape=(2 * xoshiro.LANES * steps,)))
mlir.register_lowering(_lanes_p, _lowering)
batching.primitive_batchers[_lanes_p] = _batched
