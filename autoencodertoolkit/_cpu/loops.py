"""Loops whose body is so light that XLA's CPU backend takes longer over each turn than over its work."""

from collections.abc import Callable

import jax
from jaxtyping import Array

from .._core.internals import Jaxpr, evaluate, subjaxprs, to_jaxpr

_PRODUCTS = {"dot_general", "conv_general_dilated", "flux_dense", "flux_convolution", "scan", "while"}


def fold[State](step: Callable[[State, Array], State], state: State, inputs: Array) -> State:
    """Applies `step` to the state and each input in turn. Ten steps share a turn if they multiply no matrices."""
    leaves, tree = jax.tree.flatten(state)

    def flat(value: Array, *leaves: Array) -> list[Array]:
        return jax.tree.leaves(step(jax.tree.unflatten(tree, leaves), value))

    jaxpr, constants = to_jaxpr(flat, [jax.typeof(array) for array in (inputs.sum(), *leaves)], "step")

    def body(leaves: list[Array], value: Array) -> tuple[list[Array], None]:
        return evaluate(jaxpr, value, *leaves, constants=constants), None

    return jax.tree.unflatten(tree, jax.lax.scan(body, leaves, inputs, unroll=10 if _is_light(jaxpr) else 1)[0])


def _is_light(jaxpr: Jaxpr) -> bool:
    return all(eqn.primitive.name not in _PRODUCTS and all(map(_is_light, subjaxprs(eqn.params))) for eqn in jaxpr.eqns)
