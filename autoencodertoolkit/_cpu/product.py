"""A dense layer's matrix product, in the layouts that XLA's CPU backend runs fastest."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from .bilinear import PRODUCT, bilinear, is_ordinary
from .xla import LONGEST_IN_KERNEL, MANY_SAMPLES, on_cpu

_INPUT = 1  # the second factor, after the weight
_TOO_LARGE_TO_COPY = 2**16  # elements


def product(weight: Float[Array, "out in"], x: Float[Array, "in *batch"], finish: Callable[..., Array]) -> Array:
    """`finish(weight @ x)`. It gets features last, or with `columns=True` first."""
    if not is_ordinary(weight, x):
        return _by_rows(weight, x, finish)
    if x.shape[1:] in ((), (1,)):
        return finish(weight @ x.ravel()).reshape(len(weight), *x.shape[1:])
    # Too many samples for one kernel, and too little work to pay for copies.
    narrow = LONGEST_IN_KERNEL < x.shape[-1] < 2**13 / max(weight.shape)
    if x.ndim == 2 and x.dtype == weight.dtype and not narrow and on_cpu():
        return finish(_primitive(weight, x, target=PRODUCT), columns=True)
    return _by_rows(weight, x, finish)


def _by_rows(weight: Array, x: Array, finish: Callable[..., Array]) -> Array:
    """Samples are rows inside the layer. Between layers the transposes cancel."""
    return jnp.moveaxis(finish(jnp.moveaxis(x, 0, -1) @ weight.T), -1, 0)


def _contract(a: Array, b: Array, *, target: int) -> Array:
    """One of the three products. Those with a transposed factor are slow, so the smallest matrices are copied."""
    if target == PRODUCT:
        return a @ b
    if b.shape[1] >= MANY_SAMPLES:  # for which `xla.options` picks a library that takes any layout
        return a.T @ b if target == _INPUT else b @ a.T
    if target == _INPUT:
        few_samples = b.shape[1] * sum(a.shape) < a.size
        return lax.optimization_barrier(_transposed(b) @ a).T if few_samples else _transposed(a) @ b
    return b @ (a.T if a.size > _TOO_LARGE_TO_COPY else _transposed(a))


def _transposed(matrix: Array) -> Array:
    """A copy, which XLA cannot fold into a product. That also lets the product join a tiny program's one kernel."""
    return lax.optimization_barrier(matrix.T)


_primitive = bilinear("flux_dense", _contract)
