"""Dense layers, and what all layers with a bias and an activation share."""

import functools
from collections.abc import Callable
from typing import Any, overload

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float

from ..._core.compilation.compiled import compiled
from ..._core.inputs import checks
from ..._core.inputs.arrays import parameter
from ..._core.inputs.forms import call_forms
from ..._core.mutation.module import Module
from ..._core.mutation.printing import name_of
from ..._core.mutation.ties import Tieable, Transpose, array_in, tie_for
from ..._cpu.product import product
from ...typing import Array, Data
from .activations import Activation, identity, is_elementwise
from .initialisers import Initialiser, glorot_uniform, initial, ones32


def call_summary(layer: Module, *sizes: Any, sigma: Activation = identity, **options: Any) -> str:
    """A layer as the call that would make it. Options that are None are left out."""
    shown = [*map(str, sizes), *([] if sigma is identity else [name_of(sigma)])]
    shown += [f"{name}={value}" for name, value in options.items() if value is not None]
    return f"{type(layer).__name__}({', '.join(shown)})"


def sizes_and_activation(arguments: tuple[Any, ...], default: Activation) -> tuple[tuple[int, ...], Activation]:
    """Julia's `(size..., activation)`, in which the sizes may be one tuple."""
    *sizes, activation = arguments if callable(arguments[-1]) else (*arguments, default)
    listed = sizes[0] if isinstance(sizes[0], tuple) else sizes
    return tuple(checks.integer(size, "each size") for size in listed), activation


def finished(layer: Any, compute: Callable[[Callable[..., Any]], Array]) -> Array:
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


def held(value: Data, argument: str, dtype: Any = None) -> Any:
    """What a layer keeps of an array: a tie if it is another layer's, and otherwise a copy."""
    return (dtype in (None, getattr(value, "dtype", dtype)) and tie_for(value)) or parameter(value, argument, dtype)


def held_bias(bias: Data, weight: Array, *dims: int) -> Any:
    """Zeros for True, no bias for False, or else the given array, in the dtype of `weight`."""
    if bias is False:
        return False
    kept = held(np.zeros(dims) if bias is True else bias, "bias", weight.dtype)
    if (shape := array_in(kept).shape) != dims:
        raise ValueError(f"bias must be True, False or an array of shape {dims}, got {shape}")
    return kept


class Dense(Tieable):
    """y = σ(Wx + b), along the first axis of x.

    `Dense(784, 256, relu)` and `Dense((784, 256), relu)` stand for Julia's `Dense(784 => 256, relu)`.
    `Dense(weight, bias, relu)` starts from copies of the given arrays, but is tied to one that is another layer's.
    `bias=False` leaves the bias out.
    """

    weight: Float[Array, "out in"]
    bias: Any
    sigma: Activation = eqx.field(static=True)

    samplewise = True

    @overload
    def __init__(
        self, n_in: int, n_out: int, sigma: Activation = identity, *, init: Initialiser = glorot_uniform,
        bias: bool | Array = True,
    ) -> None:  # fmt: skip
        """From the numbers of inputs and outputs."""
        sizes = checks.integer(n_out, "n_out", least=0), checks.integer(n_in, "n_in")
        self._hold(initial(init, *sizes), bias, sigma)

    @overload
    def __init__(
        self, sizes: tuple[int, int], sigma: Activation = identity, *, init: Initialiser = glorot_uniform,
        bias: bool | Array = True,
    ) -> None:  # fmt: skip
        """From Julia's pair `in => out`."""
        Dense.__init__(self, *sizes, sigma, init=init, bias=bias)

    @overload
    def __init__(
        self, weight: Array | Transpose | list[Any], bias: bool | Array | list[Any] = True, sigma: Activation = identity
    ) -> None:
        """From arrays."""
        self._hold(held(weight, "weight"), bias, sigma)

    @call_forms
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

    def _hold(self, weight: Any, bias: Data, sigma: Activation) -> None:
        checks.function(sigma, "sigma")
        self.weight = weight
        if self.weight.ndim != 2:
            raise ValueError(f"weight must be a matrix of shape (out, in), got {self.weight.shape}")
        self.bias, self.sigma = held_bias(bias, self.weight, len(self.weight)), sigma

    @compiled
    def __call__(self, x: Float[Array, "in *batch"]) -> Float[Array, "out *batch"]:
        n_in = self.weight.shape[1]
        if x.shape[:1] != (n_in,):
            hint = checks.transpose_hint(x.shape, n_in)
            raise ValueError(f"{self.summary()} expects x of shape ({n_in}, ...), got {x.shape}.{hint}")
        return finished(self, functools.partial(product, jnp.asarray(self.weight), jnp.asarray(x)))

    def summary(self) -> str:
        n_out, n_in = np.shape(self.weight) or ("?", "?")
        return call_summary(self, n_in, n_out, sigma=self.sigma, bias=False if self.bias is False else None)


class Scale(Tieable):
    """y = σ(scale ⊙ x + b), over the leading axes of x: `Scale(3, relu)` or `Scale(scale, bias, relu)`."""

    scale: Array
    bias: Any
    sigma: Activation = eqx.field(static=True)

    @property
    def samplewise(self) -> bool:
        return self.scale.ndim == 1

    @overload
    def __init__(
        self, size: int, *more: int | Activation, sigma: Activation = identity, bias: bool | Array = True,
        init: Initialiser = ones32,
    ) -> None:  # fmt: skip
        """From the size of each leading axis, which the activation may follow."""
        sizes, self.sigma = sizes_and_activation((size, *more), sigma)
        self.scale = initial(init, *sizes)
        self.bias = held_bias(bias, self.scale, *sizes)

    @overload
    def __init__(
        self, scale: Array | list[Any], bias: bool | Array | list[Any] = True, sigma: Activation = identity
    ) -> None:
        """From arrays."""
        checks.function(sigma, "sigma")
        self.scale, self.sigma = held(scale, "scale"), sigma
        self.bias = held_bias(bias, self.scale, *self.scale.shape)

    @call_forms
    def __init__(self, *args: Any, **kwargs: Any) -> None: ...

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
