"""Flux's loss functions. Each takes a prediction and a target of the same shape.

`agg` reduces the result: the mean by default, `sum`, or `Flux.identity` to keep the array.
"""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax

from .._core.compilation.compiled import compiled
from .._core.inputs import checks
from .._core.inputs.absent import explaining
from ..typing import Array, Data
from .layers.activations import logsoftmax

Aggregate = Callable[[Array], Array]

# Python's `sum` would add along the first axis only.
_AGGREGATES: dict[Any, Aggregate] = {sum: jnp.sum, np.sum: jnp.sum, np.mean: jnp.mean}


def _loss[F: Callable[..., Any]](function: F) -> F:
    program = compiled(function)

    @functools.wraps(function)
    def loss(y_hat: Data, y: Data, **options: Any) -> Array:
        checks.same_shape(y_hat=y_hat, y=y)
        checks.not_empty(y, "y")
        if "agg" in options:
            options["agg"] = _AGGREGATES.get(options["agg"], options["agg"])
        return program(y_hat, y, **options)

    return cast(F, loss)


def _xlog(y: Array, p: Array, eps: float | None) -> Array:
    """y·log(p + ϵ), which is zero where y is. Only an ϵ of zero needs that said."""
    return y * _log(p if eps is None else jnp.where((y == 0) & (p + eps == 0), 1, p), eps)


def _log(p: Array, eps: float | None) -> Array:
    """The logarithm, kept finite at zero by Flux's ϵ: by default the machine epsilon."""
    return jnp.log(p + (jnp.finfo(jnp.result_type(p)).eps if eps is None else eps))


@_loss
def mse(y_hat: Array, y: Array, *, agg: Aggregate = jnp.mean) -> Array:
    """(ŷ - y)²."""
    return agg(jnp.square(y_hat - y))


@_loss
def mae(y_hat: Array, y: Array, *, agg: Aggregate = jnp.mean) -> Array:
    """|ŷ - y|, with slope zero where they are equal."""
    return agg((y_hat - y) * jnp.sign(y_hat - y))


@_loss
def msle(y_hat: Array, y: Array, *, agg: Aggregate = jnp.mean, eps: float | None = None) -> Array:
    """(log(ŷ + ϵ) - log(y + ϵ))²."""
    return agg(jnp.square(_log(y_hat, eps) - _log(y, eps)))


@_loss
def huber_loss(y_hat: Array, y: Array, *, agg: Aggregate = jnp.mean, delta: float = 1.0) -> Array:
    """(ŷ - y)² / 2 for errors up to δ, and linear beyond."""
    return agg(optax.losses.huber_loss(y_hat, y, delta=delta))


@_loss
def binarycrossentropy(y_hat: Array, y: Array, *, agg: Aggregate = jnp.mean, eps: float | None = None) -> Array:
    """-y·log(ŷ + ϵ) - (1 - y)·log(1 - ŷ + ϵ)."""
    return agg(-_xlog(y, y_hat, eps) - _xlog(1 - y, 1 - y_hat, eps))


@_loss
def logitbinarycrossentropy(y_hat: Array, y: Array, *, agg: Aggregate = jnp.mean) -> Array:
    """`binarycrossentropy(sigmoid(ŷ), y)`, computed stably."""
    return agg(optax.losses.sigmoid_binary_cross_entropy(y_hat, y))


@_loss
def crossentropy(
    y_hat: Array, y: Array, *, dims: int = 1, agg: Aggregate = jnp.mean, eps: float | None = None
) -> Array:
    """-Σ y·log(ŷ + ϵ), summed along the 1-based axis `dims`."""
    return agg(-_total(_xlog(y, y_hat, eps), dims))


@_loss
def logitcrossentropy(y_hat: Array, y: Array, *, dims: int = 1, agg: Aggregate = jnp.mean) -> Array:
    """`crossentropy(softmax(ŷ), y)`, computed stably."""
    return agg(-_total(y * logsoftmax(y_hat, dims=dims), dims))


@_loss
def kldivergence(
    y_hat: Array, y: Array, *, dims: int = 1, agg: Aggregate = jnp.mean, eps: float | None = None
) -> Array:
    """Σ y·(log y - log(ŷ + ϵ)), summed along the 1-based axis `dims`."""
    return agg(_total(jax.scipy.special.xlogy(y, y) - _xlog(y, y_hat, eps), dims))


@_loss
def poisson_loss(y_hat: Array, y: Array, *, agg: Aggregate = jnp.mean) -> Array:
    """ŷ - y·log ŷ."""
    return agg(y_hat - _xlog(y, y_hat, 0.0))


@_loss
def hinge_loss(y_hat: Array, y: Array, *, agg: Aggregate = jnp.mean) -> Array:
    """max(0, 1 - ŷy), for targets ±1."""
    return agg(optax.losses.hinge_loss(y_hat, y))


@_loss
def squared_hinge_loss(y_hat: Array, y: Array, *, agg: Aggregate = jnp.mean) -> Array:
    """max(0, 1 - ŷy)²."""
    return agg(jnp.square(optax.losses.hinge_loss(y_hat, y)))


def _total(terms: Array, dims: int) -> Array:
    return terms.sum(checks.axis(dims, terms.ndim), keepdims=True)


if not TYPE_CHECKING:  # or a type checker would accept any name
    __getattr__ = explaining(__name__)
