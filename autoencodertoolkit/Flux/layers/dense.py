"""Dense layers, and what all layers with a bias and an activation share."""

import functools
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from ..._core.compilation.compiled import compiled
from ..._core.inputs import checks
from ..._core.inputs.arrays import Data, parameter
from ..._core.inputs.names import julia_keywords
from ..._core.mutation.module import Module
from ..._core.mutation.printing import name_of
from ..._cpu.ownership import Recyclable
from ..._cpu.product import product
from .activations import Activation, identity, is_elementwise
from .initialisers import Initialiser, create_bias, glorot_uniform, initial, ones32


def call_summary(layer: Module, *sizes: Any, sigma: Activation = identity, **options: Any) -> str:
    """A layer as the call that would make it. Options that are None are left out."""
    shown = [*map(str, sizes), *([] if sigma is identity else [name_of(sigma)])]
    shown += [f"{name}={value}" for name, value in options.items() if value is not None]
    return f"{type(layer).__name__}({', '.join(shown)})"


def finished(layer: Any, compute: Callable[[Callable[..., Array]], Array]) -> Array:
    """Runs `compute(finish)`, where `finish` adds the bias and activation to a result with features last.

    With `columns=True` they come first. An activation that may not be elementwise gets Julia's layout.
    """
    early = is_elementwise(layer.sigma)

    def finish(y: Array, columns: bool = False) -> Array:
        if jnp.ndim(layer.bias):
            y += layer.bias[:, None] if columns else layer.bias
        return layer.sigma(y) if early else y

    y = compute(finish)
    return y if early else layer.sigma(y)


class Dense(Recyclable):
    """y = σ(Wx + b), along the first axis of x.

    `Dense(784, 256, relu)` and `Dense((784, 256), relu)` stand for Julia's `Dense(784 => 256, relu)`.
    `Dense(weight, bias, relu)` starts from copies of the given arrays. `bias=False` leaves the bias out.
    """

    weight: Float[Array, "out in"]
    bias: Any
    sigma: Activation = eqx.field(static=True)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        args = (*args[0], *args[1:]) if args and isinstance(args[0], tuple) else args
        (self._from_weight if args and np.ndim(args[0]) else self._from_sizes)(*args, **kwargs)

    @julia_keywords
    def _from_sizes(
        self,
        n_in: int,
        n_out: int,
        sigma: Activation = identity,
        *,
        init: Initialiser = glorot_uniform,
        bias: Any = True,
    ) -> None:
        sizes = checks.integer(n_out, "n_out", least=0), checks.integer(n_in, "n_in")
        self._from_weight(initial(init, *sizes), bias, sigma)

    @julia_keywords
    def _from_weight(self, weight: Data, bias: Any = True, sigma: Activation = identity) -> None:
        checks.function(sigma, "sigma")
        self.weight = parameter(weight, "weight")
        if self.weight.ndim != 2:
            raise ValueError(f"weight must be a matrix of shape (out, in), got {self.weight.shape}")
        self.bias = create_bias(bias, self.weight, len(self.weight))
        self.sigma = sigma

    @compiled
    def __call__(self, x: Float[Array, "in *batch"]) -> Float[Array, "out *batch"]:
        n_in = self.weight.shape[1]
        if x.shape[:1] != (n_in,):
            hint = checks.transpose_hint(x.shape, n_in)
            raise ValueError(f"{self.summary()} expects x of shape ({n_in}, ...), got {x.shape}.{hint}")
        return finished(self, functools.partial(product, self.weight, x))

    def summary(self) -> str:
        n_out, n_in = np.shape(self.weight) or ("?", "?")
        return call_summary(self, n_in, n_out, sigma=self.sigma, bias=False if self.bias is False else None)


class Scale(Module):
    """y = σ(scale ⊙ x + b), over the leading axes of x: `Scale(3, relu)` or `Scale(scale, bias, relu)`."""

    scale: Array
    bias: Any
    sigma: Activation = eqx.field(static=True)

    @julia_keywords
    def __init__(self, *args: Any, sigma: Activation = identity, bias: Any = True, init: Initialiser = ones32) -> None:
        rest: list[Any]
        *rest, self.sigma = args if callable(args[-1]) else (*args, sigma)
        if np.ndim(rest[0]):
            scale, bias = rest if len(rest) > 1 else (rest[0], bias)
        else:
            scale = initial(init, *(checks.integer(size, "each size") for size in rest))
        self.scale = parameter(scale, "scale")
        self.bias = create_bias(bias, self.scale, *self.scale.shape)

    @compiled
    def __call__(self, x: Array) -> Array:
        leading = x.shape[: self.scale.ndim]
        if len(leading) < self.scale.ndim or any(
            n not in (1, m) for n, m in zip(self.scale.shape, leading, strict=True)
        ):
            raise ValueError(f"{self.summary()} expects x whose shape starts with {self.scale.shape}, got {x.shape}")
        return self.sigma((x.T * self.scale.T + jnp.transpose(self.bias)).T)

    def summary(self) -> str:
        return call_summary(self, *np.shape(self.scale), sigma=self.sigma)
