"""NNlib's activation functions. All but `softmax` and `logsoftmax` act on each element."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array

from ..._core.inputs import checks
from ..._core.inputs.arrays import as_float, like_data
from ...typing import Data

Activation = Callable[..., Any]

ELEMENTWISE: dict[str, Activation] = {}
"""The activations that act on each element, by name. A layer may apply them in any memory layout."""


def _elementwise(function: Activation) -> Activation:
    ELEMENTWISE[function.__name__] = activation = like_data(function)
    return activation


def is_elementwise(function: Activation) -> bool:
    """Whether `function` is one of ours that acts on each element."""
    return ELEMENTWISE.get(getattr(function, "__name__", "")) is function


def identity(x: Any) -> Any:
    """x."""
    return x


ELEMENTWISE["identity"] = identity


@_elementwise
def relu(x: ArrayLike) -> Array:
    """max(0, x)."""
    return _jitted_relu(x)


@jax.custom_jvp
def _relu(x: ArrayLike) -> Array:
    return jnp.where(jnp.less_equal(x, 0), 0, x)


@_relu.defjvp
def _relu_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    """Unlike `jax.nn.relu`, it reads the slope from the result, so that a step need not keep the input too."""
    y = _relu(*primals)
    return y, jnp.where(y > 0, tangents[0], 0)


_jitted_relu = jax.jit(_relu)  # in a user's function, its rule is then looked at only once


@_elementwise
def relu6(x: ArrayLike) -> Array:
    """min(max(0, x), 6)."""
    return jax.nn.relu6(x)


@_elementwise
def leakyrelu(x: ArrayLike, a: float = 0.01) -> Array:
    """x where it is positive, else a·x. The slope at zero is a, as in NNlib."""
    return jnp.where(jnp.greater(x, 0), x, jnp.multiply(a, x))


@_elementwise
def trelu(x: ArrayLike, theta: float = 1.0) -> Array:
    """x where it exceeds θ, else 0."""
    return jnp.where(jnp.less_equal(x, theta), 0.0, x)


@_elementwise
def elu(x: ArrayLike, alpha: float = 1.0) -> Array:
    """x where it is positive, else α(eˣ - 1)."""
    return jnp.where(jnp.less(x, 0), jax.nn.elu(x, alpha), x)


@_elementwise
def celu(x: ArrayLike, alpha: float = 1.0) -> Array:
    """x where it is positive, else α(exp(x/α) - 1)."""
    return jax.nn.celu(x, alpha)


@_elementwise
def selu(x: ArrayLike) -> Array:
    """The scaled `elu` of self-normalising networks."""
    return jax.nn.selu(x)


@_elementwise
def gelu(x: ArrayLike) -> Array:
    """x·Φ(x), in the tanh approximation."""
    return jax.nn.gelu(x, approximate=True)


@_elementwise
def swish(x: ArrayLike) -> Array:
    """x·sigmoid(x)."""
    return jax.nn.swish(x)


@_elementwise
def hardswish(x: ArrayLike) -> Array:
    """x·hardsigmoid(x)."""
    return jnp.where(jnp.abs(x) > 3, relu(x), jnp.multiply(x, jnp.add(x, 3) / 6))


@_elementwise
def mish(x: ArrayLike) -> Array:
    """x·tanh(softplus(x))."""
    return jax.nn.mish(x)


@_elementwise
def softplus(x: ArrayLike) -> Array:
    """log(1 + eˣ)."""
    return jax.nn.softplus(x)


@_elementwise
def softsign(x: ArrayLike) -> Array:
    """x / (1 + |x|)."""
    return jax.nn.soft_sign(x)


@_elementwise
def softshrink(x: ArrayLike, lambda_: float = 0.5) -> Array:
    """x moved towards zero by at most λ."""
    return jnp.where(jnp.abs(x) <= lambda_, 0.0, x - jnp.sign(x) * lambda_)


@_elementwise
def sigmoid(x: ArrayLike) -> Array:
    """1 / (1 + e⁻ˣ)."""
    return jax.nn.sigmoid(x)


@_elementwise
def sigmoid_fast(x: ArrayLike) -> Array:
    """The same as `sigmoid`."""
    return sigmoid(x)


@_elementwise
def hardsigmoid(x: ArrayLike) -> Array:
    """(x + 3) / 6, clipped to [0, 1]."""
    return jax.nn.hard_sigmoid(x)


@_elementwise
def logsigmoid(x: ArrayLike) -> Array:
    """log(sigmoid(x))."""
    return jax.nn.log_sigmoid(x)


@_elementwise
def tanh(x: ArrayLike) -> Array:
    """The hyperbolic tangent."""
    return jnp.tanh(x)


@_elementwise
def tanh_fast(x: ArrayLike) -> Array:
    """The same as `tanh`."""
    return tanh(x)


@_elementwise
def hardtanh(x: ArrayLike) -> Array:
    """x clipped to [-1, 1]."""
    return jnp.where(jnp.abs(x) >= 1, jnp.sign(x), x)


@_elementwise
def tanhshrink(x: ArrayLike) -> Array:
    """x - tanh(x)."""
    return jnp.subtract(x, jnp.tanh(x))


@_elementwise
def lisht(x: ArrayLike) -> Array:
    """x·tanh(x)."""
    return jnp.multiply(x, jnp.tanh(x))


@_elementwise
def logcosh(x: ArrayLike) -> Array:
    """log(cosh(x))."""
    return jnp.logaddexp(x, jnp.negative(x)) - jnp.log(2.0)


@like_data
def softmax(x: Data, *, dims: int = 1) -> Array:
    """eˣ, normalised to sum to one along the 1-based axis `dims`."""
    x = as_float(x)
    return jax.nn.softmax(x, checks.axis(dims, x.ndim))


@like_data
def logsoftmax(x: Data, *, dims: int = 1) -> Array:
    """log(softmax(x)), computed stably."""
    x = as_float(x)
    return jax.nn.log_softmax(x, checks.axis(dims, x.ndim))
