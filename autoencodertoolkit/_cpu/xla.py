"""How XLA compiles our programs. Options are set for each program, never in the user's environment."""

import contextlib
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from .._core.internals import Jaxpr, subjaxprs, with_metadata
from .bilinear import PRODUCT

_LIBRARY_FUSIONS = "xla_cpu_experimental_ynn_fusion_type"
_LARGE = 2**15  # elements of an input, beyond which the library's general products beat XLA's own
MANY_SAMPLES = 1024  # from which it also runs a dense layer's gradients faster
_TINY_WORK = 200_000  # a larger kernel still runs faster, but takes seconds to compile
LONGEST_IN_KERNEL = 128  # the longest side of a matrix that XLA multiplies fast inside a kernel
_COSTS = {
    name: cost
    for cost, names in {
        0: "broadcast_in_dim convert_element_type optimization_barrier reshape slice split squeeze stop_gradient "
        "transpose",
        1: "abs add add_any and concatenate eq ge gt integer_pow iota is_finite le lt max min mul ne neg not or pad "
        "reduce_and reduce_max reduce_sum select_n sign square stack sub unstack",
        2: "div rsqrt sqrt",
        20: "exp expm1 log log1p logistic pow tanh",
    }.items()
    for name in names.split()
}


def on_cpu() -> bool:
    """Whether the paths that are tuned for XLA's CPU backend apply."""
    return jax.default_backend() == "cpu"


def full_precision() -> contextlib.AbstractContextManager[Any]:
    """Keeps an accelerator from rounding matrix products below float32, unless the user asked it to."""
    if on_cpu() or jax.default_matmul_precision.value:
        return contextlib.nullcontext()
    return jax.default_matmul_precision("highest")


def options(jaxpr: Jaxpr) -> dict[str, Any]:
    """The compiler options for a computation. By default XLA hands a library far more than that does well."""
    wanted: dict[str, Any] = {_LIBRARY_FUSIONS: "LIBRARY_FUSION_TYPE_REDUCE"}
    if _suits_library(jaxpr, _largest(jaxpr) > _LARGE):
        wanted[_LIBRARY_FUSIONS] += ",LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"
    elif _is_tiny(jaxpr):
        # Higher levels of optimisation take twice as long over one kernel, and make it no faster.
        wanted = {_LIBRARY_FUSIONS: "", "xla_cpu_multi_thread_eigen": False, "xla_backend_optimization_level": 1}
    return {name: value for name, value in wanted.items() if on_cpu() and _is_supported(name, value)}


def fused_if_tiny(function: Callable[..., Any], jaxpr: Jaxpr) -> Callable[..., Any]:
    """Makes one kernel of a tiny computation.

    Otherwise each operation is a task for a thread pool, and scheduling them takes longer than the work.
    """
    if not _is_tiny(jaxpr):
        return function
    # XLA aborts on a kernel with a parameter that nothing reads, so each is also a result.
    kernel = with_metadata(lambda *args: (function(*args), args), xla_cpu_small_call="true", inlineable="false")
    return lambda *args: kernel(*args)[0]


def _suits_library(jaxpr: Jaxpr, large: bool) -> bool:
    """Whether it has a product that the library runs faster. XLA's own is better at the layouts of `product.py`."""
    for eqn in jaxpr.eqns:
        if eqn.primitive.name == "flux_dense":
            suits = eqn.params["target"] != PRODUCT and eqn.invars[1].aval.shape[1] >= MANY_SAMPLES
        else:
            suits = large and eqn.primitive.name == "dot_general" and eqn.outvars[0].aval.ndim > 1
        if suits or any(_suits_library(inner, large) for inner in subjaxprs(eqn.params)):
            return True
    return False


def _is_tiny(jaxpr: Jaxpr) -> bool:
    return jax.device_count() == 1 and on_cpu() and _largest(jaxpr) <= _LARGE and _work(jaxpr) < _TINY_WORK


def _largest(jaxpr: Jaxpr) -> int:
    return max((var.aval.size for var in jaxpr.invars), default=0)


def _work(jaxpr: Jaxpr) -> float:
    """Roughly the time of a computation as one kernel, in additions. It is infinite if that cannot be made."""
    total = 0.0
    for eqn in jaxpr.eqns:
        name, size = eqn.primitive.name, sum(var.aval.size for var in eqn.outvars)
        if name in ("jit", "custom_jvp_call"):
            total += sum(map(_work, subjaxprs(eqn.params)))
        elif name in ("dot_general", "flux_dense"):
            total += _product_work(*(atom.aval for atom in (*eqn.invars, *eqn.outvars)))
        else:
            total += size * _COSTS.get(name, math.inf) if size else math.inf
    return total


def _product_work(a: Any, b: Any, result: Any) -> float:
    """Inside a kernel, XLA has fast code only for a matrix times a vector and for the products of small matrices."""
    if not result.size or result.ndim > 2:
        return math.inf
    inner, (short, long) = math.sqrt(a.size * b.size / result.size), sorted((1, 1, *result.shape)[-2:])
    fast = short == 1 or (short <= 32 and max(long, inner) <= LONGEST_IN_KERNEL)
    return result.size * inner / 8 if fast else math.inf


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
        if array.ndim < 2 or array.size < 256:
            return array.ravel()
        rows = array.reshape(math.prod(array.shape[:-1]), array.shape[-1])
        return jax.lax.optimization_barrier(jnp.zeros(len(rows), array.dtype)) @ rows

    return jnp.isfinite(jnp.concatenate([jnp.zeros(1), *map(residue, arrays)])).all()
