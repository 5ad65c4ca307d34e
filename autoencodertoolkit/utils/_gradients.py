"""Gradients of a function that gives one number for a vector, or for each column of a matrix."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from .._core import noise, scope
from .._core.compilation.compiled import compiled
from .._core.inputs import checks
from .._core.inputs.arrays import as_float, float_type, like_data
from ..typing import Array, Data, Key


def difference_step(fdtype: str, dtype: Any) -> float:
    """The step that balances truncation against rounding: √eps forward, and ∛eps for central differences."""
    checks.choice(fdtype, ("central", "forward"), "fdtype")
    return float(jnp.finfo(dtype).eps) ** (1 / 2 if fdtype == "forward" else 1 / 3)


@like_data
def finite_difference_gradient(
    f: Callable[[Any], Any], x: Data, *, fdtype: str = "central"
) -> Float[Array, "n *batch"]:
    """∇f by "central" or "forward" differences. `f` is only evaluated, so it may use NumPy."""
    checks.function(f, "f")
    x = as_float(x)
    h, units = difference_step(fdtype, x.dtype), unit_vectors(x)
    if fdtype == "forward":
        base = f(x)
        return jnp.stack([(f(x + h * unit) - base) / h for unit in units])
    return jnp.stack([(f(x + h * unit) - f(x - h * unit)) / (2 * h) for unit in units])


def gradient(f: Callable[[Array], Array], x: Float[Array, "n *batch"]) -> Float[Array, "n *batch"]:
    """∇f by automatic differentiation."""
    return jax.grad(scope.repeated(lambda point: jnp.sum(f(point))))(x)


@compiled
def taylordiff_gradient(f: Callable[[Array], Array], x: Float[Array, "n *batch"]) -> Float[Array, "n *batch"]:
    """∇f by automatic differentiation, under Julia's name. `f` receives traced arrays."""
    checks.function(f, "f")
    return gradient(f, x)


def unit_vector(x: Data, i: int) -> np.ndarray:
    """The unit vector along the 0-based axis `i` of the space in which the columns of `x` lie."""
    return checks.column(np.eye(len(x), dtype=float_type(x)), i)


def unit_vectors(x: Data) -> list[np.ndarray]:
    """Each `unit_vector`, repeated to the shape of `x`."""
    return [np.broadcast_to(unit_vector(x, i), np.shape(x)[::-1]).T for i in range(len(x))]


@like_data
def randn_sample(z: Data, *, key: Key = None) -> Array:
    """Standard normal noise of the shape and type of `z`."""
    with noise.using(key):
        return noise.normal(np.shape(z), float_type(z))


def storage_type(A: Any) -> type:
    """The type that holds an array's memory: `jax.Array` or `numpy.ndarray`."""
    return jax.Array if isinstance(A, jax.Array) else np.ndarray
