"""How XLA compiles our programs. Options are set for each program, never in the user's environment."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.extend import core
from jaxtyping import Array

_LIBRARY_FUSIONS = "xla_cpu_experimental_ynn_fusion_type"


def on_cpu() -> bool:
    """Whether the paths that are tuned for XLA's CPU backend apply."""
    return jax.default_backend() == "cpu"


def options(jaxpr: core.Jaxpr) -> dict[str, Any]:
    """The compiler options for a computation."""
    wanted = {_LIBRARY_FUSIONS: "LIBRARY_FUSION_TYPE_REDUCE"} if on_cpu() else {}
    return {name: value for name, value in wanted.items() if _is_supported(name, value)}


def compile_with_spares(function: Callable[..., Any], jaxpr: core.Jaxpr) -> Callable[..., Any]:
    """Compiles `function` with an extra first argument: arrays whose memory its results may take."""

    def with_spares(spares: Any, *args: Any) -> Any:
        return function(*args)

    with_spares.__name__ = function.__name__
    return jax.jit(with_spares, donate_argnums=0, keep_unused=True, compiler_options=options(jaxpr))


@functools.cache
def _is_supported(name: str, value: Any) -> bool:
    """Experimental options come and go between releases of JAX."""
    try:
        jax.jit(lambda x: x).lower(np.float32(0)).compile({name: value})
    except jax.errors.JaxRuntimeError:
        return False
    return True


def all_finite(arrays: Sequence[Array]) -> Array:
    """Whether no array holds a NaN or an infinity.

    Zero times either is NaN. A product with a zero vector finds one several times faster than XLA's
    reductions do on a CPU.
    """

    def residue(array: Array) -> Array:
        if array.ndim < 2:
            return array.ravel()
        rows = array.reshape(math.prod(array.shape[:-1]), array.shape[-1])
        return jax.lax.optimization_barrier(jnp.zeros(len(rows), array.dtype)) @ rows

    return jnp.isfinite(jnp.concatenate([jnp.zeros(1), *map(residue, arrays)])).all()
